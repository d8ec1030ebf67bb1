#include "daemon/service/access.h"

#include <sys/socket.h>
#include <unistd.h>

#include "daemon/service/socket_owner.h"
#include "daemon/settings/kinds.h"
#include "protocol/text.h"

static bool user_is_allowed(const UserList *users, uid_t user)
{
    for (size_t i = 0; i < users->count; i++)
        if (users->items[i] == user)
            return true;
    return user == 0 || user == geteuid();
}

static bool network_is_allowed(const NetworkList *networks, const SocketAddress *peer)
{
    for (size_t i = 0; i < networks->count; i++)
        if (network_contains(&networks->items[i], peer))
            return true;
    return address_is_loopback(peer);
}

/* Returns NULL, or why the peer is refused. */
static char *check_user(const UserList *users, int fd, const SocketAddress *peer)
{
    _cleanup_(closep) int netlink = socket_owner_open();
    SocketAddress own = address_of_socket(fd);
    SocketOwner owner = {0};
    int result = netlink < 0 ? netlink : socket_owner_find(netlink, &own, peer, &owner);
    uid_t user = owner.user;

    if (result == 0)
        return user_is_allowed(users, user) ? NULL
                                            : xasprintf("user %u may not use the daemon's credentials; to allow it, "
                                                        "add --allow-user %u",
                                                        user, user);

    /* Another machine or container has no user here, and allow-from alone decides. */
    Network own_ip = {.address = address_ip(&own), .bits = 128};
    if (result == -ENOENT && !address_is_loopback(peer) && !network_contains(&own_ip, peer))
        return NULL;
    return xasprintf("its user cannot be found (%s); to do without this check, add --allow-user '*'",
                     strerror(-result));
}

bool access_allows_connection(const Settings *settings, bool personal_credentials, int fd, char **ret_reason)
{
    const UserList *users = &settings->allow_user;
    _cleanup_free_ char *cause = NULL;
    SocketAddress peer = {0};
    socklen_t length = sizeof(peer);

    if (getpeername(fd, &peer.any, &length) < 0) {
        *ret_reason = xasprintf("dropped a connection whose peer has gone: %s", strerror(errno));
        return false;
    }

    if (!network_is_allowed(&settings->allow_from, &peer))
        cause = xstrdup("to allow it, add its network to --allow-from");
    else if (!users->everyone && (users->count > 0 || personal_credentials))
        cause = check_user(users, fd, &peer);
    if (!cause)
        return true;

    _cleanup_free_ char *address = address_format(&peer);
    *ret_reason = xasprintf("refused a connection from %s: %s", address, cause);
    return false;
}

/* 0.0.0.0 and ::ffff:127.0.0.1 reach loopback too, but a browser does not know that and leaves out Sec-Fetch-Site. */
static bool is_plain_ip(const char *name)
{
    Network ip;

    if (!network_parse(name, &ip) || IN6_IS_ADDR_UNSPECIFIED(&ip.address))
        return false;
    return !IN6_IS_ADDR_V4MAPPED(&ip.address) || (!strchr(name, ':') && !streq(name, "0.0.0.0"));
}

bool access_allows_host(const Settings *settings, const char *host)
{
    size_t length;
    const char *end = host ? authority_scan(host, &length) : NULL;

    if (!end || *end)
        return false;
    if (host[0] == '[') {
        _cleanup_free_ char *ip = xstrndup(host + 1, length - 2);
        return strchr(ip, ':') && is_plain_ip(ip);
    }
    if (startswith(host, "127.0.0.1") == host + length)
        return true;

    _cleanup_free_ char *name = xstrndup(host, length - (host[length - 1] == '.'));
    for (size_t i = 0; i < settings->allow_host.count; i++)
        if (strcaseeq(name, settings->allow_host.items[i]))
            return true;
    return strcaseeq(name, "localhost") || is_plain_ip(name);
}

bool access_is_from_web_page(const char *origin, const char *fetch_site)
{
    /* "none" is an address that the user typed. Even "same-origin" is a page: an object that is shown as HTML. */
    return origin || (fetch_site && !strcaseeq(fetch_site, "none"));
}
