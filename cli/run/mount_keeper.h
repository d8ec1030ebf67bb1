/* The process that serves one directory for the jobs of `run --mount`, for as long as any is attached. It listens on an
 * attach socket (daemon/attach/socket.h) that is named after the directory.
 *
 *     keeper -> job   {"root", "daemon"}, once the directory can be used
 *     job -> keeper   The end of the stream: the job is over
 *     keeper -> job   The end of the stream; for the last job, only after unmounting */
#pragma once
#include "mount/mount.h"

/* The caller must have connected already. If the keeper cannot mount, it logs why and ends. */
int mount_keeper_start(const MountOptions *options, int listener);
