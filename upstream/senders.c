#include "upstream/senders.h"

#include <semaphore.h>

#include "base/thread.h"

typedef struct Sender {
    size_t load; /* Counted by the caller's thread. */
    pthread_t thread;
    Loop *loop; /* NULL until it is started. */
    Upstream *upstream;
    Task stop;
    bool is_stopping;
} Sender;

struct Senders {
    Loop *loop;
    UpstreamOptions options;
    LIST_HEAD(, Sending) sendings;
    size_t count;
    Sender senders[];
};

struct Sending {
    Sender *sender;
    BufferedRequest call;   /* The sender's, until it posts the end. */
    BufferedRequest *owner; /* Gets the request back; NULL once it is cancelled. */
    void (*done)(BufferedRequest *call);
    char *authorization;
    Task start, cancel, end;
    sem_t is_cancelled;
    LIST_ENTRY(Sending) link;
};

static void *run(void *context)
{
    Sender *sender = context;

    while (!sender->is_stopping)
        loop_run_once(sender->loop, FOREVER);
    return NULL;
}

static Sender *choose_sender(Senders *senders)
{
    Sender *best = senders->senders;

    for (Sender *sender = best; sender < senders->senders + senders->count; sender++)
        if (sender->load < best->load)
            best = sender;
    if (!best->loop) {
        best->loop = loop_new();
        best->upstream = upstream_new(best->loop, &senders->options);
        best->thread = thread_start("sender", run, best);
    }
    return best;
}

static void sending_free(Sending *sending)
{
    LIST_REMOVE(sending, link);
    sending->sender->load--;
    buffered_request_clear(&sending->call);
    sem_destroy(&sending->is_cancelled);
    free(sending->authorization);
    free(sending);
}

static void on_start(Task *task)
{
    Sending *sending = CONTAINER_OF(task, Sending, start);

    buffered_request_start(&sending->call, sending->sender->upstream);
}

static void on_done(BufferedRequest *call)
{
    task_post(&CONTAINER_OF(call, Sending, call)->end);
}

static void on_end(Task *task)
{
    Sending *sending = CONTAINER_OF(task, Sending, end);
    BufferedRequest *owner = sending->owner;

    if (owner) {
        *owner = sending->call;
        owner->done = sending->done;
        owner->authorization = NULL;
        sending->call = (BufferedRequest){0};
    }
    sending_free(sending);
    if (owner)
        owner->done(owner);
}

Sending *senders_start(Senders *senders, BufferedRequest *call)
{
    Sending *sending = xnew(Sending);

    *sending = (Sending){.sender = choose_sender(senders),
                         .call = *call,
                         .owner = call,
                         .done = call->done,
                         .authorization = call->authorization ? xstrdup(call->authorization) : NULL,
                         .end = {.run = on_end, .loop = senders->loop}};
    *call = (BufferedRequest){0};
    sending->call.authorization = sending->authorization;
    sending->call.done = on_done;
    sem_init(&sending->is_cancelled, 0, 0);

    LIST_INSERT_HEAD(&senders->sendings, sending, link);
    sending->sender->load++;
    loop_post(sending->sender->loop, &sending->start, on_start);
    return sending;
}

static void on_cancel(Task *task)
{
    Sending *sending = CONTAINER_OF(task, Sending, cancel);

    if (buffered_request_is_under_way(&sending->call)) {
        buffered_request_clear(&sending->call);
        task_post(&sending->end);
    }
    sem_post(&sending->is_cancelled);
}

void sending_cancel(Sending *sending)
{
    if (!sending)
        return;
    sending->owner = NULL;
    loop_post(sending->sender->loop, &sending->cancel, on_cancel);
    while (sem_wait(&sending->is_cancelled) < 0)
        assert(errno == EINTR);
}

Senders *senders_new(Loop *loop, size_t thread_count, const UpstreamOptions *options)
{
    Senders *senders = xcalloc(1, sizeof(Senders) + thread_count * sizeof(Sender));

    *senders = (Senders){.loop = loop, .options = *options, .count = thread_count};
    return senders;
}

static void on_stop(Task *task)
{
    CONTAINER_OF(task, Sender, stop)->is_stopping = true;
}

void senders_free(Senders *senders)
{
    for (Sender *sender = senders->senders; sender < senders->senders + senders->count && sender->loop; sender++) {
        loop_post(sender->loop, &sender->stop, on_stop);
        pthread_join(sender->thread, NULL);
        upstream_free(sender->upstream);
        loop_free(sender->loop);
    }
    for (Sending *sending = LIST_FIRST(&senders->sendings), *next; sending; sending = next) {
        next = LIST_NEXT(sending, link);
        sending_free(sending);
    }
    free(senders);
}
