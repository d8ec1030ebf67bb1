#include "mount/reply_pipe.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/log.h"

/* A pipe has a slot for each page of its size, and a socket puts up to 32 KiB into each. */
#define PIPE_BYTES (512 * KIB)

static _Thread_local struct {
    int ends[2];
    uint64_t request_number;
    size_t held;
} own = {.ends = {-1, -1}};

void reply_pipe_begin(const struct fuse_buf *request)
{
    own.request_number = ((const struct fuse_in_header *)request->mem)->unique;
}

void reply_pipe_close(void)
{
    closep(&own.ends[0]);
    closep(&own.ends[1]);
    own.ends[0] = own.ends[1] = -1;
    own.held = 0;
}

/* A reply that was never sent must not become the start of this one. */
static bool open_empty(void)
{
    if (own.held > 0)
        reply_pipe_close();
    if (own.ends[0] < 0 && pipe2(own.ends, O_CLOEXEC | O_NONBLOCK) == 0)
        fcntl(own.ends[0], F_SETPIPE_SZ, PIPE_BYTES);
    return own.ends[0] >= 0;
}

bool reply_pipe_fill(int socket, char *body, size_t *received, size_t size)
{
    struct fuse_out_header header = {.len = (uint32_t)(sizeof(header) + size), .unique = own.request_number};
    struct iovec parts[] = {{&header, sizeof(header)}, {body, *received}};

    /* Up to PIPE_BUF is written whole or not at all. */
    if (*received > MIN(size, PIPE_BUF - sizeof(header)) || !open_empty() || writev(own.ends[1], parts, 2) < 0)
        return false;
    for (ssize_t count = 1; count > 0 && *received < size; *received += (size_t)MAX(count, 0))
        count = splice(socket, NULL, own.ends[1], NULL, size - *received, 0);
    own.held = sizeof(header) + *received;
    if (*received == size)
        return true;

    parts[1].iov_len = *received;
    own.held -= (size_t)readv(own.ends[0], parts, 2);
    assert(own.held == 0);
    return false;
}

void reply_pipe_send(const Operation *operation)
{
    if (splice(own.ends[0], NULL, fuse_session_fd(operation->mount->session), NULL, own.held, 0) >= 0) {
        own.held = 0;
        fuse_reply_none(operation->request);
        return;
    }
    if (errno != ENOENT) /* The mount has been ended. */
        log_warning_limited("cannot give the kernel a read's bytes: %m");
    fuse_reply_err(operation->request, EIO);
}
