#include "mount/dead_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* While the mount's process is ending, statfs() waits, and then fails with ECONNABORTED. */
void dead_mount_remove(const char *directory)
{
    char *const command[] = {"fusermount3", "-uz", "--", (char *)directory, NULL};
    struct statfs file_system;
    pid_t child;

    if (statfs(directory, &file_system) < 0 && (errno == ENOTCONN || errno == ECONNABORTED) &&
        posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0)
        waitpid(child, NULL, 0);
}

/* The pipe ends with the last of the mount's threads, so none is left to answer. */
pid_t dead_mount_watch(const char *directory)
{
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();

    if (child != 0) {
        if (child > 0)
            close(ends[0]);
        return child;
    }
    setsid();
    dup2(ends[0], STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    if (read(STDIN_FILENO, &(char){0}, 1) == 0)
        dead_mount_remove(directory);
    _exit(0);
}

void dead_mount_unwatch(pid_t watcher)
{
    if (watcher > 0 && kill(watcher, SIGKILL) == 0)
        waitpid(watcher, NULL, 0);
}
