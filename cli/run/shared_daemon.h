/* `run --serve`: one job's share in the daemon of its cache directory. See daemon/attach/socket.h for the protocol.
 *
 * Every job holds the daemon's two listening sockets. So when the daemon dies its port stays taken, and whichever job
 * notices first starts the next one, which opens the jobs' own ports again. */
#pragma once
#include "daemon/settings/flags.h"

typedef struct SharedDaemon SharedDaemon;

/* Joins the daemon, or starts it, with the settings among the arguments. Returns 0 once it serves this job, or else
 * logs why not and returns an exit status, which is EXIT_USAGE for a mistake in a setting. */
int shared_daemon_open(const Arguments *arguments, SharedDaemon **ret);

const char *shared_daemon_url(const SharedDaemon *daemon);

/* Starts the daemon again if it has gone. Returns when the other descriptor is readable, or earlier. */
void shared_daemon_keep(SharedDaemon *daemon, int other_fd);

/* For each child that the caller has waited for, in case it was the daemon. */
void shared_daemon_note_exit(SharedDaemon *daemon, pid_t child, int wait_status);

/* Gives the share up. The last job waits here until the daemon has saved its cache. */
void shared_daemon_close(SharedDaemon *daemon);
DEFINE_CLEANUP(SharedDaemon *, shared_daemon_close)
