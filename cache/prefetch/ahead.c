#include "cache/prefetch/ahead.h"

#include "cache/disk/disk_read.h"
#include "cache/disk/index_read.h"
#include "cache/disk/locations.h"
#include "cache/fetch/fill.h"
#include "cache/fetch/lookup.h"
#include "cache/fetch/sparse.h"

#define WINDOW_MIN (4 * MIB)
#define FIRST_WINDOW_MIN (3 * MIB)
#define FIRST_WINDOW_MAX (48 * MIB)
#define WINDOW_MAX (512 * MIB)
#define SHORT_REQUEST_BYTES_MAX (16 * MIB) /* Fetched all at once, unless the last download was abandoned. */
#define WINDOW_DECAY (BLOCK_BYTES / 8)     /* For each block that came in time. */
#define RUNS_PER_WINDOW 32
#define RUNS_PER_STREAM 4
#define BLOCKS_LOADED_AHEAD 4

/* For an object that is going to be read whole. Runs are short, since its reader may come to wait for any block. */
#define NEARBY_BLOCKS 16
#define SWEEP_RUN_BLOCKS 4
#define SWEEP_BLOCKS_MAX 256 /* On their way at once. */

#define STREAM_SLOTS 64
#define STREAM_IDLE SECOND

struct Streams {
    _Atomic size_t active;       /* That have fetched lately, scans in many requests included. */
    _Atomic size_t cold_objects; /* Objects that are being streamed, however slowly. */
    _Atomic uint64_t first_window;
    _Atomic bool was_abandoned; /* The last download. */
    _Alignas(64) _Atomic nsec_t fetched_at[STREAM_SLOTS];
};

/* Blocks to look at. */
typedef struct Span {
    uint64_t reader; /* Where that is. */
    uint64_t from, to;
    uint64_t run_length;
    bool is_final; /* It will not grow, so a short run at its end is as good as it gets. */
    Priority priority;
    const PeerSpan *peer; /* Or NULL. */
} Span;

Streams *streams_new(void)
{
    return memset(xaligned_alloc(64, sizeof(Streams)), 0, sizeof(Streams));
}

/* The scans within an object that is fetched whole count as one, or they would share out its sweep's allowance. */
static size_t stream_slot(const Content *content, const Ahead *ahead)
{
    return (content->lasting_hash + (ahead->expects_all ? 0 : ahead->trail.cursor)) % STREAM_SLOTS;
}

static void note_fetching(Streams *streams, size_t slot)
{
    nsec_t now = clock_now();
    size_t active = 0;

    streams->fetched_at[slot] = now;
    for (size_t i = 0; i < STREAM_SLOTS; i++)
        active += streams->fetched_at[i] + STREAM_IDLE > now;
    streams->active = active;
}

static size_t count_streams(const Cache *cache)
{
    size_t active = cache->streams->active, objects = cache->streams->cold_objects;

    return MAX(MAX(active, objects + lookups_shortened(cache->lookups)), 1);
}

uint64_t ahead_allowance(const Cache *cache)
{
    return pool_share_limit(cache->pool, SHARE_READ_AHEAD) / count_streams(cache) * BLOCK_BYTES;
}

/* Returns whether anything was missing. */
static bool fetch_span(CacheWorker *worker, Version *version, const Span *span, uint64_t *frontier)
{
    uint64_t index = MAX(*frontier, span->from);
    bool is_cold = false;

    for (int r = 0; r != ERROR_NO_MEMORY && index + (span->is_final ? 1 : span->run_length) <= span->to;) {
        if (!index_has_block_at_hand(worker, version->content, index, NULL))
            break;
        if (block_is_cached(worker->cache, version->content, index)) {
            index++;
            continue;
        }

        Run run;
        is_cold = true;
        run_begin_at(&run, version, index, false);
        run.lead_bytes = (index - span->reader) * BLOCK_BYTES;
        if (span->peer) {
            run.lead_bytes += span->peer->lead_bytes;
            run.share = SHARE_PEERS;
            run.route = span->peer->route;
        }
        for (r = 0; r == 0 && run.count < span->run_length && index + run.count < span->to;)
            r = run_extend(&run, worker->cache);
        index += run.count + (r == -EEXIST);
        if (run.count > 0)
            fill_start(worker, &run, span->priority);
        else
            run_end(&run, worker, 0);
    }
    *frontier = index;
    return is_cold;
}

bool read_ahead_load(CacheWorker *worker, Version *version, uint64_t index)
{
    BlockPool *pool = worker->cache->pool;
    BlockKey key = version_block_key(version, index);
    _cleanup_(block_unrefp) Block *block = block_find(pool, &key);
    Location location;

    if (block || !location_find(worker->cache, version->content, index, &location))
        return true;
    if (!pool_share_take(pool, SHARE_READ_AHEAD, 1))
        return false;

    int r = block_acquire(pool, &key, content_block_size(version->content, index), SOURCE_DISK, &block);
    if (r > 0)
        disk_read_start(worker, version, block, &location, true, fill_block);
    else
        pool_share_give(pool, SHARE_READ_AHEAD, 1);
    return r >= 0;
}

/* Runs that would only wait their turn are better made later, when more is known. So the readers together have a few
 * times as many as can run, which leaves the scheduler enough to try more streams with. */
static Span span_within(CacheWorker *worker, uint64_t from, uint64_t offset, uint64_t window, uint64_t limit,
                        Priority priority)
{
    size_t share_of_runs =
        RUNS_PER_STREAM * worker->origin->advise(worker->origin).streams / count_streams(worker->cache);
    uint64_t runs = MAX(share_of_runs, 2),
             run_length = fill_run_length(worker, window / BLOCK_BYTES, MIN(runs, RUNS_PER_WINDOW));
    uint64_t reader = offset / BLOCK_BYTES, to = MIN(reader + MIN(window / BLOCK_BYTES, runs * run_length) + 1, limit);

    return (Span){reader, from, to, run_length, to == limit, .priority = priority};
}

static uint64_t first_window_for(const Streams *streams, const Ahead *ahead)
{
    uint64_t length = ahead->end - ahead->start, learnt = streams->first_window;

    if (streams->was_abandoned)
        return FIRST_WINDOW_MIN;
    return MAX(MAX(learnt, FIRST_WINDOW_MIN), length <= SHORT_REQUEST_BYTES_MAX ? length : 0);
}

/* Moves the reader's window on by what it has found in this block. Returns how much of that it may use. */
static uint64_t adapt_window(CacheWorker *worker, Ahead *ahead, uint64_t offset, const Block *block)
{
    uint64_t *window = &ahead->trail.window, first = first_window_for(worker->cache->streams, ahead);
    uint64_t earned = MAX(offset - ahead->start, ahead->trail.streak) + first;

    if (*window == 0)
        *window = MAX(first, WINDOW_MIN);
    else if (block->source == SOURCE_UPSTREAM && block->state == BLOCK_FILLING)
        *window = CLAMP(MIN(2 * *window, earned), WINDOW_MIN, WINDOW_MAX);
    else if (block->source == SOURCE_UPSTREAM && !block->was_read)
        *window = MAX(*window - WINDOW_DECAY, WINDOW_MIN);

    /* Under a limit on requests, a few long ones are worth the bytes that they may waste. */
    bool is_throttled = worker->origin->advise(worker->origin).requests_are_scarce;
    return MIN(MAX(MIN(*window, earned), is_throttled ? RUN_BLOCKS_MAX * BLOCK_BYTES : 0),
               ahead_allowance(worker->cache));
}

/* A wrong guess takes the disk from other readers, and among shuffled requests a few are neighbours by chance. */
static uint64_t blocks_to_guess_from_disk(const Trail *trail, uint64_t request_bytes)
{
    return MIN(MIN(trail->streak / (3 * request_bytes), 1 + trail->streak / (4 * MIB)), BLOCKS_LOADED_AHEAD);
}

bool ahead_is_sparse(const Ahead *ahead)
{
    return !ahead->expects_all && ahead->trail.streak == 0 && ahead->end - ahead->start <= SPARSE_REQUEST_BYTES_MAX;
}

/* Returns whether anything was missing. Blocks on disk cost no bytes from the origin, so no window holds them back. */
static bool cover(CacheWorker *worker, Version *version, const Span *span, uint64_t load_limit, Frontier *frontier)
{
    frontier->load = MAX(frontier->load, span->from);
    while (frontier->load < load_limit && index_has_block_at_hand(worker, version->content, frontier->load, NULL) &&
           read_ahead_load(worker, version, frontier->load))
        frontier->load++;
    return fetch_span(worker, version, span, &frontier->fetch);
}

/* Whether the sweep has to wait for the block so far behind it: to arrive, or to be either stored or read. */
static bool holds_sweep_up(CacheWorker *worker, Version *version, uint64_t swept_to, uint64_t distance, bool until_safe)
{
    BlockKey key = version_block_key(version, swept_to - distance);
    _cleanup_(block_unrefp) Block *block = swept_to < distance ? NULL : block_find(worker->cache->pool, &key);

    return block && (until_safe ? block->segment == SEGMENT_NONE && !block->was_read : block->state == BLOCK_FILLING);
}

/* Fetches what follows the reader first. Meanwhile a sweep goes through the object, a step with each request. */
static void fetch_all(CacheWorker *worker, Version *version, Trail *trail, uint64_t next)
{
    uint64_t count = content_block_count(version->content), allowance = ahead_allowance(worker->cache) / BLOCK_BYTES;
    uint64_t on_their_way = MIN(allowance * 3 / 4, SWEEP_BLOCKS_MAX), end = MIN(trail->swept_to + on_their_way, count);
    uint64_t *swept_to = &trail->swept_to, nearby_end = MIN(next + MIN(NEARBY_BLOCKS, allowance / 2), count);
    Span span = {
        .reader = next, .from = next, .to = nearby_end, .run_length = 1, .is_final = true, .priority = PRIORITY_AHEAD};

    if (next >= *swept_to && !worker->origin->advise(worker->origin).requests_are_scarce)
        fetch_span(worker, version, &span, &(uint64_t){0});

    span.run_length = fill_run_length(worker, SWEEP_BLOCKS_MAX, SWEEP_BLOCKS_MAX / SWEEP_RUN_BLOCKS);
    span.priority = PRIORITY_GUESS;
    while (*swept_to < end && !holds_sweep_up(worker, version, *swept_to, on_their_way, false) &&
           !holds_sweep_up(worker, version, *swept_to, allowance, true)) {
        span.reader = span.from = *swept_to;
        span.to = MIN(span.from + span.run_length, count);
        fetch_span(worker, version, &span, swept_to);
        if (*swept_to < span.to)
            break;
    }
    cursors_advance(version->content, trail);
}

void read_ahead(CacheWorker *worker, Version *version, Ahead *ahead, uint64_t offset, const Block *block)
{
    Cache *cache = worker->cache;
    Content *content = version->content;
    Trail *trail = &ahead->trail;
    uint64_t next = offset / BLOCK_BYTES + 1, after_request = DIV_ROUND_UP(ahead->end, BLOCK_BYTES);
    uint64_t block_count = content_block_count(content), window_before = trail->window;

    if (ahead->expects_all && !cache->is_draining)
        fetch_all(worker, version, trail, next);
    if (trail->streak == 0 && (next == after_request || ahead_is_sparse(ahead)))
        return;

    uint64_t window = adapt_window(worker, ahead, offset, block);
    Span asked = span_within(worker, next, offset, window, after_request, PRIORITY_AHEAD);
    bool is_cold = cover(worker, version, &asked, MIN(next + BLOCKS_LOADED_AHEAD, after_request), &ahead->frontier);
    if (!ahead->is_cold && next < after_request && (is_cold || block->state == BLOCK_FILLING) &&
        block->source != SOURCE_DISK) {
        ahead->is_cold = true;
        cache->streams->cold_objects += content->cold_readers++ == 0;
    }

    Span guessed = span_within(worker, after_request, offset, MIN(window, trail->streak), block_count, PRIORITY_GUESS);
    bool guesses = trail->may_guess && !ahead->forbids_guesses && guessed.from < guessed.to && !cache->is_draining;
    if (guesses)
        is_cold |= cover(worker, version, &guessed,
                         MIN(next + blocks_to_guess_from_disk(trail, ahead->end - ahead->start), block_count),
                         &trail->frontier);
    if (guesses || trail->window != window_before)
        cursors_advance(content, trail);
    if (is_cold)
        note_fetching(cache->streams, stream_slot(content, ahead));
}

/* The next download starts with the window that this one came to, or with the least after one that was abandoned. */
void read_ahead_end(CacheWorker *worker, Version *version, Ahead *ahead, bool is_complete)
{
    Streams *streams = worker->cache->streams;

    if (!ahead->is_cold)
        return;
    ahead->is_cold = false;

    /* Peers bring many objects a second, and the finished ones would leave no allowance for the next. */
    if (worker->cache->peers && ahead->end == version->content->size)
        streams->fetched_at[stream_slot(version->content, ahead)] = 0;
    streams->was_abandoned = !is_complete;
    streams->first_window = MIN(ahead->trail.window, FIRST_WINDOW_MAX);
    if (--version->content->cold_readers > 0)
        return;
    streams->cold_objects--;
    if (!is_complete)
        fill_cancel(version->content, PRIORITY_AHEAD);
}

void read_ahead_for_peer(CacheWorker *worker, Version *version, const PeerSpan *peer, Frontier *frontier)
{
    Span span = {peer->from, peer->from, peer->may_fetch ? peer->to : 0, RUN_BLOCKS_MAX, true, peer->priority, peer};

    cover(worker, version, &span, MIN(peer->from + 1 + BLOCKS_LOADED_AHEAD, peer->to), frontier);
}

void read_ahead_guess(CacheWorker *worker, Version *version, uint64_t bytes)
{
    uint64_t blocks = MIN(DIV_ROUND_UP(bytes, BLOCK_BYTES), content_block_count(version->content)), frontier = 0;
    Span span = {.to = blocks,
                 .run_length = fill_run_length(worker, MAX(blocks, 64), 16),
                 .is_final = true,
                 .priority = PRIORITY_GUESS};

    fetch_span(worker, version, &span, &frontier);
}
