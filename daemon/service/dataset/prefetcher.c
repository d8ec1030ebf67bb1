#include "daemon/service/dataset/prefetcher.h"

#include "base/metrics.h"
#include "cache/disk/scan.h"
#include "cache/prefetch/dataset_space.h"
#include "daemon/service/dataset/dataset.h"
#include "daemon/service/dataset/judge.h"

#define DATASETS_MAX 16
#define NOTES_MAX 8192
#define MARKS_DIVISOR 128 /* Of the memory setting. */

/* Notes are polled while they keep coming, so that a hit need not wake the worker, which takes a lock. */
#define POLL_INTERVAL (4 * MILLISECOND)
#define POLL_SPAN SECOND
#define IDLE_INTERVAL SECOND

typedef struct Note {
    ReadNote read;
    struct Note *next;
} Note;

struct Prefetcher {
    DatasetCommons commons;
    Dataset *datasets[DATASETS_MAX];
    size_t count;
    uint8_t last_id;
    Timer timer;
    nsec_t noted_at;
    bool is_busy, is_draining;
    bool is_awake;      /* The wake has run since needs_wake was last set. */
    TaskList evictions; /* That wait for fetches to end. */
    Task wake, drain;

    _Atomic bool has_prefetched; /* Until then, hits are of no interest. */
    _Atomic bool is_drained;

    /* Written by all workers, so kept off the cache line that every hit reads. */
    _Alignas(64) Note *_Atomic notes; /* Newest first. */
    _Atomic size_t note_count;
    _Atomic bool needs_wake;

    Lock lock;
    json_t *description; /* Under the lock. */
};

static Loop *loop_of(const Prefetcher *prefetcher)
{
    return prefetcher->commons.worker->loop;
}

static void remove_dataset(Prefetcher *prefetcher, size_t place)
{
    dataset_free(prefetcher->datasets[place]);
    prefetcher->datasets[place] = prefetcher->datasets[--prefetcher->count];
}

/* Removes the dataset that has gone longest without a read, of those that have nothing under way. */
static void make_way(Prefetcher *prefetcher)
{
    size_t idlest = DATASETS_MAX;

    for (size_t i = 0; i < prefetcher->count; i++) {
        const Dataset *dataset = prefetcher->datasets[i];

        if (!dataset_is_busy(dataset) && dataset_active_since(dataset) == FOREVER &&
            (idlest == DATASETS_MAX || dataset_read_at(dataset) < dataset_read_at(prefetcher->datasets[idlest])))
            idlest = i;
    }
    if (idlest < DATASETS_MAX)
        remove_dataset(prefetcher, idlest);
}

/* Returns NULL if too many other buckets are in use. */
static Dataset *find_dataset(Prefetcher *prefetcher, const char *key)
{
    for (size_t i = 0; i < prefetcher->count; i++)
        if (dataset_takes(prefetcher->datasets[i], key))
            return prefetcher->datasets[i];
    if (prefetcher->count == DATASETS_MAX)
        make_way(prefetcher);
    if (prefetcher->count == DATASETS_MAX)
        return NULL;
    return prefetcher->datasets[prefetcher->count++] = dataset_new(&prefetcher->commons, key, ++prefetcher->last_id);
}

/* Hands the notes to their datasets, oldest first. Returns how many there were. */
static size_t take_notes(Prefetcher *prefetcher, nsec_t now)
{
    Note *oldest = NULL;
    size_t count = 0;

    for (Note *note = atomic_exchange(&prefetcher->notes, NULL), *next; note; note = next) {
        next = note->next;
        note->next = oldest;
        oldest = note;
    }
    for (Note *note = oldest, *next; note; note = next, count++) {
        Dataset *dataset = prefetcher->is_draining ? NULL : find_dataset(prefetcher, note->read.version->key);

        if (dataset)
            dataset_note_read(dataset, &note->read, now);
        next = note->next;
        version_unref(note->read.version);
        free(note);
    }
    prefetcher->note_count -= count;
    return count;
}

/* Tells the cache what to spare, the other threads what to note and to show, and the metrics whether work goes on. */
static void publish(Prefetcher *prefetcher, bool is_busy, nsec_t active_since)
{
    json_t *description = json_array();
    bool has_prefetched = prefetcher->count > 0 && (prefetcher->has_prefetched || active_since != FOREVER);

    cache_spare_prefetched(prefetcher->commons.worker->service->cache, active_since);
    if (has_prefetched != prefetcher->has_prefetched)
        prefetcher->has_prefetched = has_prefetched;
    for (size_t i = 0; i < prefetcher->count; i++)
        json_array_append_new(description, dataset_describe(prefetcher->datasets[i]));
    {
        LOCK_SCOPE(&prefetcher->lock);
        json_decref(prefetcher->description);
        prefetcher->description = description;
    }
    metric_add(prefetch_work_active, is_busy - prefetcher->is_busy);
    prefetcher->is_busy = is_busy;
}

/* Datasets take turns, object by object. */
static void advance_datasets(Prefetcher *prefetcher, nsec_t now)
{
    nsec_t active_since = FOREVER;
    bool is_busy = false;

    for (size_t turn = 0, idle = 0; idle < prefetcher->count; turn++)
        idle = dataset_advance(prefetcher->datasets[turn % prefetcher->count], now) ? 0 : idle + 1;
    for (size_t i = prefetcher->count; i-- > 0;) {
        const Dataset *dataset = prefetcher->datasets[i];

        is_busy |= dataset_is_busy(dataset);
        active_since = MIN(active_since, dataset_active_since(dataset));
        if (dataset_is_closed(dataset) && !dataset_is_busy(dataset))
            remove_dataset(prefetcher, i);
    }
    publish(prefetcher, is_busy, active_since);
}

static void on_timer(Timer *timer)
{
    Prefetcher *prefetcher = CONTAINER_OF(timer, Prefetcher, timer);
    nsec_t now = clock_now();
    size_t notes = take_notes(prefetcher, now);

    advance_datasets(prefetcher, now);
    metric_subtract(prefetch_work_active, notes);
    task_list_post_all(&prefetcher->evictions);
    if (notes > 0)
        prefetcher->noted_at = now;

    if (prefetcher->is_draining && !prefetcher->is_busy) {
        prefetcher->is_drained = true;
        return;
    }

    /* A note that comes while polling ends is either seen here, or has its sender post the wake. */
    bool polls = prefetcher->is_busy || now < prefetcher->noted_at + POLL_SPAN;
    if (!polls && prefetcher->is_awake) {
        prefetcher->is_awake = false;
        prefetcher->needs_wake = true;
        polls = prefetcher->notes != NULL;
    }
    if (polls || prefetcher->count > 0)
        timer_start(loop_of(prefetcher), timer, polls ? POLL_INTERVAL : IDLE_INTERVAL, on_timer);
}

static void advance_soon(void *context)
{
    Prefetcher *prefetcher = context;

    timer_start(loop_of(prefetcher), &prefetcher->timer, 0, on_timer);
}

static void on_changed(DatasetCommons *commons)
{
    advance_soon(CONTAINER_OF(commons, Prefetcher, commons));
}

static void on_wake(Task *task)
{
    Prefetcher *prefetcher = CONTAINER_OF(task, Prefetcher, wake);

    prefetcher->is_awake = true;
    advance_soon(prefetcher);
}

/* A miss says something about a dataset only if it takes most of its object. */
void prefetcher_note_read(Prefetcher *prefetcher, Version *version, uint64_t length, bool is_miss)
{
    if ((!is_miss && !prefetcher->has_prefetched) || version->info.size > DATASET_OBJECT_BYTES_MAX)
        return;

    Mark mark = marks_get(prefetcher->commons.marks, version->content->lasting_hash);
    if (!(mark_is_prefetched(mark) || (is_miss && 2 * length >= version->info.size)) ||
        prefetcher->note_count >= NOTES_MAX || !cache_owns(prefetcher->commons.worker->service->cache, version->key, 0))
        return;

    Note *note = xmalloc(sizeof(Note));
    *note = (Note){{version_ref(version), is_miss, is_miss && mark.state == MARK_UNREAD}, prefetcher->notes};
    prefetcher->note_count++;
    metric_add(prefetch_work_active, 1);
    while (!atomic_compare_exchange_weak(&prefetcher->notes, &note->next, note))
        ;
    if (prefetcher->needs_wake && atomic_exchange(&prefetcher->needs_wake, false))
        loop_post(loop_of(prefetcher), &prefetcher->wake, on_wake);
}

/* Closes the datasets under the prefix, and holds the eviction until their fetches have ended. */
static bool hold_eviction(void *context, const char *prefix, Task *retry)
{
    Prefetcher *prefetcher = context;
    bool is_busy = false;

    assert(retry->loop == loop_of(prefetcher));
    metric_subtract(prefetch_work_active, take_notes(prefetcher, clock_now()));
    for (size_t i = 0; i < prefetcher->count; i++)
        if (dataset_touches(prefetcher->datasets[i], prefix)) {
            dataset_close(prefetcher->datasets[i]);
            is_busy |= dataset_is_busy(prefetcher->datasets[i]);
        }
    if (is_busy)
        STAILQ_INSERT_TAIL(&prefetcher->evictions, retry, link);
    advance_datasets(prefetcher, clock_now());
    timer_start(loop_of(prefetcher), &prefetcher->timer, POLL_INTERVAL, on_timer);
    return is_busy;
}

Prefetcher *prefetcher_new(Worker *worker)
{
    Prefetcher *prefetcher = xaligned_alloc(_Alignof(Prefetcher), sizeof(Prefetcher));

    *prefetcher = (Prefetcher){.commons = {.worker = worker,
                                           .preloader = preloader_new(worker->cache_worker, advance_soon, prefetcher),
                                           .marks = marks_new(worker->service->settings->memory / MARKS_DIVISOR),
                                           .changed = on_changed},
                               .needs_wake = true,
                               .description = json_array()};
    STAILQ_INIT(&prefetcher->evictions);
    cache_guard_evictions(worker->service->cache, hold_eviction, prefetcher);
    return prefetcher;
}

void prefetcher_free(Prefetcher *prefetcher)
{
    if (!prefetcher)
        return;
    assert(prefetcher->count == 0 && STAILQ_EMPTY(&prefetcher->evictions));
    take_notes(prefetcher, clock_now());
    timer_stop(loop_of(prefetcher), &prefetcher->timer);
    preloader_free(prefetcher->commons.preloader);
    marks_free(prefetcher->commons.marks);
    region_clear(&prefetcher->commons.region);
    json_decref(prefetcher->description);
    free(prefetcher);
}

json_t *prefetcher_describe(Prefetcher *prefetcher)
{
    LOCK_SCOPE(&prefetcher->lock);

    return json_deep_copy(prefetcher->description);
}

static void drain(Task *task)
{
    Prefetcher *prefetcher = CONTAINER_OF(task, Prefetcher, drain);

    prefetcher->is_draining = true;
    for (size_t i = 0; i < prefetcher->count; i++)
        dataset_close(prefetcher->datasets[i]);
    advance_soon(prefetcher);
}

void prefetcher_drain(Prefetcher *prefetcher)
{
    loop_post(loop_of(prefetcher), &prefetcher->drain, drain);
}

bool prefetcher_is_idle(const Prefetcher *prefetcher)
{
    return prefetcher->is_drained;
}
