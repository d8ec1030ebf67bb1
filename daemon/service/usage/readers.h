/* One worker's memory of which job each process behind a mount belongs to. A mount's connection serves any process, so
 * without this each of its requests would take the lock of the table of jobs. */
#pragma once
#include "daemon/service/usage/jobs.h"

typedef struct MountReaders MountReaders;

MountReaders *mount_readers_new(Loop *loop, Jobs *jobs);
void mount_readers_free(MountReaders *readers); /* Accepts NULL. */

/* The job of the process that a READER_HEADER describes, borrowed until the next call or turn of the loop. NULL if the
 * text is malformed, or if the mount's user may not speak for that process's. */
JobUsage *mount_readers_find(MountReaders *readers, const char *description, uid_t mount_user);
