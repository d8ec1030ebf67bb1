/* A dead mount is one whose process has gone without unmounting. It answers everything with ENOTCONN.
 *
 * libfuse's auto_unmount will not do: fusermount3 3.14 leaves the mount if it looks while the process is still closing
 * its files. */
#pragma once
#include <sys/types.h>

/* Does nothing unless the directory is one. */
void dead_mount_remove(const char *directory);

/* Starts a process that does so when this one has ended, and returns its id or -1. Call it before mounting,
 * and before there are other threads. */
pid_t dead_mount_watch(const char *directory);
void dead_mount_unwatch(pid_t watcher); /* Accepts 0 and -1. */
