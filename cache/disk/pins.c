#include "cache/disk/pins.h"

#include "base/log.h"
#include "cache/parts.h"

/* While the share is full, the pins are scanned this often, to release the versions that were replaced or deleted. */
#define RESCAN_INTERVAL MINUTE

/* The pins, sorted, and without those that a prefix among them covers. */
typedef struct PinSet {
    Selection *items;
    size_t count;
} PinSet;

struct Pins {
    Cache *cache;
    _Atomic bool is_full;
    _Atomic bool wants_rescan;
    nsec_t scanned_at; /* The scanner's own. */

    pthread_rwlock_t set_lock;
    PinSet set;
    _Atomic bool has_any;
    _Atomic uint64_t set_version;

    Lock uploads_lock;
    Buffer uploads; /* Keys, each with its NUL. */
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

static void hold(Cache *cache, SegmentId segment)
{
    pins_hold(cache->pins, segment);
}

/* Copies the pin at that position. Past the end of the set, the copy has no key. */
static Selection copy_pin(Pins *pins, size_t position)
{
    Selection copy = {0};

    pthread_rwlock_rdlock(&pins->set_lock);
    if (position < pins->set.count)
        copy = (Selection){xstrdup(pins->set.items[position].key), pins->set.items[position].is_prefix};
    pthread_rwlock_unlock(&pins->set_lock);
    return copy;
}

/* Pins what the set selects, and then releases every other segment. Returns whether another pass is needed: the set
 * has changed meanwhile, or the release has made room for something that was refused. */
static bool pin_once(Scanner *scanner, Pins *pins, CacheScan *scan)
{
    uint64_t set_version = pins->set_version;

    scan->objects = scan->whole_objects = scan->bytes = scan->pinned_bytes = scan->owned_bytes = 0;
    pins->is_full = false;
    store_begin_pinning(pins->cache->store);
    scanner_await_commits(scanner);
    for (size_t position = 0; !scanner_is_cut_short(scanner); position++) {
        Selection pin = copy_pin(pins, position);
        if (!pin.key)
            break;
        scanner_walk(scanner, &pin, (ScanActions){.on_block = hold}, scan);
        free((char *)pin.key);
    }
    pins->scanned_at = clock_now();

    /* Release nothing unless one whole set was walked: the pass may have missed segments that are still wanted. */
    if (scanner_is_cut_short(scanner))
        return false;
    if (set_version != pins->set_version)
        return true;
    return store_end_pinning(pins->cache->store) > 0 && pins->is_full;
}

static void pin_all(Scanner *scanner, Pins *pins, CacheScan *scan)
{
    while (pins->cache->index && pin_once(scanner, pins, scan))
        ;
}

static void run_pin_scan(Scanner *scanner, CacheScan *scan)
{
    pin_all(scanner, scan->worker->cache->pins, scan);
}

static void pin_uploads(Scanner *scanner, Pins *pins)
{
    _cleanup_(buffer_clear) Buffer keys = {0};
    {
        LOCK_SCOPE(&pins->uploads_lock);
        keys = pins->uploads;
        pins->uploads = (Buffer){0};
    }
    if (keys.size == 0)
        return;

    scanner_await_commits(scanner);
    for (const char *key = keys.data; key < keys.data + keys.size; key += strlen(key) + 1)
        if (pins_match(pins, key))
            scanner_walk(scanner, &(Selection){key, false}, (ScanActions){.on_block = hold}, &(CacheScan){0});
}

void pins_upkeep(Scanner *scanner, Cache *cache)
{
    Pins *pins = cache->pins;
    bool is_due = pins->is_full && clock_now() - pins->scanned_at >= RESCAN_INTERVAL;

    if (atomic_exchange(&pins->wants_rescan, false) || is_due)
        pin_all(scanner, pins, &(CacheScan){0});
    pin_uploads(scanner, pins);
}

Pins *pins_new(Cache *cache)
{
    Pins *pins = xnew(Pins);

    pins->cache = cache;
    pthread_rwlock_init(&pins->set_lock, NULL);
    return pins;
}

void pins_free(Pins *pins)
{
    pthread_rwlock_destroy(&pins->set_lock);
    pin_set_free(pins->set);
    buffer_clear(&pins->uploads);
    free(pins);
}

void pins_renew(Pins *pins)
{
    pins->wants_rescan = true;
    scanner_wake(pins->cache->scanner);
}

void pins_note_upload(Pins *pins, const char *key)
{
    if (!pins_match(pins, key))
        return;
    {
        LOCK_SCOPE(&pins->uploads_lock);
        buffer_append(&pins->uploads, key, strlen(key) + 1);
    }
    scanner_wake(pins->cache->scanner);
}

void cache_set_pins(CacheWorker *worker, const Selection *selections, size_t count, CacheScan *scan)
{
    Pins *pins = worker->cache->pins;
    PinSet set = pin_set_new(selections, count);

    pthread_rwlock_wrlock(&pins->set_lock);
    PinSet earlier = pins->set;
    pins->set = set;
    pins->has_any = set.count > 0;
    pins->set_version++;
    pthread_rwlock_unlock(&pins->set_lock);

    pin_set_free(earlier);
    if (scan)
        scanner_submit(worker, scan, run_pin_scan);
    else
        pins_renew(pins);
}

uint64_t cache_pinned_bytes(const Cache *cache)
{
    return store_pinned_bytes(cache->store);
}

uint64_t cache_pin_capacity(const Cache *cache)
{
    return store_pin_capacity(cache->store);
}

bool cache_is_pinned(const Cache *cache, const char *key)
{
    return pins_match(cache->pins, key);
}
