/* Starts `gcscache serve` for the jobs of `run --serve`. */
#pragma once
#include <sys/wait.h>

#include "daemon/settings/flags.h"

/* As a shell would give it. */
static inline int exit_status_of(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

/* Readies this process's descriptors. Call it before the settings are read. */
void spawn_prepare(const Arguments *arguments);

/* Whether a daemon runs, or is starting, with this attach socket. */
bool spawn_is_running(int attach_socket);

/* Returns the child's id, or a negative errno. The child exits with 0 at once if another job's was quicker.
 * The flags end in NULL. */
pid_t spawn_daemon(char *const *flags, int listener, int attach_socket);
