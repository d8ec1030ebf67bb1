/* The defaults that depend on the machine or on other settings, and the checks that span several settings. */
#include <limits.h>
#include <unistd.h>

#include "daemon/settings/loader.h"
#include "daemon/settings/machine.h"

#define DEFAULT_MEMORY_MIN (256 * MIB)
#define DEFAULT_MEMORY_PERCENT 5
#define DEFAULT_WORKERS_MAX 16
#define NAMED_DISK_PERCENT 90
#define SHARED_DISK_PERCENT 10

#define fail(loader, field, ...) loader_fail(loader, (loader)->places[SETTING_##field], #field, __VA_ARGS__)

static int resolve_storage(Loader *loader)
{
    Settings *settings = loader->settings;
    Amount *size = &settings->cache_size;

    if (settings->cache_dir.count == 0) {
        char *directory = machine_user_directory("XDG_CACHE_HOME", ".cache");

        if (!directory)
            return fail(loader, cache_dir, "this user has no home directory; name a place with --cache-dir");
        ARRAY_APPEND(&settings->cache_dir, directory);
        settings->cache_dir_is_default = true;
    }
    if (!settings->state_dir)
        settings->state_dir = machine_user_directory("XDG_STATE_HOME", ".local/state");

    uint64_t least = settings->cache_dir.count * CACHE_SIZE_PER_DIR_MIN;
    if (size->bytes == 0 && size->percent == 0)
        size->percent = settings->cache_dir_is_default ? SHARED_DISK_PERCENT : NAMED_DISK_PERCENT;
    else if (size->percent == 0 && size->bytes < least)
        return fail(loader, cache_size, "too small; give at least %dM, which is %dM for each cache-dir",
                    (int)(least / MIB), (int)(CACHE_SIZE_PER_DIR_MIN / MIB));
    return 0;
}

static bool is_same_address(const SocketAddress *a, const SocketAddress *b)
{
    Network single = {.address = address_ip(a), .bits = 128};

    return address_port(a) == address_port(b) && network_contains(&single, b);
}

static int resolve_listen(Loader *loader)
{
    Settings *settings = loader->settings;
    ListenList *list = &settings->listen;
    ListenAddress upstream;
    bool upstream_is_address = listen_address_parse(startswith(settings->upstream, "http://") ?: "", &upstream);

    if (list->count == 0) {
        if (loader_set(loader, (Place){0}, &setting_table[SETTING_listen], DEFAULT_PORT ",[::1]:" DEFAULT_PORT) < 0)
            return -EINVAL;
        list->items[1].optional = true;
    }

    for (size_t i = 0; i < list->count; i++) {
        const SocketAddress *address = &list->items[i].address;
        _cleanup_free_ char *text = address_format(address);

        if (!address_is_loopback(address) && settings->allow_from.count == 0)
            return fail(loader, listen,
                        "%s would lend the daemon's credentials to other machines; name those that may connect with "
                        "allow-from (such as 10.0.0.0/8), or listen on 127.0.0.1",
                        text);
        if (address_port(address) == 0)
            continue;
        if (upstream_is_address && is_same_address(address, &upstream.address))
            return fail(loader, upstream, "%s is the daemon's own address; name the service behind it", text);
        for (size_t j = 0; j < i; j++)
            if (is_same_address(address, &list->items[j].address))
                return fail(loader, listen, "%s is given twice; name each address once", text);
    }
    return 0;
}

/* The bridge need not exist yet: the daemon starts before the container runtime, so that it stops after it. */
static int resolve_bridges(Loader *loader)
{
    Settings *settings = loader->settings;
    uint16_t port = htons(address_port(&settings->listen.items[0].address));

    for (size_t i = 0; i < settings->container_bridge.count; i++) {
        Network bridge = settings->container_bridge.items[i];
        ListenAddress address = {
            .address.v4 = {.sin_family = AF_INET, .sin_port = port, .sin_addr = {bridge.address.s6_addr32[3]}},
            .length = sizeof(struct sockaddr_in),
            .may_come_later = true};
        uint64_t host_mask = ((uint64_t)1 << MIN(128 - bridge.bits, 32)) - 1;

        if (!IN6_IS_ADDR_V4MAPPED(&bridge.address) || !(ntohl(address.address.v4.sin_addr.s_addr) & host_mask))
            return fail(loader, container_bridge,
                        "write this machine's own IPv4 address and prefix length as `ip address` shows them, such as "
                        "172.17.0.1/16");
        ARRAY_APPEND(&settings->listen, address);
        ARRAY_APPEND(&settings->allow_from, bridge);
    }
    return 0;
}

static int resolve_peers(Loader *loader)
{
    Settings *settings = loader->settings;
    char host[HOST_NAME_MAX + 1] = "";

    if (settings->peers.count == 0)
        return 0;
    if (!settings->peer_secret_file)
        return fail(
            loader, peers,
            "a group needs peer-secret-file; make one with `openssl rand -hex 32`, and copy it to every member");
    gethostname(host, sizeof(host) - 1);
    if (!settings->node_name &&
        loader_read(loader, (Place){0}, "node_name", &kind_name, host, &settings->node_name) < 0)
        return -EINVAL;
    if (settings->peer_listen.count > 0)
        return 0;
    if (loader_read(loader, (Place){0}, "peer_listen", &kind_listen,
                    "0.0.0.0:" DEFAULT_PEER_PORT ",[::]:" DEFAULT_PEER_PORT, &settings->peer_listen) < 0)
        return -EINVAL;
    settings->peer_listen.items[1].optional = true;
    return 0;
}

int loader_resolve(Loader *loader)
{
    Settings *settings = loader->settings;

    if (settings->memory == 0) {
        uint64_t share = machine_memory() / 100 * DEFAULT_MEMORY_PERCENT;
        settings->memory = MAX(share, DEFAULT_MEMORY_MIN);
    }
    if (settings->workers == 0) {
        unsigned cpus = machine_cpus();
        settings->workers = MIN(cpus, DEFAULT_WORKERS_MAX);
    }
    if (!settings->ca_file)
        settings->ca_file = machine_ca_file();
    rules_link(settings);
    if (resolve_listen(loader) < 0 || resolve_bridges(loader) < 0 || resolve_peers(loader) < 0)
        return -EINVAL;
    return resolve_storage(loader);
}
