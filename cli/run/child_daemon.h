/* `run --serve`: a daemon in a child process, which lives as long as a job in another. */
#pragma once
#include <signal.h>

#include "daemon/settings/settings.h"

typedef struct ChildDaemon {
    char *const *flags; /* For `serve`, ending in NULL. */
    char *address;      /* A port of loopback that the kernel picked. */
    char *url;
    pid_t pid; /* 0 unless it runs. */
    unsigned restarts;
    sigset_t original_mask;
} ChildDaemon;

/* Returns 0 once the daemon serves, or else its exit status; it has then logged why. */
int child_daemon_start(ChildDaemon *daemon, char *const *flags);

/* Runs the job, passes signals on to it, and returns its exit status as a shell would. */
int child_daemon_run_job(ChildDaemon *daemon, char *const *job);

/* Stops the daemon, which saves its cache. Accepts a zeroed ChildDaemon, and fits _cleanup_(). */
void child_daemon_stop(ChildDaemon *daemon);

/* Replaces this process. Returns only on failure, with the exit status that a shell has for it. */
int job_execute(char *const *job);
