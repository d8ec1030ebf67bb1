#include "cli/run/mount_keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/attach/socket.h"
#include "daemon/settings/kinds.h"

#define LISTENER_FD 3

enum {
    WATCH_SIGNALS,
    WATCH_LISTENER,
    WATCH_FIRST_JOB
};

typedef struct Watches {
    struct pollfd *items;
    size_t count;
} Watches;

static void watch(Watches *watches, int fd)
{
    ARRAY_APPEND(watches, ((struct pollfd){fd, POLLIN, 0}));
}

static void admit(Watches *watches, const json_t *greeting)
{
    int job = accept4(LISTENER_FD, NULL, NULL, SOCK_CLOEXEC);

    if (job >= 0 && attach_user(job) == geteuid() && attach_send(job, greeting, NULL, 0) == 0)
        watch(watches, job);
    else
        closep(&job);
}

/* Leaves the last job's connection open. */
static void wait_for_jobs(Watches *watches, const json_t *greeting)
{
    while (poll(watches->items, watches->count, watches->count > WATCH_FIRST_JOB ? -1 : 0) > 0) {
        if (watches->items[WATCH_SIGNALS].revents)
            return;
        for (size_t i = watches->count; i-- > WATCH_FIRST_JOB;) {
            if (!watches->items[i].revents)
                continue;
            if (watches->count == WATCH_FIRST_JOB + 1)
                return;
            close(watches->items[i].fd);
            watches->items[i] = watches->items[--watches->count];
        }
        if (watches->items[WATCH_LISTENER].revents)
            admit(watches, greeting);
    }
}

static void keep(const MountOptions *options)
{
    json_auto_t *greeting = json_pack("{s:s, s:s}", "root", options->root, "daemon", options->daemon);
    _cleanup_(mount_closep) Mount *mount = NULL;
    sigset_t endings = mount_ending_signals();
    Watches watches = {0};

    if (mount_open(options, &mount) < 0)
        return;
    watch(&watches, signalfd(-1, &endings, SFD_CLOEXEC));
    watch(&watches, LISTENER_FD);
    wait_for_jobs(&watches, greeting);
    free(watches.items);
}

/* It may outlive its job, so it keeps none of that job's descriptors but the log's. Ctrl-C is for the job,
 * and so are a scheduler's warnings. */
static void leave_job(int listener)
{
    int null = open("/dev/null", O_RDWR);

    setsid();
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    dup2(listener, LISTENER_FD);
    fcntl(LISTENER_FD, F_SETFD, FD_CLOEXEC);
    closefrom(LISTENER_FD + 1);
}

int mount_keeper_start(const MountOptions *options, int listener)
{
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, there would be no exit status to collect. */

    pid_t child = fork();
    if (child != 0)
        return child < 0 ? -errno : 0;
    leave_job(listener);
    keep(options);
    close(LISTENER_FD); /* Before the last job hears of the end, and the next one comes. */
    _exit(EXIT_SUCCESS);
}
