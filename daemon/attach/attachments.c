#include "daemon/attach/attachments.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/attach/socket.h"
#include "daemon/attach/terms.h"

#define ACCEPT_PAUSE (100 * MILLISECOND)

typedef struct Attachment {
    Attachments *attachments;
    Watch watch;
    bool has_streams; /* A command that only asks for the address sends none. */
    int streams[ATTACH_STREAMS];
    TAILQ_ENTRY(Attachment) link;
} Attachment;

struct Attachments {
    Loop *loop;
    const Settings *settings;
    AccessLog *access_log;
    Watch socket;
    Timer pause;
    json_t *greeting;
    TAILQ_HEAD(, Attachment) held; /* Oldest first. */
    bool have_ended;
};

static void attachment_free(Attachment *attachment)
{
    TAILQ_REMOVE(&attachment->attachments->held, attachment, link);
    loop_unwatch(attachment->attachments->loop, &attachment->watch);
    for (size_t i = 0; attachment->has_streams && i < ATTACH_STREAMS; i++)
        close(attachment->streams[i]);
    close(attachment->watch.fd);
    free(attachment);
}

/* Whoever reads a finished job's output waits until all have closed it, and would wait for the daemon. */
static void use_oldest_streams(const Attachments *attachments)
{
    const Attachment *attachment = TAILQ_FIRST(&attachments->held);

    while (attachment && !attachment->has_streams)
        attachment = TAILQ_NEXT(attachment, link);
    for (int fd = 0; attachment && fd < ATTACH_STREAMS; fd++)
        dup2(attachment->streams[fd], fd);
    access_log_reopen(attachments->access_log); /* It may be one of them. */
}

static void on_job_message(Watch *watch, uint32_t events)
{
    Attachment *attachment = CONTAINER_OF(watch, Attachment, watch);
    Attachments *attachments = attachment->attachments;
    json_auto_t *message = NULL;

    int r = attach_receive(watch->fd, &message, attachment->streams, attachment->has_streams ? 0 : ATTACH_STREAMS);
    if (r == 0) {
        attachment->has_streams = true;
    } else if (r != -EAGAIN && attachment == TAILQ_FIRST(&attachments->held) && !TAILQ_NEXT(attachment, link)) {
        attach_send(watch->fd, NULL, NULL, 0);
        loop_unwatch(attachments->loop, watch);
        attachments_stop(attachments);
        attachments->have_ended = true;
    } else if (r != -EAGAIN) {
        attachment_free(attachment);
    }
    use_oldest_streams(attachments);
}

static void grant(Attachments *attachments, int connection)
{
    const int fds[] = {[ATTACH_LISTENER] = SD_LISTEN_FDS_START, [ATTACH_SOCKET] = attachments->socket.fd};
    Attachment *attachment = xnew(Attachment);

    *attachment = (Attachment){attachments, .watch = {on_job_message, connection}};
    TAILQ_INSERT_TAIL(&attachments->held, attachment, link);
    loop_watch(attachments->loop, &attachment->watch, EPOLLIN);
    terms_update_rules(json_object_get(attachments->greeting, "terms"), attachments->settings);
    attach_send(connection, attachments->greeting, fds, ELEMENTSOF(fds));
}

static void resume(Timer *timer)
{
    Attachments *attachments = CONTAINER_OF(timer, Attachments, pause);

    loop_watch(attachments->loop, &attachments->socket, EPOLLIN);
}

static void on_jobs(Watch *watch, uint32_t events)
{
    Attachments *attachments = CONTAINER_OF(watch, Attachments, socket);

    for (int fd; (fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
        if (attach_user(fd) == geteuid())
            grant(attachments, fd);
        else
            close(fd);
    if (errno != EAGAIN) {
        loop_unwatch(attachments->loop, watch);
        timer_start(attachments->loop, &attachments->pause, ACCEPT_PAUSE, resume);
    }
}

Attachments *attachments_start(Loop *loop, const Settings *settings, AccessLog *access_log)
{
    uint64_t fd;

    if (!parse_u64(getenv(ATTACH_SOCKET_VARIABLE), &fd))
        return NULL;

    _cleanup_free_ char *address = address_format(&settings->listen.items[0].address);
    Attachments *attachments = xnew(Attachments);
    *attachments = (Attachments){
        loop, settings, access_log, {on_jobs, (int)fd}, .held = TAILQ_HEAD_INITIALIZER(attachments->held)};
    attachments->greeting = json_pack("{s:s, s:o}", "address", address, "terms", terms_describe(settings));
    resume(&attachments->pause);
    return attachments;
}

bool attachments_have_ended(const Attachments *attachments)
{
    return attachments && attachments->have_ended;
}

void attachments_stop(Attachments *attachments)
{
    if (!attachments)
        return;
    timer_stop(attachments->loop, &attachments->pause);
    loop_unwatch(attachments->loop, &attachments->socket);
}

void attachments_free(Attachments *attachments)
{
    if (!attachments)
        return;
    close(attachments->socket.fd);
    for (Attachment *attachment = TAILQ_FIRST(&attachments->held), *next; attachment; attachment = next) {
        next = TAILQ_NEXT(attachment, link);
        attachment_free(attachment);
    }
    json_decref(attachments->greeting);
    free(attachments);
}
