#include "cli/run/child_daemon.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/remote.h"
#include "daemon/settings/kinds.h"

#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

#define BACKLOG 8192
#define RESTARTS_MAX 5
#define RETRY_PAUSE (10 * MILLISECOND)

static const int relayed_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

int job_execute(char *const *job)
{
    execvp(job[0], job);

    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    log_error("cannot run %s: %s", job[0], strerror(errno));
    return status;
}

static int exit_status_of(int wait_status)
{
    return WIFSIGNALED(wait_status) ? EXIT_SIGNAL_BASE + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

/* The child gets SIGTERM if this process is killed. */
static pid_t fork_child(const ChildDaemon *daemon)
{
    pid_t parent = getpid(), child = fork();

    if (child < 0)
        log_error("cannot start a process: %s", strerror(errno));
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
        sigprocmask(SIG_SETMASK, &daemon->original_mask, NULL);
    }
    return child;
}

/* The file that starts this program again: its real path if it still has one, or ps would call it "exe". */
static const char *own_program(void)
{
    /* AT_BASE is 0 when the loader was run as the program, as in the archive, whose launcher is then in argv[0]. */
    if (getauxval(AT_BASE) == 0)
        return program_invocation_name;
    return realpath("/proc/self/exe", NULL) ?: "/proc/self/exe";
}

/* The listener goes to the daemon as it would from systemd. Without one, the daemon binds the address itself. */
static pid_t spawn_daemon(const ChildDaemon *daemon, int listener)
{
    pid_t child = fork_child(daemon);
    TextList words = {0};

    if (child != 0)
        return MAX(child, 0);

    /* Ctrl-C is for the job, which may still want to save a checkpoint. */
    setsid();
    unsetenv("NOTIFY_SOCKET");
    if (listener >= 0 && dup2(listener, SD_LISTEN_FDS_START) >= 0) {
        fcntl(SD_LISTEN_FDS_START, F_SETFD, 0);
        setenv("LISTEN_FDS", "1", true);
        setenv("LISTEN_PID", xasprintf("%d", getpid()), true);
    }

    ARRAY_APPEND(&words, "gcscache");
    ARRAY_APPEND(&words, "serve");
    ARRAY_APPEND(&words, xasprintf("--listen=%s", daemon->address));
    for (char *const *flag = daemon->flags; *flag; flag++)
        ARRAY_APPEND(&words, *flag);
    ARRAY_APPEND(&words, NULL);

    execv(own_program(), words.items);
    log_error("cannot start the daemon: %s", strerror(errno));
    _exit(EXIT_FAILURE);
}

static int open_listener(ChildDaemon *daemon)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ListenAddress at;

    listen_address_parse("127.0.0.1:0", &at);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &at.address.any, at.length) < 0 || listen(fd, BACKLOG) < 0 ||
        getsockname(fd, &at.address.any, &at.length) < 0) {
        log_error("cannot listen on 127.0.0.1: %s", strerror(errno));
        closep(&fd);
        return -1;
    }
    daemon->address = address_format(&at.address);
    daemon->url = xasprintf("http://%s", daemon->address);
    return fd;
}

int child_daemon_start(ChildDaemon *daemon, char *const *flags)
{
    int listener = open_listener(daemon), wait_status;

    daemon->flags = flags;
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, there would be no exit status to collect. */
    sigprocmask(SIG_SETMASK, NULL, &daemon->original_mask);
    if (listener >= 0)
        daemon->pid = spawn_daemon(daemon, listener);
    closep(&listener);
    if (daemon->pid == 0)
        return EXIT_FAILURE;

    while (waitpid(daemon->pid, &wait_status, WNOHANG) == 0) {
        _cleanup_free_ char *reason = NULL;

        if (remote_wait(daemon->url, 0, false, &reason) == REMOTE_UP)
            return 0;
        nanosleep(&(struct timespec){.tv_nsec = RETRY_PAUSE}, NULL);
    }
    daemon->pid = 0;
    return exit_status_of(wait_status) ?: EXIT_FAILURE;
}

/* Clients cannot fall back to GCS, but they do retry. */
static void replace_daemon(ChildDaemon *daemon, int wait_status)
{
    bool is_replaced = wait_status != 0 && daemon->restarts++ < RESTARTS_MAX;

    if (wait_status != 0)
        log_error("the daemon ended with status %d; %s", exit_status_of(wait_status),
                  is_replaced ? "starting it again" : "giving up on it");
    daemon->pid = is_replaced ? spawn_daemon(daemon, -1) : 0;
}

int child_daemon_run_job(ChildDaemon *daemon, char *const *job)
{
    sigset_t watched;

    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    for (size_t i = 0; i < ELEMENTSOF(relayed_signals); i++)
        sigaddset(&watched, relayed_signals[i]);
    sigprocmask(SIG_BLOCK, &watched, NULL);

    pid_t child = fork_child(daemon);
    if (child == 0)
        _exit(job_execute(job));

    while (child > 0) {
        siginfo_t info;
        int wait_status;

        /* As a container's first process, this one also inherits orphans. */
        for (pid_t ended; (ended = waitpid(-1, &wait_status, WNOHANG)) > 0;)
            if (ended == daemon->pid) {
                replace_daemon(daemon, wait_status);
            } else if (ended == child) {
                return exit_status_of(wait_status);
            }

        /* A key on the terminal has signalled the job too. */
        int number = sigwaitinfo(&watched, &info);
        bool is_from_key = number > 0 && info.si_code == SI_KERNEL && number != SIGHUP;
        if (number > 0 && number != SIGCHLD && !is_from_key)
            kill(child, number);
    }
    return EXIT_FAILURE;
}

void child_daemon_stop(ChildDaemon *daemon)
{
    if (daemon->pid > 0) {
        kill(daemon->pid, SIGTERM);
        waitpid(daemon->pid, NULL, 0);
    }
    free(daemon->address);
    free(daemon->url);
}
