/* What a Mount is made of, and one request to it. For mount/ only. */
#pragma once
#include <fuse_lowlevel.h>

#include "base/clock.h"
#include "mount/mount.h"

struct Mount {
    struct fuse_session *session;
    struct Connections *connections;
    struct Guesses *guesses;
    struct Leases *leases;
    struct Nodes *nodes;
    struct Requesters *requesters;
    struct Threads *threads;
    pid_t watcher;
    nsec_t patience;
    time_t started_at;
    uid_t owner;
    gid_t group;
    _Atomic bool is_stopping;
    _Atomic unsigned shedding; /* Threads that may be waiting in the kernel for look-ups to be answered. */
};

/* One request of the kernel's. It has a thread to itself, so everything that takes one may block. */
typedef struct Operation {
    Mount *mount;
    fuse_req_t request; /* NULL for what the mount does of its own accord. */
    nsec_t started_at;
} Operation;

static inline Operation operation_begin(fuse_req_t request)
{
    return (Operation){fuse_req_userdata(request), request, clock_now()};
}
