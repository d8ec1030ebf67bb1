#include "daemon/sockets.h"

#include <fcntl.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/settings/kinds.h"

static void close_all(SocketList *sockets)
{
    while (sockets->count > 0)
        close(sockets->items[--sockets->count]);
    free(sockets->items);
}

static int inherit(const Settings *settings, SocketList *sockets)
{
    for (int fd = SD_LISTEN_FDS_START, end = fd + sd_listen_fds(false); fd < end; fd++) {
        if (sd_is_socket_inet(fd, AF_UNSPEC, SOCK_STREAM, true, 0) <= 0) {
            log_error("systemd passed a socket that is no TCP listener; use ListenStream=ADDRESS:PORT and Accept=no");
            return -EINVAL;
        }

        SocketAddress address = address_of_socket(fd);
        if (!address_is_loopback(&address) && settings->allow_from.count == 0) {
            _cleanup_free_ char *text = address_format(&address);
            log_error("systemd listens on %s, which would lend the daemon's credentials to other machines; name those "
                      "that may connect with allow-from, or listen on 127.0.0.1",
                      text);
            return -EINVAL;
        }
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
        ARRAY_APPEND(sockets, fd);
    }
    return 0;
}

static bool takes_ipv4_too(int fd)
{
    int is_v6_only = 1;

    getsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &is_v6_only, &(socklen_t){sizeof(is_v6_only)});
    return !is_v6_only;
}

static bool covers(int fd, const SocketAddress *wanted)
{
    SocketAddress bound = address_of_socket(fd);
    Network single = {.address = address_ip(&bound), .bits = 128};

    if (address_port(&bound) != address_port(wanted))
        return false;
    if (bound.any.sa_family == AF_INET && bound.v4.sin_addr.s_addr == INADDR_ANY)
        return wanted->any.sa_family == AF_INET;
    if (IN6_IS_ADDR_UNSPECIFIED(&single.address))
        return wanted->any.sa_family == AF_INET6 || takes_ipv4_too(fd);
    return network_contains(&single, wanted);
}

static int add(SocketList *sockets, const char *setting, const ListenAddress *address, bool has_inherited)
{
    for (size_t i = 0; i < sockets->count; i++)
        if (covers(sockets->items[i], &address->address))
            return 0;

    int fd = listen_address_open(address);
    if (fd >= 0)
        ARRAY_APPEND(sockets, fd);
    if (fd >= 0 || (address->optional && fd != -EADDRINUSE))
        return 0;

    _cleanup_free_ char *text = address_format(&address->address);
    const char *remedy = has_inherited ? "put it into gcscache.socket, or " : "stop what listens there, or ";
    log_error("%s: cannot use %s: %s; %schoose another address", setting, text, strerror(-fd),
              fd == -EADDRINUSE ? remedy : "");
    return fd;
}

/* Hands the sockets over unless it fails. */
static int add_all(SocketList *sockets, const char *setting, const ListenList *addresses, SocketList *ret)
{
    bool has_inherited = sockets->count > 0;

    for (size_t i = 0; i < addresses->count; i++) {
        int r = add(sockets, setting, &addresses->items[i], has_inherited);
        if (r < 0)
            return r;
    }
    *ret = *sockets;
    *sockets = (SocketList){0};
    return 0;
}

int sockets_open(const Settings *settings, SocketList *ret)
{
    _cleanup_(close_all) SocketList sockets = {0};

    int r = inherit(settings, &sockets);
    return r < 0 ? r : add_all(&sockets, "listen", &settings->listen, ret);
}

int sockets_open_for_peers(const Settings *settings, SocketList *ret)
{
    _cleanup_(close_all) SocketList sockets = {0};

    return add_all(&sockets, "peer-listen", &settings->peer_listen, ret);
}
