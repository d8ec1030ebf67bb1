#include "daemon/service/usage/wait_sampler.h"

#include <stdatomic.h>

#include "base/checksum.h"
#include "base/lock.h"
#include "cache/origin.h"
#include "upstream/peer/asking.h"
#include "upstream/scheduler/scheduler.h"

#define INTERVAL (20 * MILLISECOND)
#define REST_AFTER SECOND

typedef struct WaitList {
    _Alignas(64) Lock lock;
    LIST_HEAD(, Wait) waits;
} WaitList;

/* One of a job's waits, drawn at random. */
typedef struct Sample {
    size_t waits;
    JobUsage *job;
    WaitCause cause;
    char *key;
} Sample;

struct WaitSampler {
    Loop *loop;
    const Scheduler *scheduler;
    atomic_bool is_awake;
    Task wake;
    Timer timer;
    nsec_t sampled_at, busy_at;
    size_t list_count;
    WaitList lists[];
};

WaitSampler *wait_sampler_new(Loop *loop, const Scheduler *scheduler, size_t worker_count)
{
    size_t size = sizeof(WaitSampler) + worker_count * sizeof(WaitList);
    WaitSampler *sampler = memset(xaligned_alloc(_Alignof(WaitSampler), size), 0, size);

    sampler->loop = loop;
    sampler->scheduler = scheduler;
    sampler->list_count = worker_count;
    return sampler;
}

void wait_sampler_free(WaitSampler *sampler)
{
    if (sampler)
        timer_stop(sampler->loop, &sampler->timer);
    free(sampler);
}

WaitCause wait_cause(const WaitSampler *sampler, const Wait *wait)
{
    bool is_throttled = wait->cause < WAIT_THROTTLING && wait->bucket &&
                        scheduler_throttled_at(sampler->scheduler, wait->bucket) >= wait->since;

    return is_throttled ? WAIT_THROTTLING : wait->cause;
}

/* The nth wait of a job replaces the one that was drawn with a chance of 1/n, which gives all the same chance. */
static void draw_samples(const WaitSampler *sampler, WaitList *list, Sample *samples)
{
    LOCK_SCOPE(&list->lock);
    const Wait *wait;

    LIST_FOREACH (wait, &list->waits, link) {
        Sample *sample = &samples[wait->job->number];
        size_t count = ++sample->waits;

        if (hash64(&count, sizeof(count), sampler->sampled_at) % count != 0)
            continue;
        sample->job = sample->job ?: job_ref(wait->job);
        free(sample->key);
        sample->key = wait->bucket ? xasprintf("%s/%s", wait->bucket, wait->name) : xstrdup("");

        bool is_at_peer = (wait->cause == WAIT_GCS || wait->cause == WAIT_RECHECK) &&
                          asking_has(sample->key, stripe_at(wait->offset));
        sample->cause = is_at_peer ? WAIT_PEER : wait_cause(sampler, wait);
    }
}

static void take_samples(Timer *timer)
{
    WaitSampler *sampler = CONTAINER_OF(timer, WaitSampler, timer);
    nsec_t now = clock_now(), elapsed = now - sampler->sampled_at;
    Sample samples[JOBS_MAX] = {0};

    /* Before the lists are read: a wait that begins later wakes the sampler, and one that began earlier is seen. */
    bool may_rest = now - sampler->busy_at > REST_AFTER;
    if (may_rest)
        sampler->is_awake = false;

    sampler->sampled_at = now;
    for (size_t i = 0; i < sampler->list_count; i++)
        draw_samples(sampler, &sampler->lists[i], samples);
    for (Sample *sample = samples; sample < samples + JOBS_MAX; sample++)
        if (sample->job) {
            job_add_wait(sample->job, sample->cause, sample->key, elapsed, sample->waits);
            job_unref(sample->job);
            free(sample->key);
            sampler->busy_at = now;
        }

    if (!may_rest || (sampler->busy_at == now && !atomic_exchange(&sampler->is_awake, true)))
        timer_start(sampler->loop, timer, INTERVAL, take_samples);
}

static void wake(Task *task)
{
    WaitSampler *sampler = CONTAINER_OF(task, WaitSampler, wake);

    sampler->sampled_at = sampler->busy_at = clock_now();
    timer_start(sampler->loop, &sampler->timer, INTERVAL, take_samples);
}

void wait_begin(WaitSampler *sampler, size_t worker_number, Wait *wait)
{
    WaitList *list = &sampler->lists[worker_number];
    LOCK_SCOPE(&list->lock);

    LIST_INSERT_HEAD(&list->waits, wait, link);
    if (!sampler->is_awake && !atomic_exchange(&sampler->is_awake, true))
        loop_post(sampler->loop, &sampler->wake, wake);
}

void wait_end(WaitSampler *sampler, size_t worker_number, Wait *wait)
{
    LOCK_SCOPE(&sampler->lists[worker_number].lock);

    LIST_REMOVE(wait, link);
}
