#include "daemon/service/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

typedef struct Answer {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr failure;
    };
    char attributes[256];
} Answer;

int socket_owner_open(void)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);

    return fd < 0 ? -errno : fd;
}

static void copy_ip(void *out, const SocketAddress *address)
{
    if (address->any.sa_family == AF_INET)
        memcpy(out, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    else
        memcpy(out, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
}

static uint64_t find_cgroup(const Answer *answer, ssize_t size)
{
    ssize_t left = size - (ssize_t)offsetof(Answer, attributes);
    uint64_t id = 0;

    for (const struct rtattr *item = (const void *)answer->attributes; RTA_OK(item, left); item = RTA_NEXT(item, left))
        if (item->rta_type == INET_DIAG_CGROUP_ID && RTA_PAYLOAD(item) == sizeof(id))
            memcpy(&id, RTA_DATA(item), sizeof(id));
    return id;
}

int socket_owner_find(int netlink, const SocketAddress *own, const SocketAddress *peer, SocketOwner *ret)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } query = {
        .header = {.nlmsg_len = sizeof(query), .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = (uint8_t)peer->any.sa_family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = ~0U},
    };
    Answer answer = {0};

    query.body.id = (struct inet_diag_sockid){
        .idiag_sport = htons(address_port(peer)),
        .idiag_dport = htons(address_port(own)),
        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    copy_ip(query.body.id.idiag_src, peer);
    copy_ip(query.body.id.idiag_dst, own);

    /* The kernel answers within send(). */
    ssize_t size = send(netlink, &query, sizeof(query), 0) < 0 ? -1 : recv(netlink, &answer, sizeof(answer), 0);
    if (size < 0)
        return -errno;
    if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return answer.header.nlmsg_type == NLMSG_ERROR && answer.failure.error < 0 ? answer.failure.error : -EPROTO;

    /* For want of a connection, the kernel offers whoever listens on the peer's port. */
    if (answer.socket.idiag_state == TCP_LISTEN)
        return -ENOENT;
    /* A closed socket lingers without an owner, and is then reported as root's. */
    if (answer.socket.idiag_inode == 0)
        return -ECONNRESET;
    *ret = (SocketOwner){answer.socket.idiag_uid, find_cgroup(&answer, size)};
    return 0;
}
