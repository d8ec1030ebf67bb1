#include "daemon/http/handlers/checkup.h"

#include <jansson.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/settings/machine.h"

/* <linux/magic.h> lacks these, or had them only lately. */
#define MAGIC_FUSE 0x65735546
#define MAGIC_LUSTRE 0x0bd00bd0

/* The daemon holds the directory open, so a local disk is not asked. */
static const char *find_medium(const char *directory)
{
    struct stat own, root;
    struct statfs system;

    if (statfs(directory, &system) < 0 || stat(directory, &own) < 0 || stat("/", &root) < 0)
        return "unknown";
    if (system.f_type == TMPFS_MAGIC)
        return "memory";
    if (system.f_type == NFS_SUPER_MAGIC || system.f_type == MAGIC_FUSE || system.f_type == MAGIC_LUSTRE)
        return "network";
    return own.st_dev == root.st_dev ? "root" : "disk";
}

static json_t *describe_disks(const Service *service)
{
    json_t *disks = json_array();

    for (size_t i = 0; i < service->settings->cache_dir.count; i++) {
        DiskStatus disk = cache_disk_status(service->cache, i);

        /* A disk that is failing might hold the worker up. */
        json_array_append_new(disks,
                              json_pack("{s:o?, s:I, s:b, s:s}", "path", json_string(disk.path), "capacity_bytes",
                                        (json_int_t)disk.capacity, "degraded", disk.is_degraded, "medium",
                                        disk.is_degraded ? "unknown" : find_medium(disk.path)));
    }
    return disks;
}

static json_t *describe_credentials(const Service *service)
{
    _cleanup_free_ char *failure = credentials_failure(service->credentials);
    _cleanup_free_ char *scopes = credentials_scopes(service->credentials);
    const char *setting = service->settings->credentials;

    return json_pack(
        "{s:o?, s:s, s:b, s:o?, s:o?}", "identity", json_string(credentials_describe(service->credentials)), "setting",
        *setting == '/' ? "file" : setting, "anonymous", credentials_are_anonymous(service->credentials), "failure",
        failure ? json_string(failure) ?: json_string("see its log") : NULL, "scopes", json_string(scopes));
}

/* Those of the rules that cache, or else the allowed buckets. */
static json_t *list_prefixes(const Settings *settings)
{
    json_t *prefixes = json_array();

    for (size_t i = 0; i < settings->rules.count; i++)
        if (settings->rules.items[i].policy.cache)
            json_array_append_new(prefixes, json_string(settings->rules.items[i].prefix));
    if (json_array_size(prefixes) == 0)
        for (size_t i = 0; i < settings->allow_bucket.count; i++)
            json_array_append_new(prefixes, json_string(settings->allow_bucket.items[i]));
    return prefixes;
}

void checkup_answer(const Service *service, Reply *reply)
{
    const Settings *settings = service->settings;
    json_auto_t *checkup = json_object();

    json_object_set_new(checkup, "version", json_string(GCSCACHE_VERSION));
    json_object_set_new(checkup, "upstream", json_string(settings->upstream));
    json_object_set_new(checkup, "credentials", describe_credentials(service));
    json_object_set_new(checkup, "disks", describe_disks(service));
    json_object_set_new(checkup, "cache_dir_is_default", json_boolean(settings->cache_dir_is_default));
    json_object_set_new(checkup, "has_local_ssd", json_boolean(machine_has_local_ssd()));
    json_object_set_new(checkup, "wants_io_uring", json_boolean(settings->io_engine != ENGINE_THREADS));
    json_object_set_new(checkup, "uses_io_uring", json_boolean(io_has_used_uring()));
    json_object_set_new(checkup, "prefixes", list_prefixes(settings));

    _cleanup_free_ char *text = json_dumps(checkup, JSON_INDENT(2));
    headers_add(&reply->headers, "Content-Type", "application/json");
    buffer_printf(&reply->body, "%s\n", text);
}
