/* Each thread's pipe, through which the bytes of a large read pass from the daemon's socket to /dev/fuse. That saves
 * copying them into this process, which would be a third of its work.
 *
 * fuse_reply_data() would pass them through a second pipe of over 1 MiB, which takes CAP_SYS_RESOURCE. */
#pragma once
#include "mount/parts.h"

/* For a smaller read, the pipe's system calls cost more than the copy. */
#define PIPED_BYTES_MIN (256 * KIB)

void reply_pipe_begin(const struct fuse_buf *request); /* Before each that the thread takes. */
void reply_pipe_close(void);                           /* At its end. */

/* The body has room for `size` bytes, and holds the first `received`. The others are to come from the socket. Returns
 * true if the whole reply is now in the pipe. If the socket pauses or fails, or the pipe is full, returns false with
 * all that has come in the body, and counted in `received`. */
bool reply_pipe_fill(int socket, char *body, size_t *received, size_t size);

/* Answers the request with what reply_pipe_fill() has put in. */
void reply_pipe_send(const Operation *operation);
