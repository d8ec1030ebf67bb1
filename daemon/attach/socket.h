/* The attach socket, through which the jobs of `run --serve` share one daemon.
 *
 * It is an abstract Unix socket that is named after the cache directory. So it is seen exactly where the daemon's
 * loopback port is, only one process can make it, and no crash leaves it behind. A connection to it is an attachment.
 *
 *     daemon -> job   The greeting {"address", "terms"}, with the clients' listener and the attach socket itself
 *     job -> daemon   {}, with the job's standard streams, if it accepts the terms
 *     job -> daemon   The end of the stream: the job is over
 *     daemon -> job   {}, only if that was the last job. The connection then ends when the daemon does
 *
 * Each side talks only to its own user. */
#pragma once
#include <jansson.h>
#include <sys/types.h>

#include "base/util.h"

#define ATTACH_NAME_PREFIX "gcscache/"

/* Tells a daemon which of its descriptors is the attach socket. */
#define ATTACH_SOCKET_VARIABLE "GCSCACHE_ATTACH_SOCKET"

enum {
    ATTACH_LISTENER,
    ATTACH_SOCKET,
    ATTACH_GREETING_FDS
};
#define ATTACH_STREAMS 3

/* Both return a non-blocking socket, or a negative errno. */
int attach_listen(const char *name);
int attach_connect(const char *name);

/* The user at the other end of a connection. */
uid_t attach_user(int connection);

/* A message of NULL is {}. */
int attach_send(int connection, const json_t *message, const int *fds, size_t count);

/* Returns 0 with a new reference and that many new descriptors, -EAGAIN if nothing has come yet, or -ECONNRESET if the
 * connection has ended or has brought anything else. */
int attach_receive(int connection, json_t **ret, int *ret_fds, size_t count);
