#include "daemon/attach/socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MESSAGE_MAX (8 * KIB)

typedef union Control {
    struct cmsghdr header;
    char space[CMSG_SPACE(ATTACH_STREAMS * sizeof(int))];
} Control;

static int open_socket(const char *name, bool listens)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = MIN(strlen(name), sizeof(address.sun_path) - 1);
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    memcpy(address.sun_path + 1, name, size);
    if (fd >= 0 && (listens ? bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, SOMAXCONN) == 0
                            : connect(fd, (struct sockaddr *)&address, length) == 0))
        return fd;

    int r = -errno;
    closep(&fd);
    return r;
}

int attach_listen(const char *name)
{
    return open_socket(name, true);
}

int attach_connect(const char *name)
{
    return open_socket(name, false);
}

uid_t attach_user(int connection)
{
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    return peer.uid;
}

int attach_send(int connection, const json_t *message, const int *fds, size_t count)
{
    _cleanup_free_ char *text = message ? json_dumps(message, JSON_COMPACT) : xstrdup("{}");
    struct msghdr packet = {.msg_iov = &(struct iovec){text, strlen(text)}, .msg_iovlen = 1};
    Control control = {.space = {0}};

    assert(count <= ATTACH_STREAMS);
    if (count > 0) {
        control.header = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(connection, &packet, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int attach_receive(int connection, json_t **ret, int *ret_fds, size_t count)
{
    char text[MESSAGE_MAX];
    Control control;
    struct msghdr packet = {.msg_iov = &(struct iovec){text, sizeof(text)},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};

    ssize_t size = recvmsg(connection, &packet, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (size < 0)
        return errno == EAGAIN ? -EAGAIN : -ECONNRESET;

    const int *fds = (const int *)CMSG_DATA(&control.header);
    size_t received = packet.msg_controllen > 0 ? (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    *ret = received == count ? json_loadb(text, (size_t)size, 0, NULL) : NULL;
    for (size_t i = 0; i < received; i++)
        if (*ret)
            ret_fds[i] = fds[i];
        else
            close(fds[i]);
    return *ret ? 0 : -ECONNRESET;
}
