/* The process that an operation is for, as far as /proc shows it. One in another PID namespace is not seen. */
#pragma once
#include "base/buffer.h"
#include "mount/parts.h"

/* The latest ones' descriptions. Thread-safe. */
typedef struct Requesters Requesters;

Requesters *requesters_new(const MountOptions *options);
void requesters_free(Requesters *requesters);

/* The line of a request that tells the daemon whose job it is for, if it is for any. */
void requester_append_header(const Operation *operation, Buffer *out);

/* For an operation that is waiting: 0 to wait on, or the error to end it with. */
int requester_check(const Operation *operation);
