#include "daemon/service/usage/access_log.h"

#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/metrics.h"
#include "base/thread.h"

#define QUEUE_BYTES_MAX (512 * KIB)
#define WRITE_INTERVAL (20 * MILLISECOND)
#define CLOSING_PATIENCE_SECONDS 2

typedef struct Queue {
    Lock lock;
    Buffer lines;
} Queue;

struct AccessLog {
    const char *path;
    int fd;
    pthread_t thread;
    atomic_bool should_reopen, is_closing;
    size_t queue_count;
    Queue queues[];
};

static int open_file(const char *path)
{
    /* Without O_NONBLOCK, opening a pipe that nobody reads would wait for ever. */
    int fd = streq(path, "-") ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0600);

    if (fd < 0) {
        fd = -errno;
        log_error("access-log: cannot write to %s: %s", path, strerror(-fd));
    }
    return fd;
}

static void write_lines(AccessLog *log, const Buffer *lines)
{
    for (size_t done = 0; done < lines->size;) {
        ssize_t count = write(log->fd, lines->data + done, lines->size - done);

        if (count >= 0) {
            done += (size_t)count;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){log->fd, POLLOUT, 0}, 1, -1);
        } else if (errno != EINTR) {
            log_every(10 * MINUTE, LOG_WARNING, "access-log: cannot write to %s: %s", log->path, strerror(errno));
            for (; done < lines->size; done++)
                metric_add(access_log_dropped_total, lines->data[done] == '\n');
        }
    }
}

static Buffer take_lines(Queue *queue)
{
    LOCK_SCOPE(&queue->lock);
    Buffer lines = queue->lines;

    queue->lines = (Buffer){0};
    return lines;
}

static void *run(void *context)
{
    AccessLog *log = context;

    for (bool is_last = false; !is_last;) {
        nanosleep(&(struct timespec){.tv_nsec = WRITE_INTERVAL}, NULL);
        is_last = log->is_closing;

        int fd = atomic_exchange(&log->should_reopen, false) ? open_file(log->path) : -1;
        if (fd >= 0) {
            close(log->fd);
            log->fd = fd;
        }
        for (size_t i = 0; i < log->queue_count; i++) {
            _cleanup_(buffer_clear) Buffer lines = take_lines(&log->queues[i]);
            write_lines(log, &lines);
        }
    }
    return NULL;
}

int access_log_open(const char *path, size_t worker_count, AccessLog **ret)
{
    int fd = open_file(path);
    if (fd < 0)
        return fd;

    AccessLog *log = xcalloc(1, sizeof(AccessLog) + worker_count * sizeof(Queue));
    log->path = path;
    log->fd = fd;
    log->queue_count = worker_count;
    log->thread = thread_start("access-log", run, log);
    *ret = log;
    return 0;
}

void access_log_close(AccessLog *log)
{
    struct timespec deadline;

    if (!log)
        return;
    log->is_closing = true;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += CLOSING_PATIENCE_SECONDS;

    /* A stuck reader must not hold up the exit, which ends the thread. */
    if (pthread_timedjoin_np(log->thread, NULL, &deadline) != 0) {
        log_warning("access-log: nobody reads it, so its last lines are lost");
        pthread_detach(log->thread);
        return;
    }
    close(log->fd);
    free(log);
}

void access_log_reopen(AccessLog *log)
{
    if (log)
        log->should_reopen = true;
}

static char *format_time(void)
{
    struct timespec now;
    struct tm parts;
    char text[32];

    clock_gettime(CLOCK_REALTIME, &now);
    strftime(text, sizeof(text), "%FT%T", gmtime_r(&now.tv_sec, &parts));
    return xasprintf("%s.%03ldZ", text, now.tv_nsec / (long)MILLISECOND);
}

static json_t *label_value(const char *label)
{
    return streq(label, LABEL_NONE) ? NULL : json_string(label);
}

static char *format_line(const Account *account, bool is_complete)
{
    const struct AccountEntry *entry = &account->entry;
    const Request *request = entry->request;
    _cleanup_free_ char *time = format_time(), *peer = address_format(&account->requester.peer);
    json_auto_t *line = json_object();
    const char *name = request->name ?: request->session_name ?: request_query_value(request, "name");

    /* Text that is absent, or is not UTF-8, becomes no value and so no member. */
    json_object_set_new(line, "time", json_string(time));
    json_object_set_new(line, "peer", json_string(peer));
    json_object_set_new(line, "user", label_value(account->job->user_name));
    json_object_set_new(line, "job", label_value(account->job->name));
    json_object_set_new(line, "client", json_string(account->client));
    json_object_set_new(line, "method", json_stringn(request->method, strnlen(request->method, 32)));
    json_object_set_new(line, "bucket", json_string(request->bucket));
    json_object_set_new(line, "object", name && object_name_is_valid(name) ? json_string(name) : NULL);
    json_object_set_new(line, "rule", label_value(entry->rule));
    json_object_set_new(line, "status", json_integer(entry->status));
    json_object_set_new(line, "result", json_string(outcome_names[entry->outcome]));
    json_object_set_new(line, "sent_bytes", json_integer((json_int_t)entry->sent));
    json_object_set_new(line, "received_bytes", json_integer((json_int_t)entry->received));
    json_object_set_new(line, "seconds", json_real((double)(clock_now() - entry->started_at) / SECOND));
    json_object_set_new(line, "waited_seconds", json_real((double)entry->waited / SECOND));
    if (entry->longest_wait > 0)
        json_object_set_new(line, "waited_for", json_string(wait_cause_names[entry->longest_cause]));
    json_object_set_new(line, "complete", json_boolean(is_complete));
    return json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
}

void access_log_add(AccessLog *log, size_t worker_number, const Account *account, bool is_complete)
{
    _cleanup_free_ char *line = format_line(account, is_complete);
    Queue *queue = &log->queues[worker_number];
    LOCK_SCOPE(&queue->lock);

    if (!line || queue->lines.size > QUEUE_BYTES_MAX) {
        metric_count(access_log_dropped_total);
        return;
    }
    buffer_append_text(&queue->lines, line);
    buffer_append_char(&queue->lines, '\n');
}
