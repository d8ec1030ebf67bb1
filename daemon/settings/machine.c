#include "daemon/settings/machine.h"

#include <glob.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

DEFINE_CLEANUP(FILE *, fclose)

static uint64_t read_limit(const char *path)
{
    _cleanup_(fclosep) FILE *file = fopen(path, "re");
    uint64_t limit;
    char text[32];

    if (!file || !fgets(text, sizeof(text), file))
        return UINT64_MAX;
    text[strcspn(text, "\n")] = '\0';
    return parse_u64(text, &limit) ? limit : UINT64_MAX;
}

/* A limit on any ancestor binds too. Consumes group. */
static uint64_t lowest_limit(const char *mount, char *group, const char *file)
{
    uint64_t lowest = UINT64_MAX;

    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';

        _cleanup_free_ char *path = xasprintf("%s%s/%s", mount, group, file);
        uint64_t limit = read_limit(path);
        lowest = MIN(lowest, limit);
    }
    return lowest;
}

uint64_t machine_memory(void)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    _cleanup_(fclosep) FILE *groups = fopen("/proc/self/cgroup", "re");
    _cleanup_free_ char *line = NULL;
    size_t capacity = 0;

    while (groups && getline(&line, &capacity, groups) > 0) {
        char *version_1 = strstr(line, ":memory:");
        uint64_t limit = UINT64_MAX;

        line[strcspn(line, "\n")] = '\0';
        if (startswith(line, "0::"))
            limit = lowest_limit("/sys/fs/cgroup", line + strlen("0::"), "memory.max");
        else if (version_1)
            limit = lowest_limit("/sys/fs/cgroup/memory", version_1 + strlen(":memory:"), "memory.limit_in_bytes");
        memory = MIN(memory, limit);
    }
    return memory;
}

unsigned machine_cpus(void)
{
    cpu_set_t allowed;
    long count =
        sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);

    return (unsigned)MAX(count, 1);
}

bool machine_has_local_ssd(void)
{
    glob_t found = {0};
    int r = glob("/dev/disk/by-id/google-local-*", GLOB_NOSORT, NULL, &found);

    globfree(&found);
    return r == 0;
}

char *machine_ca_file(void)
{
    const char *red_hat = "/etc/pki/tls/certs/ca-bundle.crt";

    return access(DEBIAN_CA_FILE, R_OK) < 0 && access(red_hat, R_OK) == 0 ? xstrdup(red_hat) : NULL;
}

char *machine_home(void)
{
    const char *home = getenv("HOME");

    if (isempty(home)) {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : NULL;
    }
    return home && home[0] == '/' ? xstrdup(home) : NULL;
}

char *machine_user_directory(const char *variable, const char *under_home)
{
    const char *base = getenv(variable);
    _cleanup_free_ char *home = machine_home();

    if (base && base[0] == '/')
        return xasprintf("%s/gcscache", base);
    return home ? xasprintf("%s/%s/gcscache", home, under_home) : NULL;
}
