#include "cli/run/spawn.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "daemon/attach/socket.h"

/* A daemon's lock on the attach socket. Unlike flock(), it is one process's, although all the jobs share the file. */
#define DAEMON_LOCK ((struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET})

/* Settings and credentials are read by this process and by each daemon, but a pipe such as <(...) gives them once. */
static void turn_pipe_into_file(const char *path)
{
    _cleanup_(buffer_clear) Buffer contents = {0};
    struct stat status;
    uint64_t number = STDIN_FILENO;

    if (!path || (!streq(path, "/dev/stdin") && !parse_u64(startswith(path, "/dev/fd/"), &number)))
        return;

    int fd = (int)number;
    if (fstat(fd, &status) < 0 || !S_ISFIFO(status.st_mode) || file_read_descriptor(fd, &contents) < 0)
        return;

    _cleanup_(closep) int copy = memfd_create("pipe", MFD_CLOEXEC);
    if (write(copy, contents.data, contents.size) != (ssize_t)contents.size || dup2(copy, fd) < 0)
        log_warning("cannot keep a copy of %s: %s", path, strerror(errno));
}

void spawn_prepare(const Arguments *arguments)
{
    static const char *const variables[] = {"GCSCACHE_CONFIG", "GCSCACHE_CREDENTIALS",
                                            "GOOGLE_APPLICATION_CREDENTIALS"};
    int fd;

    /* The daemon borrows the standard streams, so no socket may take the number of one that is closed. */
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd < ATTACH_STREAMS) {
    }
    closep(&fd);

    for (size_t i = 0; i < arguments->settings.count; i++)
        turn_pipe_into_file(arguments->settings.items[i].text);
    for (size_t i = 0; i < ELEMENTSOF(variables); i++)
        turn_pipe_into_file(getenv(variables[i]));
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, there would be no exit status to collect. */
}

bool spawn_is_running(int attach_socket)
{
    struct flock lock = DAEMON_LOCK;

    return fcntl(attach_socket, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* The file that starts this program again: its real path if it still has one, or ps would call it "exe". */
static const char *own_program(void)
{
    /* AT_BASE is 0 when the loader was run as the program, as in the archive, whose launcher is then in argv[0]. */
    if (getauxval(AT_BASE) == 0)
        return program_invocation_name;
    return realpath("/proc/self/exe", NULL) ?: "/proc/self/exe";
}

static bool any_holds(char *const *texts, const char *part)
{
    for (; *texts; texts++)
        if (strstr(*texts, part))
            return true;
    return false;
}

/* The daemon may outlive this job, and must not hold its locks or pipes. A setting may name one, as /dev/fd/N. */
static void leave_descriptors_behind(char *const *flags)
{
    _cleanup_(globfree) glob_t open_files = {0};

    glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &open_files);
    for (size_t i = 0; i < open_files.gl_pathc; i++) {
        const char *ending = open_files.gl_pathv[i] + strlen("/proc/self");
        uint64_t fd;

        if (parse_u64(basename(ending), &fd) && fd >= ATTACH_STREAMS && !any_holds(flags, ending) &&
            !any_holds(environ, ending))
            fcntl((int)fd, F_SETFD, FD_CLOEXEC);
    }
}

/* The listener goes to the daemon as it would from systemd. */
static void pass_sockets(int listener, int attach_socket)
{
    int passed = fcntl(attach_socket, F_DUPFD, SD_LISTEN_FDS_START + 1);

    close(attach_socket); /* Before the lock is taken: closing any descriptor of a file unlocks it. */
    if (fcntl(passed, F_SETLK, &DAEMON_LOCK) < 0 && (errno == EAGAIN || errno == EACCES))
        _exit(EXIT_SUCCESS);
    dup2(listener, SD_LISTEN_FDS_START);
    fcntl(SD_LISTEN_FDS_START, F_SETFD, 0);
    setenv("LISTEN_FDS", "1", true);
    setenv("LISTEN_PID", xasprintf("%d", getpid()), true);
    setenv(ATTACH_SOCKET_VARIABLE, xasprintf("%d", passed), true);
}

pid_t spawn_daemon(char *const *flags, int listener, int attach_socket)
{
    pid_t child = fork();
    TextList words = {0};
    sigset_t none;

    if (child != 0)
        return child < 0 ? -errno : child;

    /* Ctrl-C is for the job, which may still want to save a checkpoint. */
    setsid();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    unsetenv("NOTIFY_SOCKET");
    leave_descriptors_behind(flags);
    pass_sockets(listener, attach_socket);

    ARRAY_APPEND(&words, "gcscache");
    ARRAY_APPEND(&words, "serve");
    for (; *flags; flags++)
        ARRAY_APPEND(&words, *flags);
    ARRAY_APPEND(&words, NULL);

    execv(own_program(), words.items);
    log_error("cannot start the daemon: %s", strerror(errno));
    _exit(EXIT_FAILURE);
}
