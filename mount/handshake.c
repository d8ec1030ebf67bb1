#include "mount/handshake.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <unistd.h>

/* The kernel's read-ahead for all readers together. Its default is 12, which a few cold files would use up. */
#define BACKGROUND_REQUESTS_MAX 256

void on_init(void *mount, struct fuse_conn_info *connection)
{
    /* Pages never go stale, a listing makes no inodes in the kernel, and no request is large enough to splice. */
    connection->want &= ~(unsigned)(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS | FUSE_CAP_SPLICE_READ);
    connection->max_background = connection->congestion_threshold = BACKGROUND_REQUESTS_MAX;
}

/* libfuse 3.10 to 3.16 never pass FUSE_CAP_PARALLEL_DIROPS on, and the kernel then looks up one name at a time in each
 * folder: one round trip to GCS after another. So libfuse's answer is caught in a pipe, and sent with that flag. */
int handshake(struct fuse_session *session)
{
    struct {
        struct fuse_out_header header;
        struct fuse_init_out init;
    } answer;
    struct fuse_buf request = {0};
    int fd = fuse_session_fd(session), ends[2];

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;

    _cleanup_(closep) int caught = ends[0], catcher = ends[1], device = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (device >= 0 && fuse_session_receive_buf(session, &request) > 0 && dup3(catcher, fd, O_CLOEXEC) >= 0) {
        fuse_session_process_buf(session, &request);
        dup3(device, fd, O_CLOEXEC);
    }
    free(request.mem);

    ssize_t size = read(caught, &answer, sizeof(answer));
    if (size < 0)
        return -EPROTO;
    answer.init.flags |= FUSE_PARALLEL_DIROPS;
    return write(fd, &answer, (size_t)size) < 0 ? -errno : answer.header.error;
}
