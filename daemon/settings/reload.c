/* Reads the settings again, and puts the new rules in force. */
#include <stdatomic.h>
#include <sys/stat.h>

#include "daemon/settings/loader.h"

Reloading *reloading_new(const Settings *first, char *const *arguments, const Loader *loader)
{
    Reloading *reloading = xnew(Reloading);

    reloading->current = first;
    for (; *arguments; arguments++)
        ARRAY_APPEND(&reloading->arguments, xstrdup(*arguments));
    ARRAY_APPEND(&reloading->arguments, NULL);
    reloading->file = loader->file ? xstrdup(loader->file) : NULL;
    memcpy(reloading->digests, loader->digests, sizeof(loader->digests));
    return reloading;
}

void reloading_free(Reloading *reloading)
{
    if (!reloading)
        return;
    for (size_t i = 0; i < reloading->arguments.count; i++)
        free(reloading->arguments.items[i]);
    for (size_t i = 0; i < reloading->later.count; i++)
        settings_free(reloading->later.items[i]);
    free(reloading->arguments.items);
    free(reloading->later.items);
    free(reloading->file);
    free(reloading);
}

const Settings *settings_current(const Settings *settings)
{
    return settings->reloading ? atomic_load_explicit(&settings->reloading->current, memory_order_acquire) : settings;
}

/* A daemon that started without peers has no port for them. */
static bool is_reloaded(const Settings *first, SettingId id)
{
    return setting_table[id].in_policy || (id == SETTING_peers && first->peers.count > 0);
}

static void name_unapplied(const Settings *first, const Settings *fresh, Buffer *out)
{
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        if (!is_reloaded(first, id) && first->reloading->digests[id] != fresh->reloading->digests[id])
            buffer_printf(out, "%s%s", out->size ? ", " : "", setting_name(setting_table[id].field).text);
}

int settings_reload(const Settings *settings, Buffer *unapplied, char **ret_error)
{
    Reloading *reloading = settings->reloading;
    struct stat status;
    Settings *fresh;

    /* A pipe would be empty the second time, and that would drop every rule. */
    if (reloading->file && stat(reloading->file, &status) == 0 && !S_ISREG(status.st_mode)) {
        *ret_error = xasprintf("%s is not a regular file", reloading->file);
        return -EINVAL;
    }
    if (settings_load(reloading->arguments.items, &fresh, ret_error) < 0)
        return -EINVAL;

    name_unapplied(settings, fresh, unapplied);
    ARRAY_APPEND(&reloading->later, fresh);
    reloading->current = fresh;
    return 0;
}
