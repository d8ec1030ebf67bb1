/* Asks the kernel about the other end of a TCP connection, which takes no privilege and does not wait. */
#pragma once
#include "daemon/settings/address.h"

typedef struct SocketOwner {
    uid_t user;
    uint64_t cgroup; /* The inode of its directory in the cgroup v2 tree; 0 before Linux 5.8. */
} SocketOwner;

/* Returns a descriptor to ask through, for one thread at a time. */
int socket_owner_open(void);

/* Returns -ENOENT if that end is not in this network namespace, and -ECONNRESET if its owner has closed it. */
int socket_owner_find(int netlink, const SocketAddress *own, const SocketAddress *peer, SocketOwner *ret);
