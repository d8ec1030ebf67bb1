#include "daemon/settings/address.h"

#include <arpa/inet.h>

#include "protocol/text.h"

#define BACKLOG 8192
#define MAPPED_PREFIX_BITS 96

static bool ip_parse(const char *text, size_t length, int family, SocketAddress *ret)
{
    _cleanup_free_ char *ip = xstrndup(text, length);

    memset(ret, 0, sizeof(*ret));
    ret->any.sa_family = (sa_family_t)family;
    return inet_pton(family, ip, family == AF_INET ? (void *)&ret->v4.sin_addr : (void *)&ret->v6.sin6_addr) == 1;
}

bool listen_address_parse(const char *text, ListenAddress *ret)
{
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    SocketAddress address;
    uint64_t port;

    if (!parse_u64(colon ? colon + 1 : text, &port) || port > UINT16_MAX)
        return false;
    if (!colon || startswith_no_case(text, "localhost") == colon) {
        text = "127.0.0.1";
        length = strlen(text);
    }

    if (length >= 2 && text[0] == '[' && text[length - 1] == ']') {
        if (!ip_parse(text + 1, length - 2, AF_INET6, &address) || IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr))
            return false;
        address.v6.sin6_port = htons((uint16_t)port);
        *ret = (ListenAddress){.address = address, .length = sizeof(address.v6)};
    } else {
        if (!ip_parse(text, length, AF_INET, &address))
            return false;
        address.v4.sin_port = htons((uint16_t)port);
        *ret = (ListenAddress){.address = address, .length = sizeof(address.v4)};
    }
    return true;
}

bool network_parse(const char *text, Network *ret)
{
    size_t length = strcspn(text, "/");
    bool is_v6 = memchr(text, ':', length);
    uint64_t most = is_v6 ? 128 : 32, bits = most;
    SocketAddress address;

    if (!ip_parse(text, length, is_v6 ? AF_INET6 : AF_INET, &address))
        return false;
    if (text[length] && (!parse_u64(text + length + 1, &bits) || bits > most))
        return false;
    *ret = (Network){.address = address_ip(&address), .bits = (unsigned)bits + (is_v6 ? 0 : MAPPED_PREFIX_BITS)};
    return true;
}

bool network_contains(const Network *network, const SocketAddress *address)
{
    struct in6_addr ip = address_ip(address);
    unsigned whole = network->bits / 8, rest = network->bits % 8;

    /* ::/0 means all of IPv6, and not the IPv4 addresses that are mapped into it. */
    if (IN6_IS_ADDR_V4MAPPED(&ip) && network->bits < MAPPED_PREFIX_BITS)
        return false;
    return memcmp(ip.s6_addr, network->address.s6_addr, whole) == 0 &&
           (rest == 0 || (ip.s6_addr[whole] ^ network->address.s6_addr[whole]) >> (8 - rest) == 0);
}

struct in6_addr address_ip(const SocketAddress *address)
{
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};

    if (address->any.sa_family == AF_INET6)
        return address->v6.sin6_addr;
    memcpy(&mapped.s6_addr[12], &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    return mapped;
}

uint16_t address_port(const SocketAddress *address)
{
    return ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port : address->v4.sin_port);
}

bool address_is_loopback(const SocketAddress *address)
{
    struct in6_addr ip = address_ip(address);

    return IN6_IS_ADDR_LOOPBACK(&ip) || (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == IN_LOOPBACKNET);
}

char *address_format(const SocketAddress *address)
{
    char ip[INET6_ADDRSTRLEN];

    if (address->any.sa_family == AF_INET6)
        return xasprintf("[%s]:%u", inet_ntop(AF_INET6, &address->v6.sin6_addr, ip, sizeof(ip)), address_port(address));
    return xasprintf("%s:%u", inet_ntop(AF_INET, &address->v4.sin_addr, ip, sizeof(ip)), address_port(address));
}

SocketAddress address_of_socket(int fd)
{
    SocketAddress address = {0};
    socklen_t length = sizeof(address);

    getsockname(fd, &address.any, &length);
    return address;
}

int listen_address_open(const ListenAddress *address)
{
    int family = address->address.any.sa_family, yes = 1;
    _cleanup_(closep) int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) < 0 ||
        (family == AF_INET6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &yes, sizeof(yes)) < 0) ||
        (address->may_come_later && setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &yes, sizeof(yes)) < 0) ||
        bind(fd, &address->address.any, address->length) < 0 || listen(fd, BACKLOG) < 0)
        return -errno;

    int listening = fd;
    fd = -1;
    return listening;
}
