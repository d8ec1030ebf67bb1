#include "daemon/sd_notify.h"

#include <stdatomic.h>
#include <systemd/sd-daemon.h>

#define ROLL_CALLS_PER_TIMEOUT 4

typedef struct RollCall {
    Task task;
    WorkerThread *worker;
    atomic_bool is_answered;
} RollCall;

struct Supervisor {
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
    Supervisor *supervisor = CONTAINER_OF(timer, Supervisor, timer);
    RollCall *end = supervisor->calls + supervisor->count;

    timer_start(supervisor->loop, timer, supervisor->interval, call_roll);
    for (const RollCall *call = supervisor->calls; call < end; call++)
        if (!call->is_answered)
            return;

    for (RollCall *call = supervisor->calls; call < end; call++) {
        call->is_answered = false;
        loop_post(call->worker->worker.loop, &call->task, answer);
    }
    sd_notify(false, "WATCHDOG=1");
}

Supervisor *supervisor_start(Loop *loop, WorkerThread *workers, size_t worker_count)
{
    Supervisor *supervisor = xcalloc(1, sizeof(Supervisor) + worker_count * sizeof(RollCall));
    uint64_t microseconds;

    supervisor->loop = loop;
    supervisor->count = worker_count;
    for (size_t i = 0; i < worker_count; i++) {
        supervisor->calls[i].worker = &workers[i];
        supervisor->calls[i].is_answered = true;
    }

    sd_notify(false, "READY=1");
    if (sd_watchdog_enabled(false, &microseconds) > 0) {
        supervisor->interval = microseconds * (MILLISECOND / 1000) / ROLL_CALLS_PER_TIMEOUT;
        call_roll(&supervisor->timer);
    }
    return supervisor;
}

void supervisor_stop(Supervisor *supervisor)
{
    timer_stop(supervisor->loop, &supervisor->timer);
    sd_notify(false, "STOPPING=1");
}

void supervisor_free(Supervisor *supervisor)
{
    free(supervisor);
}
