/* The input is a settings file. It is either refused with a message, or yields what settings.h promises. */
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/settings/settings.h"
#include "tests/fuzz/fuzz.h"

static void check_policy(const Settings *settings, const char *path)
{
    const Rule *longest = NULL;

    for (size_t i = 0; i < settings->rules.count; i++) {
        const Rule *rule = &settings->rules.items[i];

        if (startswith(path, rule->prefix) && (!longest || strlen(rule->prefix) > strlen(longest->prefix)))
            longest = rule;
    }
    assert(settings_policy(settings, path) == (longest ? &longest->policy : &settings->policy));
}

static void check_settings(const Settings *settings)
{
    assert(settings->memory >= MEMORY_MIN);
    assert(settings->workers >= 1 && settings->workers <= WORKERS_MAX);
    assert((settings->cache_size.bytes == 0) != (settings->cache_size.percent == 0));
    assert(settings->stall_timeout > 0 && settings->stall_timeout != FOREVER);
    assert(startswith(settings->upstream, "http") && strrchr(settings->upstream, '/')[1]);
    assert(settings->cache_dir.count >= 1 && settings->cache_dir.count <= CACHE_DIRS_MAX);
    for (size_t i = 0; i < settings->cache_dir.count; i++)
        assert(settings->cache_dir.items[i][0] == '/' && strrchr(settings->cache_dir.items[i], '/')[1]);
    for (size_t i = 0; i < settings->listen.count; i++)
        assert(address_is_loopback(&settings->listen.items[i].address) || settings->allow_from.count > 0);
    for (size_t i = 0; i < settings->rules.count; i++) {
        _cleanup_free_ char *after = xasprintf("%s~", settings->rules.items[i].prefix);

        check_policy(settings, settings->rules.items[i].prefix);
        check_policy(settings, after);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(closep) int fd = memfd_create("settings", MFD_CLOEXEC);
    _cleanup_free_ char *flag = xasprintf("--config=/proc/self/fd/%d", fd);
    _cleanup_(settings_freep) Settings *settings = NULL;
    _cleanup_free_ char *error = NULL;

    if (write(fd, data, size) != (ssize_t)size)
        abort();
    if (settings_load((char *[]){flag, NULL}, &settings, &error) < 0)
        assert(!isempty(error));
    else
        check_settings(settings);
    return 0;
}
