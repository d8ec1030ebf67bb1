/* `run --serve`: a daemon in a child process, which lives as long as a job in another. */
#pragma once
#include <signal.h>

#include "daemon/settings/settings.h"

typedef struct Escort {
    char *const *flags; /* For `serve`, ending in NULL. */
    char *address;      /* A port of loopback that the kernel picked. */
    char *url;
    pid_t daemon; /* 0 unless it runs. */
    sigset_t original_mask;
} Escort;

/* Returns 0 once the daemon serves, or else its exit status; it has then logged why. */
int escort_start(Escort *escort, char *const *flags);

/* Runs the job, passes signals on to it, and returns its exit status as a shell would. */
int escort_run(Escort *escort, char *const *job);

/* Stops the daemon, which saves its cache. Accepts a zeroed Escort, and fits _cleanup_(). */
void escort_stop(Escort *escort);

/* Replaces this process. Returns only on failure, with the exit status that a shell has for it. */
int job_execute(char *const *job);
