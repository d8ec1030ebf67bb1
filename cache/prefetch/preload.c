#include "cache/prefetch/preload.h"

#include "base/checksum.h"
#include "base/metrics.h"
#include "cache/disk/disk_write.h"
#include "cache/disk/disks.h"
#include "cache/disk/locations.h"
#include "cache/fetch/fill.h"
#include "cache/prefetch/ahead.h"

#define WINDOW_MAX GIB
#define RUNS_PER_WINDOW 64
#define LOOKUPS_MAX 256
#define LOOKUPS_PER_SHARED_BLOCK 7
#define PRELOADS_MAX 2048
#define FAILURES_MAX 3
#define REWRITE_PAUSE (250 * MILLISECOND)
#define DISK_WAIT_MAX (30 * SECOND) /* For which no block at all is stored. */
#define BLOCKS_PER_POLL 1024
#define STRIPE_BLOCKS (STRIPE_BYTES / BLOCK_BYTES)
#define STRIPES_MAX (8192 * GIB / STRIPE_BYTES) /* More than any object in GCS has. */

/* Writes end on any worker and tell nobody, so they are polled. */
#define POLL_INTERVAL (4 * MILLISECOND)

struct Preloader {
    CacheWorker *worker;
    void (*may_have_room)(void *context);
    void *context;
    TAILQ_HEAD(, Preload) preloads;
    size_t count, lookups;
    uint64_t charged;
    uint64_t usual_size;
    bool is_backlogged; /* An object has blocks that the window has not reached. */
    uint64_t salt;
    nsec_t polled_at;
    nsec_t waited; /* Since a block was last stored, or work began. Pauses of the process are left out. */
    Timer poll;
};

Preloader *preloader_new(CacheWorker *worker, void (*may_have_room)(void *context), void *context)
{
    Preloader *preloader = xnew(Preloader);

    *preloader = (Preloader){worker, may_have_room, context, .usual_size = FIRST_RUN_BYTES, .salt = random_u64()};
    TAILQ_INIT(&preloader->preloads);
    return preloader;
}

void preloader_free(Preloader *preloader)
{
    assert(preloader->count == 0);
    timer_stop(preloader->worker->loop, &preloader->poll);
    free(preloader);
}

/* The most bytes that may be fetched and not yet written. It is part of read-ahead's share, so that readers always have
 * the rest of that, and the reserve. */
static uint64_t window_of(const Preloader *preloader)
{
    uint64_t share = pool_share_limit(preloader->worker->cache->pool, SHARE_READ_AHEAD) * BLOCK_BYTES;
    uint64_t window = MIN(share / 4 * 3, WINDOW_MAX);

    return MAX(window, BLOCK_BYTES);
}

/* How many look-ups may be under way. Each holds a connection of some 40 KiB outside the pool, which a small budget
 * cannot afford by the hundred. */
static size_t lookups_max(const Preloader *preloader)
{
    size_t affordable = pool_share_limit(preloader->worker->cache->pool, SHARE_READ_AHEAD) * LOOKUPS_PER_SHARED_BLOCK;

    return CLAMP(affordable, 4, LOOKUPS_MAX);
}

uint64_t preloader_capacity(const Preloader *preloader)
{
    const Cache *cache = preloader->worker->cache;

    return cache->index ? disks_writable_capacity(cache->disks) : 0;
}

/* Whether the next object's first bytes would find pages. The window alone leaves too few of a small share, and a
 * look-up throws away what it has no pages for. While other look-ups are under way this cannot be told, since they are
 * charged for whole objects. */
static bool has_pages_for_lookup(const Preloader *preloader)
{
    uint64_t share = pool_share_limit(preloader->worker->cache->pool, SHARE_READ_AHEAD) * BLOCK_BYTES;

    return preloader->lookups > 0 || preloader->charged == 0 ||
           preloader->charged + MIN(preloader->usual_size, FIRST_RUN_BYTES) <= share;
}

bool preloader_has_room(const Preloader *preloader)
{
    return !preloader->is_backlogged && preloader->charged < window_of(preloader) && preloader->count < PRELOADS_MAX &&
           preloader->lookups < lookups_max(preloader) && has_pages_for_lookup(preloader);
}

static size_t stripe_count(uint64_t size)
{
    return MIN(stripe_at(size) + (size % STRIPE_BYTES > 0), STRIPES_MAX);
}

/* Returns the share's bytes, and lists its stripes unless the array is NULL. */
static uint64_t measure_share(const Cache *cache, const char *key, uint64_t size, uint64_t *stripes)
{
    uint64_t share = 0;

    for (size_t stripe = 0; stripe < stripe_count(size); stripe++)
        if (cache_owns(cache, key, stripe * STRIPE_BYTES)) {
            if (stripes)
                *stripes++ = stripe;
            share += MIN(size - stripe * STRIPE_BYTES, STRIPE_BYTES);
        }
    return share;
}

uint64_t preloader_share(const Preloader *preloader, const char *key, uint64_t size)
{
    const Cache *cache = preloader->worker->cache;

    return cache->peers ? measure_share(cache, key, size, NULL) : size;
}

/* Fixes the share for an object of that size, so that a change of members does not shift the counts of blocks. */
static void plan_share(Preload *preload, uint64_t size)
{
    const Cache *cache = preload->owner->worker->cache;

    preload->share = size;
    if (!cache->peers || preload->takes_all_stripes)
        return;
    preload->stripes = xrealloc(preload->stripes, (stripe_count(size) + 1) * sizeof(uint64_t));
    preload->share = measure_share(cache, preload->key, size, preload->stripes);
}

/* The object's index of the share's nth block. */
static uint64_t block_at(const Preload *preload, uint64_t n)
{
    return preload->stripes ? preload->stripes[n / STRIPE_BLOCKS] * STRIPE_BLOCKS + n % STRIPE_BLOCKS : n;
}

/* How many blocks one request may bring, from the share's nth on. Each stripe has its own owner. */
static uint64_t blocks_in_reach(const Preload *preload, uint64_t n)
{
    return preload->owner->worker->cache->peers ? STRIPE_BLOCKS - n % STRIPE_BLOCKS : UINT64_MAX / BLOCK_BYTES;
}

static bool is_own(const Preload *preload, uint64_t index)
{
    return cache_owns(preload->owner->worker->cache, preload->key, index * BLOCK_BYTES);
}

static void charge(Preload *preload, uint64_t bytes)
{
    preload->owner->charged += bytes - preload->charge;
    preload->charge = bytes;
}

/* Charges the window for the blocks that are asked for and not yet stored. A fill holds a page for every block from the
 * start; a look-up takes memory only once its bytes arrive. */
static void charge_blocks(Preload *preload)
{
    uint64_t each = preload->holds_pages ? BLOCK_BYTES : MIN(preload->size, BLOCK_BYTES);

    charge(preload, (preload->asked - preload->stored) * each);
}

static void finish(Preload *preload, ReadError error)
{
    Preloader *preloader = preload->owner;

    charge(preload, 0);
    version_unref(preload->version);
    free(TAKE_PTR(preload->stripes));
    TAILQ_REMOVE(&preloader->preloads, preload, link);
    preloader->count--;
    preload->done(preload, error);
    preloader->worker->operations--;
}

/* Counts a fetched block. If it was ordered, tells the evictor of it under a hash that it has never seen: it makes room
 * only for what looks like a new dataset. A guess must not displace what is in use. */
static void count_fetched(Preload *preload, uint64_t n)
{
    Preloader *preloader = preload->owner;
    uint64_t index = block_at(preload, n);
    uint32_t size = content_block_size(preload->version->content, index);

    if (preload->priority == PRIORITY_BACKGROUND && is_own(preload, index)) {
        store_note_visit(preloader->worker->cache->store, hash64(&index, sizeof(index), ++preloader->salt), size,
                         SEGMENT_NONE);
        metric_add(warm_fetched_bytes_total, size);
    }
    preload->totals->fetched_bytes += size;
    preload->fetched_to = n + 1;
}

static void adopt(Preload *preload, Version *version)
{
    Preloader *preloader = preload->owner;

    if (!preload->is_sized) {
        preload->size = version->info.size;
        plan_share(preload, preload->size);
        preload->bytes_max = preload->sized(preload);
        preloader->usual_size = (3 * preloader->usual_size + MIN(preload->share, WINDOW_MAX)) / 4;
    } else if (memcmp(&version->content->id, &preload->content, sizeof(ContentId)) != 0) {
        preload->totals->stored_bytes -= MIN(preload->stored * BLOCK_BYTES, preload->share);
        preload->size = version->info.size;
        plan_share(preload, preload->size);
        preload->stored = 0;
    }
    preload->is_sized = true;
    preload->generation = version->info.generation;
    preload->content = version->content->id;
    preload->version = version_ref(version);
    preload->wanted = DIV_ROUND_UP(MIN(preload->bytes_max, preload->share), BLOCK_BYTES);
    preload->asked = preload->stored;
}

static bool is_on_disk(const Preload *preload, Content *content, uint64_t n)
{
    Location location;

    return location_find(preload->owner->worker->cache, content, block_at(preload, n), &location);
}

static void count_first_run(Preload *preload)
{
    Content *content = preload->version->content;

    while (preload->asked < MIN(preload->wanted, preload->stored + FIRST_RUN_BYTES / BLOCK_BYTES) &&
           block_is_cached(preload->owner->worker->cache, content, block_at(preload, preload->asked)) &&
           !is_on_disk(preload, content, preload->asked))
        count_fetched(preload, preload->asked++);
}

static void step_resolve(Task *task)
{
    Preload *preload = CONTAINER_OF(task, Preload, wake);

    int r = resolve_step(&preload->resolve, task);
    if (r == 0)
        return;

    preload->owner->lookups--;
    if (r > 0)
        adopt(preload, preload->resolve.version);
    if (r > 0 && preload->resolve.has_asked)
        count_first_run(preload);
    resolve_end(&preload->resolve);
    if (r < 0)
        finish(preload, r);
}

static void begin_resolve(Preload *preload, nsec_t ttl)
{
    Preloader *preloader = preload->owner;
    Query query = {.want = WANT_BYTES,
                   .key = preload->key,
                   .freshness.ttl = ttl,
                   .priority = preload->priority,
                   .likely_size = preload->generation ? MAX(preload->size, 1) : preloader->usual_size,
                   .length = blocks_in_reach(preload, preload->stored) * BLOCK_BYTES};

    /* With no block of its own to ask for, it asks for so long a suffix that the look-up brings only the size. */
    if (preload->stripes && preload->stored * BLOCK_BYTES >= preload->share) {
        query.is_suffix = true;
        query.length = INT64_MAX;
    } else
        query.offset = block_at(preload, preload->stored) * BLOCK_BYTES;
    preload->version = version_unref(preload->version);
    preloader->lookups++;
    charge(preload, MIN(preload->generation ? preload->share : preloader->usual_size, window_of(preloader)));
    resolve_begin(&preload->resolve, preloader->worker, &query);
    loop_post(preloader->worker->loop, &preload->wake, step_resolve);
}

/* Starts fetches while the window has room. */
static void start_fetches(Preload *preload)
{
    Preloader *preloader = preload->owner;
    uint64_t window = window_of(preloader);
    uint64_t run_length = fill_run_length(preloader->worker, window / BLOCK_BYTES, RUNS_PER_WINDOW);
    int r = 0;

    charge_blocks(preload);
    while (preload->asked < preload->wanted && r != ERROR_NO_MEMORY) {
        uint64_t count =
            MIN(MIN(run_length, preload->wanted - preload->asked), blocks_in_reach(preload, preload->asked));
        Run run;
        bool is_due = preload == TAILQ_FIRST(&preloader->preloads) && preload->asked == preload->stored;

        if (preloader->charged + count * BLOCK_BYTES > window && !is_due)
            break;
        run_begin_at(&run, preload->version, block_at(preload, preload->asked), false);
        for (r = 0; r == 0 && run.count < count;)
            r = run_extend(&run, preloader->worker->cache);
        for (size_t i = 0; i < run.count; i++)
            count_fetched(preload, preload->asked++);
        preload->asked += r == -EEXIST;
        preload->holds_pages |= run.count > 0;
        if (run.count > 0)
            fill_start(preloader->worker, &run, preload->priority);
        else
            run_end(&run, preloader->worker, 0);
        charge_blocks(preload);
    }
    preloader->is_backlogged |= preload->asked < preload->wanted;
}

/* Counts a block as stored. One that was on disk already also counts as used, so that the rest of the warm does not
 * evict it. */
static void count_stored(Preload *preload, SegmentId segment)
{
    Content *content = preload->version->content;
    uint64_t index = block_at(preload, preload->stored);
    uint32_t size = content_block_size(content, index);

    if (preload->stored++ >= preload->fetched_to && is_own(preload, index))
        store_note_visit(preload->owner->worker->cache->store, hash64(&index, sizeof(index), content->lasting_hash),
                         size, segment);
    preload->totals->stored_bytes += size;
    preload->asked = MAX(preload->asked, preload->stored);
    preload->failures = 0;
    preload->rewritten_at = 0;
    preload->owner->waited = 0;
}

/* Offers a skipped block to the disks again. A busy disk refuses writes just as a broken one does, so only a long time
 * without any stored block is a failure. */
static int write_again(Preload *preload, Block *block)
{
    nsec_t now = clock_now();

    if (preload->rewritten_at + REWRITE_PAUSE > now)
        return 0;
    if (preload->rewritten_at != 0 && preload->owner->waited > DISK_WAIT_MAX)
        return ERROR_DISK;
    preload->rewritten_at = now;
    disk_write_block(preload->owner->worker->disk_writer, preload->version, block);
    return 0;
}

/* Copies are evicted first and cannot be pinned, so a warm writes anew those that this node has come to own. */
static bool must_leave_copies(const Preload *preload, uint64_t index, SegmentId segment)
{
    return preload->priority == PRIORITY_BACKGROUND &&
           store_holds_copies(preload->owner->worker->cache->store, segment) && is_own(preload, index);
}

static int leave_copies(Preload *preload, uint64_t index, Block *block, SegmentId segment)
{
    if (!block || block->state != BLOCK_READY) {
        read_ahead_load(preload->owner->worker, preload->version, index);
        return 0;
    }
    atomic_compare_exchange_strong(&block->segment, &segment, SEGMENT_NONE);
    return write_again(preload, block);
}

/* Moves past the next block if it is on disk. Returns 1 if so, 0 if it is on its way or not asked for, or an error. */
static int check_next_block(Preload *preload)
{
    CacheWorker *worker = preload->owner->worker;
    BlockKey key = version_block_key(preload->version, block_at(preload, preload->stored));
    _cleanup_(block_unrefp) Block *block = block_find(worker->cache->pool, &key);
    Location location;

    if (preload->version->content->is_condemned)
        return ERROR_CORRUPT;
    if (block && (block->state == BLOCK_FILLING || block->segment == SEGMENT_PENDING))
        return 0;
    if (location_find(worker->cache, preload->version->content, key.index, &location)) {
        if (must_leave_copies(preload, key.index, location.segment))
            return leave_copies(preload, key.index, block, location.segment);

        /* Mark the block as read, so that a client's first read of it is a hit, and its RAM is the first to be
         * reused. */
        if (block && preload->stored < preload->fetched_to)
            block_note_read(block);
        count_stored(preload, location.segment);
        return 1;
    }
    if (!block || block->state != BLOCK_READY)
        return preload->stored < preload->asked ? ERROR_UNAVAILABLE : 0;
    if (is_own(preload, key.index))
        return write_again(preload, block);
    count_stored(preload, SEGMENT_NONE);
    return 1;
}

/* Ends a preload whose blocks are all stored. It starts again if the name has moved on to other bytes, since no reader
 * would find these. */
static void conclude(Preload *preload)
{
    if (names_has(preload->owner->worker->cache->names, preload->version))
        finish(preload, 0);
    else if (++preload->restarts < FAILURES_MAX)
        begin_resolve(preload, preload->ttl);
    else
        finish(preload, ERROR_VERSION_GONE);
}

static void advance(Preload *preload)
{
    Preloader *preloader = preload->owner;
    int r = 1;

    if (preload->is_cancelled || preloader->worker->cache->is_draining) {
        fill_cancel(preload->version->content, preload->priority);
        finish(preload, ERROR_CANCELLED);
        return;
    }
    for (size_t i = 0; i < BLOCKS_PER_POLL && r > 0 && preload->stored < preload->wanted; i++)
        r = check_next_block(preload);

    if (r == ERROR_UNAVAILABLE && ++preload->failures < FAILURES_MAX)
        begin_resolve(preload, preload->ttl);
    else if (r < 0)
        finish(preload, r);
    else if (preload->stored == preload->wanted)
        conclude(preload);
    else if (r == 0 && !preloader->is_backlogged)
        start_fetches(preload);
    else
        charge_blocks(preload);
}

static void on_poll(Timer *timer)
{
    Preloader *preloader = CONTAINER_OF(timer, Preloader, poll);
    nsec_t now = clock_now();

    preloader->waited += MIN(now - preloader->polled_at, SECOND);
    preloader->polled_at = now;
    preloader->is_backlogged = false;
    for (Preload *preload = TAILQ_FIRST(&preloader->preloads), *next; preload; preload = next) {
        next = TAILQ_NEXT(preload, link);
        if (preload->version)
            advance(preload);
    }
    if (preloader->count > 0)
        timer_start(preloader->worker->loop, timer, POLL_INTERVAL, on_poll);
    preloader->may_have_room(preloader->context);
}

void preload_start(Preloader *preloader, Preload *preload)
{
    CacheWorker *worker = preloader->worker;
    CachedName cached = names_find(worker->cache->names, preload->key, 0, trust_now(worker->cache->trust));
    _cleanup_(version_unrefp) Version *known = cached.version;
    bool is_as_listed = known && known->info.generation == preload->generation && known->info.size == preload->size;

    assert(!preload->owner && !priority_is_awaited(preload->priority));
    if (preloader->count == 0) {
        preloader->polled_at = clock_now();
        preloader->waited = 0;
    }
    preload->owner = preloader;
    TAILQ_INSERT_TAIL(&preloader->preloads, preload, link);
    preloader->count++;
    worker->operations++;
    if (!timer_is_running(&preloader->poll))
        timer_start(worker->loop, &preloader->poll, 0, on_poll);

    /* Until an object's size is known, only its first stripe is sure to exist. */
    plan_share(preload, MAX(preload->size, 1));

    /* Skip the look-up if the listed generation is on disk, so that a repeat costs no request. Readers still check the
     * name. */
    if (is_as_listed && !known->info.may_grow &&
        (preload->size == 0 || preload->share == 0 || is_on_disk(preload, known->content, 0)))
        adopt(preload, known);
    else
        begin_resolve(preload, known && preload->generation != 0 && !is_as_listed ? 0 : preload->ttl);
}
