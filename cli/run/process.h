/* Starting the job, and the processes beside it. */
#pragma once
#include <sys/types.h>

#include "cli/run/shared_daemon.h"

/* Replaces this process. Returns only on failure, with the exit status that a shell has for it. */
int job_execute(char *const *command);

/* Runs the job in a child, passes signals on to it, and keeps any daemon going meanwhile. Returns the job's exit status
 * as a shell would. The signals stay blocked afterwards, so that a late one does not cut the daemon's end short. */
int job_supervise(char *const *command, SharedDaemon *daemon);
