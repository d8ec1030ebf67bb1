#include "upstream/scheduler/scheduler.h"

#include <stdatomic.h>

#include "base/checksum.h"
#include "base/lock.h"
#include "base/metrics.h"
#include "upstream/scheduler/pace.h"
#include "upstream/scheduler/stream_limit.h"

#define TICK (10 * MILLISECOND)

/* Buckets whose names collide share a pace. */
#define PACE_COUNT 256

/* A request of this size counts as one stream. A smaller one mostly waits for its first byte, and counts as less. */
#define STREAM_BYTES MIB

/* Small requests hardly load the link, but they do load the bucket, whose limit other nodes share. */
#define REQUESTS_MAX 256 /* Of each priority but demands. */
#define BACKGROUND_REQUESTS_BESIDE_DEMAND_MAX 64

#define DEMAND_DELAY_MAX (2 * SECOND)
#define BACKGROUND_DELAY_MAX (250 * MILLISECOND)

/* Orders the read-ahead of different readers, as if each took a MiB in this time. */
#define LEAD_PER_MIB (20 * MILLISECOND)

#define RUN_TIME_MAX (400 * MILLISECOND)
#define RUNS_LONG_FOR (3 * SECOND)

typedef TAILQ_HEAD(TurnQueue, Turn) TurnQueue;

/* The period that is being sampled. */
typedef struct Period {
    nsec_t began_at, counted_to;
    double stream_time; /* In nanoseconds. */
    nsec_t limiting_time;
} Period;

struct Scheduler {
    Loop *loop;
    Timer tick;
    Task start_ticking;

    _Atomic uint64_t period_bytes, stream_rate, streams;
    _Atomic nsec_t paced_at;
    _Atomic nsec_t throttled_at[PACE_COUNT];

    Lock lock; /* Guards the rest. */
    bool is_ticking, is_stopping;
    TurnQueue queues[PRIORITY_COUNT]; /* Each by due_at. */
    Pace paces[PACE_COUNT];

    /* Of the running turns. Those that a client waits for are not limited. */
    uint64_t load[PRIORITY_COUNT]; /* In bytes, up to STREAM_BYTES for each. */
    size_t requests[PRIORITY_COUNT];
    nsec_t background_started_at;

    StreamLimit limit;
    bool is_limiting;
    Period period;
    nsec_t latency;
};

static void publish_limit(Scheduler *scheduler)
{
    uint64_t streams = (uint64_t)scheduler->limit.streams;

    metric_add(upstream_stream_limit, streams - atomic_exchange(&scheduler->streams, streams));
}

Scheduler *scheduler_new(Loop *loop)
{
    Scheduler *scheduler = xnew(Scheduler);

    scheduler->loop = loop;
    scheduler->limit = stream_limit_new();
    scheduler->latency = 30 * MILLISECOND;
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        TAILQ_INIT(&scheduler->queues[i]);
    publish_limit(scheduler);
    return scheduler;
}

void scheduler_free(Scheduler *scheduler)
{
    if (!scheduler)
        return;
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        assert(scheduler->requests[i] == 0 && TAILQ_EMPTY(&scheduler->queues[i]));
    timer_stop(scheduler->loop, &scheduler->tick);
    free(scheduler);
}

static double limited_streams(const Scheduler *scheduler)
{
    const uint64_t *load = scheduler->load;

    return (double)(load[PRIORITY_AHEAD] + load[PRIORITY_GUESS] + load[PRIORITY_BACKGROUND]) / STREAM_BYTES;
}

static void end_period(Scheduler *scheduler, nsec_t duration)
{
    const Period *period = &scheduler->period;
    LinkSample sample = {.rate = (double)atomic_exchange(&scheduler->period_bytes, 0) * SECOND / (double)duration,
                         .streams = period->stream_time / (double)duration,
                         .limited_streams = limited_streams(scheduler),
                         .was_limiting = period->limiting_time > duration / 2};

    stream_limit_update(&scheduler->limit, &sample);
    publish_limit(scheduler);
    if (sample.streams >= 0.5 && sample.rate > 0) {
        uint64_t rate = (uint64_t)(sample.rate / sample.streams);

        scheduler->stream_rate = (3 * (scheduler->stream_rate ?: rate) + rate) / 4;
    }
}

/* Brings the sample up to date. Call it before the load changes. Returns the time. */
static nsec_t observe(Scheduler *scheduler)
{
    Period *period = &scheduler->period;
    nsec_t now = clock_now(), elapsed = now - period->counted_to;
    double streams = limited_streams(scheduler) + (double)scheduler->load[PRIORITY_DEMAND] / STREAM_BYTES;

    period->stream_time += streams * (double)elapsed;
    period->limiting_time += scheduler->is_limiting ? elapsed : 0;
    period->counted_to = now;
    if (now - period->began_at >= stream_limit_period(&scheduler->limit, scheduler->latency)) {
        end_period(scheduler, now - period->began_at);
        *period = (Period){.began_at = now, .counted_to = now};
    }
    return now;
}

/* The sign is 1 or -1. */
static void count_running(Scheduler *scheduler, const Turn *turn, int sign)
{
    scheduler->load[turn->priority] += (uint64_t)sign * MIN(turn->expected_bytes, STREAM_BYTES);
    scheduler->requests[turn->priority] += (size_t)sign;
}

static void begin_running(Scheduler *scheduler, Turn *turn, nsec_t now)
{
    turn->state = TURN_RUNNING;
    turn->started_at = now;
    count_running(scheduler, turn, 1);
    pace_note_start(turn->pace, now);
    if (turn->priority == PRIORITY_BACKGROUND)
        scheduler->background_started_at = now;
}

static void enqueue(Scheduler *scheduler, Turn *turn, nsec_t now)
{
    TurnQueue *queue = &scheduler->queues[turn->priority];
    Turn *earlier = TAILQ_LAST(queue, TurnQueue);

    turn->state = TURN_QUEUED;
    turn->due_at = now + (turn->priority == PRIORITY_AHEAD ? turn->lead_bytes / MIB * LEAD_PER_MIB : 0);
    while (earlier && earlier->due_at > turn->due_at)
        earlier = TAILQ_PREV(earlier, TurnQueue, link);
    if (earlier)
        TAILQ_INSERT_AFTER(queue, earlier, turn, link);
    else
        TAILQ_INSERT_HEAD(queue, turn, link);
    metric_count(upstream_requests_queued);
}

static void dequeue(Scheduler *scheduler, Turn *turn)
{
    TAILQ_REMOVE(&scheduler->queues[turn->priority], turn, link);
    metric_subtract(upstream_requests_queued, 1);
}

/* Neither a client nor a warm is kept waiting for ever by the others. */
static bool has_waited_enough(const Scheduler *scheduler, const Turn *turn, nsec_t now)
{
    if (turn->priority == PRIORITY_DEMAND)
        return now - turn->due_at >= DEMAND_DELAY_MAX;
    return turn->priority == PRIORITY_BACKGROUND && scheduler->requests[PRIORITY_BACKGROUND] == 0 &&
           now - scheduler->background_started_at >= BACKGROUND_DELAY_MAX;
}

static bool may_start(Scheduler *scheduler, const Turn *turn, nsec_t now)
{
    if (scheduler->is_stopping || (now >= turn->pace->paused_until && has_waited_enough(scheduler, turn, now)))
        return true;
    if (!pace_allows(turn->pace, now))
        return false;
    if (turn->priority == PRIORITY_DEMAND || turn->expected_bytes == 0)
        return true;

    bool yields = turn->priority == PRIORITY_BACKGROUND && scheduler->requests[PRIORITY_DEMAND] > 0;
    if (scheduler->requests[turn->priority] >= (yields ? BACKGROUND_REQUESTS_BESIDE_DEMAND_MAX : REQUESTS_MAX))
        return false;

    bool has_room = limited_streams(scheduler) < scheduler->limit.streams;
    scheduler->is_limiting |= !has_room;
    return has_room;
}

static void start_ticking(Task *task);

/* Starts what may start. The caller's own turn, if it is among those, is not posted. */
static void dispatch(Scheduler *scheduler, const Turn *own, nsec_t now)
{
    bool has_queued = false;

    scheduler->is_limiting = false;
    for (TurnQueue *queue = scheduler->queues; queue < scheduler->queues + PRIORITY_COUNT; queue++)
        for (Turn *turn = TAILQ_FIRST(queue), *next; turn; turn = next) {
            next = TAILQ_NEXT(turn, link);
            if (!may_start(scheduler, turn, now)) {
                has_queued = true;
                continue;
            }
            dequeue(scheduler, turn);
            begin_running(scheduler, turn, now);
            if (turn != own)
                task_post(&turn->granted);
        }

    if (has_queued && !scheduler->is_ticking) {
        scheduler->is_ticking = true;
        loop_post(scheduler->loop, &scheduler->start_ticking, start_ticking);
    }
}

/* Paces and periods move on with time alone. */
static void on_tick(Timer *timer)
{
    Scheduler *scheduler = CONTAINER_OF(timer, Scheduler, tick);
    LOCK_SCOPE(&scheduler->lock);

    scheduler->is_ticking = false;
    dispatch(scheduler, NULL, observe(scheduler));
}

static void start_ticking(Task *task)
{
    Scheduler *scheduler = CONTAINER_OF(task, Scheduler, start_ticking);

    timer_start(scheduler->loop, &scheduler->tick, TICK, on_tick);
}

void scheduler_stop(Scheduler *scheduler)
{
    LOCK_SCOPE(&scheduler->lock);

    scheduler->is_stopping = true;
    dispatch(scheduler, NULL, observe(scheduler));
}

static size_t pace_number(const char *key)
{
    return hash64(key, strcspn(key, "/"), 0) % PACE_COUNT;
}

bool scheduler_request(Scheduler *scheduler, Turn *turn)
{
    LOCK_SCOPE(&scheduler->lock);
    nsec_t now = observe(scheduler);

    assert(turn->state == TURN_IDLE);
    turn->pace = &scheduler->paces[pace_number(turn->key)];
    if (turn->is_clients_own) {
        begin_running(scheduler, turn, now);
    } else {
        enqueue(scheduler, turn, now);
        dispatch(scheduler, turn, now);
    }
    return turn->state == TURN_RUNNING;
}

void scheduler_promote(Scheduler *scheduler, Turn *turn)
{
    LOCK_SCOPE(&scheduler->lock);
    nsec_t now = observe(scheduler);

    if (turn->state == TURN_QUEUED)
        dequeue(scheduler, turn);
    else if (turn->state == TURN_RUNNING)
        count_running(scheduler, turn, -1);

    turn->priority = PRIORITY_DEMAND;
    if (turn->state == TURN_QUEUED)
        enqueue(scheduler, turn, now);
    else if (turn->state == TURN_RUNNING)
        count_running(scheduler, turn, 1);
    dispatch(scheduler, NULL, now);
}

bool scheduler_end(Scheduler *scheduler, Turn *turn)
{
    LOCK_SCOPE(&scheduler->lock);
    nsec_t now = observe(scheduler);
    bool was_queued = turn->state == TURN_QUEUED;

    if (was_queued)
        dequeue(scheduler, turn);
    else if (turn->state == TURN_RUNNING)
        count_running(scheduler, turn, -1);
    turn->state = TURN_IDLE;
    dispatch(scheduler, NULL, now);
    return was_queued;
}

void scheduler_note_reply(Scheduler *scheduler, Turn *turn, int status, uint64_t size, nsec_t pause)
{
    LOCK_SCOPE(&scheduler->lock);
    nsec_t now = observe(scheduler);

    assert(turn->state == TURN_RUNNING);
    if (status_is_throttling(status)) {
        metric_count(upstream_throttled_total);
        pace_note_throttled(turn->pace, turn->started_at, pause, now);
    } else {
        pace_note_accepted(turn->pace, now);
        if (turn->expected_bytes > 0)
            scheduler->latency = (7 * scheduler->latency + CLAMP(now - turn->started_at, TICK, 500 * MILLISECOND)) / 8;
    }
    if (status < 300 && size < turn->expected_bytes) {
        count_running(scheduler, turn, -1);
        turn->expected_bytes = MAX(size, 1);
        count_running(scheduler, turn, 1);
    }
    if (turn->pace->rate > 0)
        scheduler->paced_at = now;
    if (turn->pace->rate > 0 || (status_is_throttling(status) && turn->pace->throttled > turn->pace->accepted / 9))
        scheduler->throttled_at[turn->pace - scheduler->paces] = now;
}

nsec_t scheduler_throttled_at(const Scheduler *scheduler, const char *key)
{
    return scheduler->throttled_at[pace_number(key)];
}

void scheduler_note_bytes(Scheduler *scheduler, size_t count)
{
    scheduler->period_bytes += count;
}

bool scheduler_is_congested(Scheduler *scheduler, const Turn *turn)
{
    LOCK_SCOPE(&scheduler->lock);

    return pace_is_congested(turn->pace, clock_now());
}

uint64_t scheduler_stream_rate(const Scheduler *scheduler)
{
    return scheduler->stream_rate;
}

/* A run cannot be taken back once it has started, so on a slow link it is short. */
RunAdvice scheduler_advise(const Scheduler *scheduler)
{
    nsec_t paced_at = scheduler->paced_at;

    return (RunAdvice){.requests_are_scarce = paced_at != 0 && clock_now() - paced_at < RUNS_LONG_FOR,
                       .bytes_max = scheduler->stream_rate * (RUN_TIME_MAX / MILLISECOND) / 1000,
                       .streams = scheduler->streams};
}
