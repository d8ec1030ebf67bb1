/* A mount: a read-only file system whose files are objects. It is a client of the daemon, in a process of its own, and
 * the only user of libfuse. docs/mount.md says how it behaves. For the main thread only. */
#pragma once
#include <signal.h>

#include "base/clock.h"
#include "base/util.h"

typedef struct Mount Mount;

typedef struct MountOptions {
    const char *daemon; /* "HOST:PORT" */
    const char *root;   /* "bucket", "bucket/folder", or "" for every bucket. */
    const char *directory;
    bool allow_other;
    nsec_t patience; /* How long a request waits for the daemon or for GCS. */

    /* The value of READER_HEADER, to be freed. Called on any thread. */
    char *(*describe_reader)(pid_t pid, uid_t user);
} MountOptions;

/* What the caller has to wait for. The process also gets one of them when someone else unmounts. */
sigset_t mount_ending_signals(void);

/* Returns once the directory can be used, or logs why not. Blocks those signals, and serves on threads of its own. */
int mount_open(const MountOptions *options, Mount **ret);

/* Unmounts it. Files that are still open fail from then on. Accepts NULL. */
void mount_close(Mount *mount);
DEFINE_CLEANUP(Mount *, mount_close)
