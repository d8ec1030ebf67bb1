/* IP addresses and networks, as people write them and as sockets want them. */
#pragma once
#include <netinet/in.h>

#include "base/util.h"

typedef union SocketAddress {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} SocketAddress;

/* Bind an IPv6 address with IPV6_V6ONLY: each family is listed on its own. */
typedef struct ListenAddress {
    SocketAddress address;
    socklen_t length;
    bool optional;       /* Carry on if the machine has no such address or family. */
    bool may_come_later; /* Bind it before any interface has it. */
} ListenAddress;

/* IPv4 is held in its IPv6-mapped form. */
typedef struct Network {
    struct in6_addr address;
    unsigned bits;
} Network;

/* Accepts 127.0.0.1:80, [::1]:80, localhost:80, and a port alone, which is on 127.0.0.1. */
bool listen_address_parse(const char *text, ListenAddress *ret);

/* Returns a listening socket that does not block. */
int listen_address_open(const ListenAddress *address);

/* Accepts 10.0.0.0/8, fd00::/8 and single addresses. */
bool network_parse(const char *text, Network *ret);
bool network_contains(const Network *network, const SocketAddress *address);

/* The address in IPv6 form, mapped if it is IPv4. */
struct in6_addr address_ip(const SocketAddress *address);
uint16_t address_port(const SocketAddress *address);
bool address_is_loopback(const SocketAddress *address);

/* The socket's own end. */
SocketAddress address_of_socket(int fd);

/* As in a URL: 127.0.0.1:80 or [::1]:80. The caller frees it. */
char *address_format(const SocketAddress *address);
