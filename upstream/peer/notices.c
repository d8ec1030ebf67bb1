#include "upstream/peer/notices.h"

#include "base/metrics.h"
#include "upstream/peer/message.h"

#define WAIT_MAX (100 * MILLISECOND)
#define EXPIRY_RANKS 2

/* Each message takes a connection, and one batch may change thousands of names. */
#define MESSAGES_AT_ONCE 32

/* Or a place in the queue for someone who waits, if it has no key. */
typedef struct Notice {
    Notices *notices;
    Task arrival;
    char *key;
    bool is_drop;
    Task *waiter;

    nsec_t arrived_at;
    size_t unanswered; /* Its messages, and one more until they are sent. */
    bool is_queued;
    STAILQ_ENTRY(Notice) link, unsent_link;
} Notice;

struct NoticeWait {
    Notices *notices;
    Task task;
    void (*done)(void *context); /* NULL once withdrawn. */
    void *context;
};

struct Notices {
    Loop *loop;
    PeerClient *client;
    Members *members;
    _Atomic size_t count;        /* Notices and waits. */
    STAILQ_HEAD(, Notice) queue; /* In order, from the oldest that is worth waiting for. */
    STAILQ_HEAD(, Notice) unsent;
    size_t messages;
    Timer timer;
};

Notices *notices_new(Loop *loop, PeerClient *client, Members *members)
{
    Notices *notices = xnew(Notices);

    *notices = (Notices){loop, client, .members = members};
    STAILQ_INIT(&notices->queue);
    STAILQ_INIT(&notices->unsent);
    return notices;
}

void notices_free(Notices *notices)
{
    while (notices->count > 0)
        loop_run_once(notices->loop, MILLISECOND);
    timer_stop(notices->loop, &notices->timer);
    free(notices);
}

static void free_if_over(Notice *notice)
{
    if (notice->unanswered > 0 || notice->is_queued)
        return;
    notice->notices->count--;
    free(notice->key);
    free(notice);
}

static void advance_queue(Timer *timer)
{
    Notices *notices = CONTAINER_OF(timer, Notices, timer);

    for (Notice *notice; (notice = STAILQ_FIRST(&notices->queue));) {
        nsec_t age = clock_now() - notice->arrived_at;

        if (notice->unanswered > 0 && age < WAIT_MAX) {
            timer_start(notices->loop, timer, WAIT_MAX - age, advance_queue);
            return;
        }
        STAILQ_REMOVE_HEAD(&notices->queue, link);
        notice->is_queued = false;
        if (notice->waiter)
            task_post(notice->waiter);
        free_if_over(notice);
    }
}

static void send_more(Notices *notices);

static void on_reply(void *context, int error, Slice reply)
{
    Notice *notice = context;
    Notices *notices = notice->notices;

    notices->messages--;
    notice->unanswered--;
    free_if_over(notice);
    send_more(notices);
}

static void send_to(Notice *notice, const Member *members, size_t count)
{
    for (const Member *member = members; member < members + count; member++)
        if (member->state == MEMBER_UP) {
            peer_message_send(notice->notices->client, member, notice->is_drop ? TOPIC_DROP : TOPIC_EXPIRE,
                              (Slice){notice->key, strlen(notice->key)}, on_reply, notice);
            notice->unanswered++;
            notice->notices->messages++;
            metric_count(peer_notices_total);
        }
}

static void send_notice(Notice *notice)
{
    Members *members = notice->notices->members;
    size_t count;

    if (notice->is_drop) {
        _cleanup_free_ Member *all = members_list(members, &count);

        send_to(notice, all, count);
    } else {
        Member best[EXPIRY_RANKS];

        count = members_rank(members, notice->key, 0, best, EXPIRY_RANKS);
        send_to(notice, best, count);
    }
}

static void send_more(Notices *notices)
{
    for (Notice *notice; notices->messages < MESSAGES_AT_ONCE && (notice = STAILQ_FIRST(&notices->unsent));) {
        STAILQ_REMOVE_HEAD(&notices->unsent, unsent_link);
        send_notice(notice);
        notice->unanswered--;
        free_if_over(notice);
    }
    advance_queue(&notices->timer);
}

static void on_arrival(Task *task)
{
    Notice *notice = CONTAINER_OF(task, Notice, arrival);
    Notices *notices = notice->notices;

    notice->arrived_at = clock_now();
    notice->is_queued = true;
    STAILQ_INSERT_TAIL(&notices->queue, notice, link);
    if (notice->key) {
        notice->unanswered = 1;
        STAILQ_INSERT_TAIL(&notices->unsent, notice, unsent_link);
    }
    send_more(notices);
}

static void post(Notices *notices, Notice contents)
{
    Notice *notice = xnew(Notice);

    *notice = contents;
    notice->notices = notices;
    notices->count++;
    loop_post(notices->loop, &notice->arrival, on_arrival);
}

void notices_send_expiry(Notices *notices, const char *key)
{
    post(notices, (Notice){.key = xstrdup(key)});
}

void notices_send_drop(Notices *notices, const char *key)
{
    post(notices, (Notice){.key = xstrdup(key), .is_drop = true});
}

static void end_wait(Task *task)
{
    _cleanup_free_ NoticeWait *wait = CONTAINER_OF(task, NoticeWait, task);

    if (wait->done)
        wait->done(wait->context);
    wait->notices->count--;
}

NoticeWait *notices_await(Notices *notices, Loop *loop, void (*done)(void *context), void *context)
{
    NoticeWait *wait = xnew(NoticeWait);

    *wait = (NoticeWait){notices, {.run = end_wait, .loop = loop}, done, context};
    notices->count++;
    post(notices, (Notice){.waiter = &wait->task});
    return wait;
}

NoticeWait *notices_withdraw(NoticeWait *wait)
{
    if (wait)
        wait->done = NULL;
    return NULL;
}

bool notices_are_idle(const Notices *notices)
{
    return notices->count == 0;
}
