#include "daemon/settings/state_dir.h"

#include <limits.h>
#include <linux/magic.h>
#include <openssl/sha.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "daemon/settings/machine.h"

#define OWNER_LINK "owner"
#define OWNER_BYTES 8
#define ZFS_SUPER_MAGIC 0x2fc12fc1

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char *settings_cache_paths(const Settings *settings)
{
    char *paths[CACHE_DIRS_MAX];
    size_t count = settings->cache_dir.count;
    Buffer lines = {0};

    for (size_t i = 0; i < count; i++) {
        const char *path = settings->cache_dir.items[i];

        make_directories(path); /* A wiped disk must resolve as it did before. */
        paths[i] = realpath(path, NULL) ?: xstrdup(path);
    }
    qsort(paths, count, sizeof(*paths), compare_texts);
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&lines, "%s\n", paths[i]);
        free(paths[i]);
    }
    return buffer_take(&lines);
}

/* A disk is one host's at a time, whatever that host is called: each new pod or container has another name. */
static bool may_serve_several_hosts(const char *directory)
{
    static const uint32_t local_types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,    F2FS_SUPER_MAGIC,
                                           ZFS_SUPER_MAGIC,  TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC};
    _cleanup_free_ char *home = machine_home();
    const char *under_home = home ? startswith(directory, home) : NULL;
    struct statfs status;

    if ((under_home && *under_home == '/') || statfs(directory, &status) < 0)
        return true;
    for (size_t i = 0; i < ELEMENTSOF(local_types); i++)
        if ((uint32_t)status.f_type == local_types[i])
            return false;
    return true;
}

static char *name_owner(const Settings *settings)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, sizeof(host) - 1); /* Without peers, node_name has no default. */

    const char *node = may_serve_several_hosts(settings->state_dir) ? settings->node_name ?: host : "";
    _cleanup_free_ char *paths = settings_cache_paths(settings), *text = xasprintf("%s\n%s", node, paths);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    Buffer name = {0};

    SHA256((const uint8_t *)text, strlen(text), digest);
    for (size_t i = 0; i < OWNER_BYTES; i++)
        buffer_printf(&name, "%02x", digest[i]);
    return buffer_take(&name);
}

StateClaim settings_claim_state_dir(Settings *settings)
{
    if (!settings->state_dir || make_directories(settings->state_dir) < 0)
        return STATE_OWN;

    _cleanup_free_ char *own = name_owner(settings), *link = xasprintf("%s/" OWNER_LINK, settings->state_dir);
    char first[2 * OWNER_BYTES + 1] = {0};

    /* Only one daemon can make the link, also on NFS, and no crash leaves half of it. */
    if (symlink(own, link) == 0)
        return STATE_NEWLY_OWN;
    if (readlink(link, first, sizeof(first) - 1) < 0 || streq(first, own))
        return STATE_OWN;

    _cleanup_free_ char *top = settings->state_dir;
    settings->state_dir = xasprintf("%s/others/%s", top, own);
    return STATE_SHARED;
}

void settings_disclaim_state_dir(const Settings *settings)
{
    _cleanup_free_ char *link = xasprintf("%s/" OWNER_LINK, settings->state_dir);

    unlink(link);
}
