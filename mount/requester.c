#include "mount/requester.h"

#include <signal.h>

#include "base/file.h"
#include "base/lock.h"
#include "protocol/headers.h"

/* A signal does not interrupt a read of a disk, so none interrupts a wait that is no longer than a slow one. */
#define UNINTERRUPTED_WAIT SECOND

#define SIGNAL_BIT(number) ((uint64_t)1 << ((number)-1))
#define STOP_SIGNALS \
    (SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGTERM))

/* A description takes longer to make than a small file to read. */
#define DESCRIPTION_LIFE (2 * SECOND)
#define REQUESTER_SLOTS 1024

typedef struct Requester {
    Lock lock;
    pid_t pid;
    uid_t user;
    nsec_t expires_at;
    char *description;
} Requester;

struct Requesters {
    char *(*describe)(pid_t pid, uid_t user);
    Requester slots[REQUESTER_SLOTS];
};

Requesters *requesters_new(const MountOptions *options)
{
    Requesters *requesters = xnew(Requesters);

    requesters->describe = options->describe_reader;
    return requesters;
}

void requesters_free(Requesters *requesters)
{
    for (size_t i = 0; i < REQUESTER_SLOTS; i++)
        free(requesters->slots[i].description);
    free(requesters);
}

void requester_append_header(const Operation *operation, Buffer *out)
{
    if (!operation->request)
        return;

    const struct fuse_ctx *context = fuse_req_ctx(operation->request);
    Requesters *requesters = operation->mount->requesters;
    Requester *known = &requesters->slots[context->pid % REQUESTER_SLOTS];
    LOCK_SCOPE(&known->lock);

    if (known->pid != context->pid || known->user != context->uid || known->expires_at < operation->started_at) {
        free(known->description);
        known->description = requesters->describe(context->pid, context->uid);
        known->pid = context->pid;
        known->user = context->uid;
        known->expires_at = operation->started_at + DESCRIPTION_LIFE;
    }
    buffer_printf(out, READER_HEADER ": %s\r\n", known->description);
}

static int read_proc_file(const Operation *operation, const char *name, Buffer *out)
{
    _cleanup_free_ char *path = xasprintf("/proc/%d/%s", fuse_req_ctx(operation->request)->pid, name);

    return file_read(path, out);
}

static uint64_t signal_set(const Buffer *status, const char *label)
{
    const char *line = strstr(status->data ?: "", label);

    return line ? strtoull(line + strlen(label), NULL, 16) : 0;
}

/* The kernel's own interrupts will not do. It sends none for its read-ahead, on which most readers wait. And it sends
 * one for any signal, such as SIGCHLD, whereupon EINTR would turn a page fault into SIGBUS and os.path.exists() into
 * False. A signal that kills shows here as SIGKILL. */
static bool is_asked_to_stop(const Operation *operation)
{
    _cleanup_(buffer_clear) Buffer status = {0};

    if (read_proc_file(operation, "status", &status) < 0)
        return fuse_req_interrupted(operation->request);

    uint64_t pending = signal_set(&status, "\nSigPnd:") | signal_set(&status, "\nShdPnd:");
    return pending & ~signal_set(&status, "\nSigBlk:") & STOP_SIGNALS;
}

int requester_check(const Operation *operation)
{
    if (operation->mount->is_stopping)
        return -ENOTCONN;
    if (operation->request && clock_now() - operation->started_at > UNINTERRUPTED_WAIT && is_asked_to_stop(operation))
        return -EINTR;
    return 0;
}
