#include "cli/run/process.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/run/spawn.h"

#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

static const int relayed_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

int job_execute(char *const *command)
{
    execvp(command[0], command);

    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    log_error("cannot run %s: %s", command[0], strerror(errno));
    return status;
}

/* The job gets SIGTERM if this process is killed. */
static pid_t spawn_job(char *const *command, const sigset_t *mask)
{
    pid_t parent = getpid(), child = fork();

    if (child != 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    sigprocmask(SIG_SETMASK, mask, NULL);
    _exit(getppid() == parent ? job_execute(command) : EXIT_FAILURE);
}

static void relay_signals(int signals, pid_t job)
{
    for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) == sizeof(info);) {
        /* A key on the terminal has signalled the job too. */
        bool is_from_key = info.ssi_code == SI_KERNEL && info.ssi_signo != SIGHUP;

        if (info.ssi_signo != SIGCHLD && !is_from_key)
            kill(job, (int)info.ssi_signo);
    }
}

int job_supervise(char *const *command, SharedDaemon *daemon)
{
    sigset_t watched, original;

    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    for (size_t i = 0; i < ELEMENTSOF(relayed_signals); i++)
        sigaddset(&watched, relayed_signals[i]);
    sigprocmask(SIG_BLOCK, &watched, &original);

    _cleanup_(closep) int signals = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
    pid_t job = signals < 0 ? -1 : spawn_job(command, &original);
    if (job < 0) {
        log_error("cannot start a process: %s", strerror(errno));
        return EXIT_FAILURE;
    }

    for (;;) {
        int wait_status;

        /* As a container's first process, this one also inherits orphans. */
        for (pid_t ended; (ended = waitpid(-1, &wait_status, WNOHANG)) > 0;)
            if (ended == job)
                return exit_status_of(wait_status);
            else if (daemon)
                shared_daemon_note_exit(daemon, ended, wait_status);
        if (daemon)
            shared_daemon_keep(daemon, signals);
        else
            poll(&(struct pollfd){signals, POLLIN, 0}, 1, -1);
        relay_signals(signals, job);
    }
}
