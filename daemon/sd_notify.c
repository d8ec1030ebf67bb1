#include "daemon/sd_notify.h"

#include <stdatomic.h>
#include <systemd/sd-daemon.h>

#define ROLL_CALLS_PER_TIMEOUT 4

typedef struct RollCall {
    Task task;
    WorkerThread *worker;
    atomic_bool is_answered;
} RollCall;

struct SystemdNotifier {
    Loop *loop;
    Timer timer;
    nsec_t interval;
    size_t count;
    RollCall calls[];
};

static void answer(Task *task)
{
    CONTAINER_OF(task, RollCall, task)->is_answered = true;
}

static void call_roll(Timer *timer)
{
    SystemdNotifier *notifier = CONTAINER_OF(timer, SystemdNotifier, timer);
    RollCall *end = notifier->calls + notifier->count;

    timer_start(notifier->loop, timer, notifier->interval, call_roll);
    for (const RollCall *call = notifier->calls; call < end; call++)
        if (!call->is_answered)
            return;

    for (RollCall *call = notifier->calls; call < end; call++) {
        call->is_answered = false;
        loop_post(call->worker->worker.loop, &call->task, answer);
    }
    sd_notify(false, "WATCHDOG=1");
}

SystemdNotifier *notifier_start(Loop *loop, WorkerThread *workers, size_t worker_count)
{
    SystemdNotifier *notifier = xcalloc(1, sizeof(SystemdNotifier) + worker_count * sizeof(RollCall));
    uint64_t microseconds;

    notifier->loop = loop;
    notifier->count = worker_count;
    for (size_t i = 0; i < worker_count; i++) {
        notifier->calls[i].worker = &workers[i];
        notifier->calls[i].is_answered = true;
    }

    sd_notify(false, "READY=1");
    if (sd_watchdog_enabled(false, &microseconds) > 0) {
        notifier->interval = microseconds * (MILLISECOND / 1000) / ROLL_CALLS_PER_TIMEOUT;
        call_roll(&notifier->timer);
    }
    return notifier;
}

void notifier_stop(SystemdNotifier *notifier)
{
    timer_stop(notifier->loop, &notifier->timer);
    sd_notify(false, "STOPPING=1");
}

void notifier_free(SystemdNotifier *notifier)
{
    free(notifier);
}
