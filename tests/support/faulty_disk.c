/* Preloaded into the daemon to make its disk misbehave. faulty_disk.py builds it, and steers it through a shared file.
 * It cannot see what goes through io_uring, where only NO_DATA_READS has an effect. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* These and Control are mirrored in faulty_disk.py. */
enum {
    READS = 1,
    WRITES = 2,
    OTHERS = 4
};
enum {
    HANG = -1,
    KILL = -2
};
enum {
    NO_IO_URING = 1,
    NO_DIRECT_FLAG = 2,
    NO_DIRECT_READS = 4,
    NO_DATA_READS = 8
};

typedef struct Control {
    _Atomic long kinds;  /* Which operations are counted. */
    _Atomic long effect; /* An errno, HANG or KILL. */
    _Atomic long first, period;
    _Atomic long count, struck;
    _Atomic long lacks;
    char prefix[PATH_MAX];
} Control;

static Control idle, *control = &idle;

/* As Docker's default profile does. */
static void forbid_io_uring(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(steps) / sizeof(steps[0]), steps};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        abort();
}

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("FAULTY_DISK_CONTROL");
    int fd = path ? open(path, O_RDWR) : -1;

    control = mmap(NULL, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (control == MAP_FAILED)
        abort();
    close(fd);
    if (control->lacks & NO_IO_URING)
        forbid_io_uring();
}

static bool is_on_the_disk(int fd, const char *name)
{
    char link[32], directory[PATH_MAX] = "", path[2 * PATH_MAX];

    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (name[0] != '/' && readlink(link, directory, sizeof(directory) - 1) < 0)
        return false;
    snprintf(path, sizeof(path), "%s%s%s", directory, directory[0] ? "/" : "", name);
    return strncmp(path, control->prefix, strlen(control->prefix)) == 0;
}

/* Returns the effect for this operation, which is 0 if it goes ahead. */
static long judge(long kind, int fd, const char *name)
{
    if (!(control->kinds & kind) || !is_on_the_disk(fd, name))
        return 0;

    long past_first = ++control->count - control->first, period = control->period;
    if (past_first < 0 || (period > 0 ? past_first % period : past_first) != 0)
        return 0;

    control->struck++;
    while (control->effect == HANG && control->kinds)
        usleep(1000);
    return control->effect == HANG ? 0 : control->effect;
}

static int strike(long effect)
{
    if (effect == KILL)
        kill(getpid(), SIGKILL);
    errno = (int)effect;
    return -1;
}

#define UNLESS_STRUCK(kind, fd, name, call)      \
    ({                                           \
        long effect_ = judge(kind, fd, name);    \
        effect_ != 0 ? strike(effect_) : (call); \
    })

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved. */

ssize_t pread(int fd, void *data, size_t size, off_t offset)
{
    if (control->lacks & NO_DIRECT_READS && fcntl(fd, F_GETFL) & O_DIRECT)
        return strike(EINVAL);
    return UNLESS_STRUCK(READS, fd, "", NEXT(pread)(fd, data, size, offset));
}

/* A write of several pages that is struck is torn: its first half arrives. */
ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
{
    long effect = judge(WRITES, fd, "");
    ssize_t written = NEXT(pwrite)(fd, data, effect != 0 ? size / 8192 * 4096 : size, offset);

    return effect != 0 ? strike(effect) : written;
}

ssize_t writev(int fd, const struct iovec *pieces, int count)
{
    return UNLESS_STRUCK(WRITES, fd, "", NEXT(writev)(fd, pieces, count));
}

int fsync(int fd)
{
    return UNLESS_STRUCK(WRITES, fd, "", NEXT(fsync)(fd));
}

int fdatasync(int fd)
{
    return UNLESS_STRUCK(WRITES, fd, "", NEXT(fdatasync)(fd));
}

int fallocate(int fd, int mode, off_t offset, off_t size)
{
    return UNLESS_STRUCK(WRITES, fd, "", NEXT(fallocate)(fd, mode, offset, size));
}

int ftruncate(int fd, off_t size)
{
    return UNLESS_STRUCK(OTHERS, fd, "", NEXT(ftruncate)(fd, size));
}

int unlink(const char *path)
{
    return UNLESS_STRUCK(OTHERS, AT_FDCWD, path, NEXT(unlink)(path));
}

#define LAST_ARGUMENT(after, type)              \
    ({                                          \
        va_list arguments_;                     \
        va_start(arguments_, after);            \
        type value_ = va_arg(arguments_, type); \
        va_end(arguments_);                     \
        value_;                                 \
    })

int openat(int directory_fd, const char *path, int flags, ...)
{
    mode_t mode = flags & O_CREAT ? LAST_ARGUMENT(flags, mode_t) : 0;

    if (control->lacks & NO_DATA_READS && strcmp(path, "segments") == 0)
        flags = (flags & ~O_ACCMODE) | O_WRONLY;
    return UNLESS_STRUCK(OTHERS, directory_fd, path, NEXT(openat)(directory_fd, path, flags, mode));
}

int open(const char *path, int flags, ...)
{
    return openat(AT_FDCWD, path, flags, flags & O_CREAT ? LAST_ARGUMENT(flags, mode_t) : 0);
}

int fcntl(int fd, int command, ...)
{
    long argument = LAST_ARGUMENT(command, long);

    if (control->lacks & NO_DIRECT_FLAG && command == F_SETFL && argument & O_DIRECT)
        return strike(EINVAL);
    return NEXT(fcntl)(fd, command, argument);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
