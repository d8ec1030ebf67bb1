#include "cache/pins.h"

#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"
#include "cache/index/walk.h"
#include "cache/parts.h"

#define LONGEST_INDEX_WAIT (5 * SECOND)

/* Versions that have been replaced or deleted keep their segments pinned until the next scan. */
#define RESCAN_INTERVAL_WHEN_FULL MINUTE

enum {
    SCAN_PIN,
    SCAN_MEASURE,
    SCAN_EVICT
};

/* In order, and without those that a prefix among them covers. */
typedef struct PinSet {
    Selection *items;
    size_t count;
} PinSet;

struct Pins {
    Cache *cache;
    pthread_t thread;
    _Atomic bool is_stopping;
    _Atomic bool is_full;

    pthread_rwlock_t set_lock;
    PinSet set;
    _Atomic bool has_any;
    _Atomic uint64_t edition;

    Lock lock;
    pthread_cond_t changed;
    TaskList scans;
    bool wants_rescan;
    Buffer uploads; /* Keys, each with its NUL. */

    /* The thread's own. */
    nsec_t scanned_at;
};

static bool selects(const Selection *selection, const char *key)
{
    return selection->is_prefix ? startswith(key, selection->key) != NULL : streq(key, selection->key);
}

static int compare_selections(const void *a, const void *b)
{
    const Selection *left = a, *right = b;
    int order = strcmp(left->key, right->key);

    return order != 0 ? order : right->is_prefix - left->is_prefix;
}

static PinSet pin_set_new(const Selection *selections, size_t count)
{
    PinSet set = {.items = xcalloc(count, sizeof(Selection))};

    if (count > 0)
        qsort(memcpy(set.items, selections, count * sizeof(Selection)), count, sizeof(Selection), compare_selections);
    for (size_t i = 0; i < count; i++)
        if (set.count == 0 || !selects(&set.items[set.count - 1], set.items[i].key))
            set.items[set.count++] = (Selection){xstrdup(set.items[i].key), set.items[i].is_prefix};
    return set;
}

static void pin_set_free(PinSet set)
{
    for (size_t i = 0; i < set.count; i++)
        free((char *)set.items[i].key);
    free(set.items);
}

bool pins_match(Pins *pins, const char *key)
{
    if (!pins->has_any)
        return false;

    /* Only the last pin that does not sort after the key can select it. */
    pthread_rwlock_rdlock(&pins->set_lock);
    size_t low = 0, high = pins->set.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(pins->set.items[middle].key, key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool matches = low > 0 && selects(&pins->set.items[low - 1], key);
    pthread_rwlock_unlock(&pins->set_lock);
    return matches;
}

void pins_hold(Pins *pins, SegmentId segment)
{
    if (store_pin(pins->cache->store, segment))
        return;
    pins->is_full = true;
    log_every(10 * MINUTE, LOG_WARNING, "pinned data has filled pin-share: the rest of it can be evicted");
}

static bool is_cut_short(const Pins *pins)
{
    return pins->is_stopping || pins->cache->is_draining;
}

static void await_commit(Pins *pins)
{
    Index *index = pins->cache->index;
    uint64_t mark = index_mark(index);

    for (nsec_t limit = clock_now() + LONGEST_INDEX_WAIT; !index_has_committed(index, mark); usleep(1000))
        if (is_cut_short(pins) || clock_now() > limit)
            return;
}

typedef struct Visit {
    Pins *pins;
    CacheScan *scan;
} Visit;

static void visit_block(SegmentId segment, uint32_t size, void *context)
{
    const Visit *visit = context;
    const Store *store = visit->pins->cache->store;

    if (!store_is_live(store, segment))
        return;
    if (visit->scan->kind == SCAN_PIN)
        pins_hold(visit->pins, segment);
    visit->scan->bytes += size;
    visit->scan->pinned_bytes += store_is_pinned(store, segment) ? size : 0;
}

static void forget(Pins *pins, Slice key)
{
    Cache *cache = pins->cache;
    Slice name = record_name_in_key(key);

    /* Deletes that outrun the index would cost all of it. */
    while (index_is_behind(cache->index) && !is_cut_short(pins))
        usleep(1000);
    index_delete(cache->index, key);
    if (name.data) {
        _cleanup_free_ char *text = xstrndup(name.data, name.size);
        names_forget(cache->names, text, false);
    }
}

static bool visit_name(Slice key, const NameRecord *record, void *context)
{
    const Visit *visit = context;
    CacheScan *scan = visit->scan;
    uint64_t before = scan->bytes;

    walk_blocks(visit->pins->cache->index, record, visit_block, context);
    bool is_whole = scan->bytes - before == record->info.size;
    scan->whole_objects += is_whole;
    scan->objects += is_whole || scan->bytes > before;
    if (scan->kind == SCAN_EVICT)
        forget(visit->pins, key);
    return !is_cut_short(visit->pins);
}

static void visit_selection(Pins *pins, const Selection *selection, CacheScan *scan)
{
    walk_names(pins->cache->index, selection->key, selection->is_prefix, visit_name, &(Visit){pins, scan});
}

/* Has no key past the end. */
static Selection copy_pin(Pins *pins, size_t position)
{
    Selection copy = {0};

    pthread_rwlock_rdlock(&pins->set_lock);
    if (position < pins->set.count)
        copy = (Selection){xstrdup(pins->set.items[position].key), pins->set.items[position].is_prefix};
    pthread_rwlock_unlock(&pins->set_lock);
    return copy;
}

/* Pins what the set selects, and then releases the rest. Returns whether that made room for something refused. */
static bool pin_once(Pins *pins, CacheScan *scan)
{
    uint64_t edition = pins->edition;

    scan->objects = scan->whole_objects = scan->bytes = scan->pinned_bytes = 0;
    pins->is_full = false;
    store_begin_pinning(pins->cache->store);
    await_commit(pins);
    for (size_t position = 0; !is_cut_short(pins); position++) {
        Selection pin = copy_pin(pins, position);
        if (!pin.key)
            break;
        visit_selection(pins, &pin, scan);
        free((char *)pin.key);
    }
    pins->scanned_at = clock_now();

    /* A scan of half one set and half another proves nothing. */
    if (is_cut_short(pins))
        return false;
    if (edition != pins->edition)
        return true;
    return store_end_pinning(pins->cache->store) > 0 && pins->is_full;
}

static void run_scan(Pins *pins, CacheScan *scan)
{
    Cache *cache = pins->cache;

    if (cache->index && scan->kind == SCAN_PIN) {
        while (pin_once(pins, scan))
            ;
    } else if (cache->index) {
        await_commit(pins);
        visit_selection(pins, &scan->selection, scan);
    }
    if (scan->kind == SCAN_EVICT)
        names_forget(cache->names, scan->selection.key, scan->selection.is_prefix);
}

static void report(Task *task)
{
    CacheScan *scan = CONTAINER_OF(task, CacheScan, task);
    Lane *lane = scan->lane;

    scan->done(scan);
    lane->operations--;
}

static void pin_uploads(Pins *pins, const Buffer *keys)
{
    await_commit(pins);
    for (const char *key = keys->data; key < keys->data + keys->size; key += strlen(key) + 1)
        if (pins_match(pins, key))
            visit_selection(pins, &(Selection){key, false}, &(CacheScan){.kind = SCAN_PIN});
}

/* In the order in which it is done, so that what a scan counts is up to date. */
typedef struct Work {
    bool wants_rescan;
    Buffer uploads;
    CacheScan *scan;
} Work;

/* Returns false when it is time to stop. */
static bool await_work(Pins *pins, Work *ret)
{
    LOCK_SCOPE(&pins->lock);

    while (STAILQ_EMPTY(&pins->scans) && !pins->wants_rescan && pins->uploads.size == 0 && !pins->is_stopping) {
        condition_wait_for(&pins->changed, &pins->lock, RESCAN_INTERVAL_WHEN_FULL);
        pins->wants_rescan |= pins->is_full && clock_now() - pins->scanned_at >= RESCAN_INTERVAL_WHEN_FULL;
    }

    if (pins->is_stopping)
        return false;

    Task *task = task_list_pop(&pins->scans);
    *ret = (Work){pins->wants_rescan, pins->uploads, task ? CONTAINER_OF(task, CacheScan, task) : NULL};
    pins->wants_rescan = false;
    pins->uploads = (Buffer){0};
    return true;
}

static void *run(void *context)
{
    Pins *pins = context;

    for (Work work; await_work(pins, &work);) {
        if (work.wants_rescan)
            run_scan(pins, &(CacheScan){.kind = SCAN_PIN});
        if (work.uploads.size > 0 && pins->cache->index)
            pin_uploads(pins, &work.uploads);
        buffer_clear(&work.uploads);
        if (work.scan) {
            run_scan(pins, work.scan);
            loop_post(work.scan->lane->loop, &work.scan->task, report);
        }
    }
    return NULL;
}

Pins *pins_new(Cache *cache)
{
    Pins *pins = xnew(Pins);

    pins->cache = cache;
    pthread_rwlock_init(&pins->set_lock, NULL);
    STAILQ_INIT(&pins->scans);
    pins->thread = thread_start("pins", run, pins);
    return pins;
}

void pins_free(Pins *pins)
{
    {
        LOCK_SCOPE(&pins->lock);
        pins->is_stopping = true;
        pthread_cond_signal(&pins->changed);
    }
    pthread_join(pins->thread, NULL);
    pthread_rwlock_destroy(&pins->set_lock);
    pin_set_free(pins->set);
    buffer_clear(&pins->uploads);
    free(pins);
}

void pins_renew(Pins *pins)
{
    LOCK_SCOPE(&pins->lock);

    pins->wants_rescan = true;
    pthread_cond_signal(&pins->changed);
}

void pins_note_upload(Pins *pins, const char *key)
{
    if (!pins_match(pins, key))
        return;

    LOCK_SCOPE(&pins->lock);
    buffer_append(&pins->uploads, key, strlen(key) + 1);
    pthread_cond_signal(&pins->changed);
}

static void submit(Lane *lane, CacheScan *scan, int kind)
{
    Pins *pins = lane->cache->pins;
    LOCK_SCOPE(&pins->lock);

    *scan = (CacheScan){.selection = scan->selection, .done = scan->done, .kind = kind, .lane = lane};
    lane->operations++;
    STAILQ_INSERT_TAIL(&pins->scans, &scan->task, link);
    pthread_cond_signal(&pins->changed);
}

void cache_set_pins(Lane *lane, const Selection *selections, size_t count, CacheScan *scan)
{
    Pins *pins = lane->cache->pins;
    PinSet set = pin_set_new(selections, count);

    pthread_rwlock_wrlock(&pins->set_lock);
    PinSet earlier = pins->set;
    pins->set = set;
    pins->has_any = set.count > 0;
    pins->edition++;
    pthread_rwlock_unlock(&pins->set_lock);

    pin_set_free(earlier);
    if (scan)
        submit(lane, scan, SCAN_PIN);
    else
        pins_renew(pins);
}

uint64_t cache_pin_capacity(const Cache *cache)
{
    return store_pin_capacity(cache->store);
}

bool cache_is_pinned(const Cache *cache, const char *key)
{
    return pins_match(cache->pins, key);
}

void cache_measure(Lane *lane, CacheScan *scan)
{
    submit(lane, scan, SCAN_MEASURE);
}

void cache_evict(Lane *lane, CacheScan *scan)
{
    submit(lane, scan, SCAN_EVICT);
}
