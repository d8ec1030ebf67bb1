#include "cache/prefetch/ahead.h"

#include "cache/disk/disk_read.h"
#include "cache/disk/locations.h"
#include "cache/fetch/fill.h"

#define FIRST_WINDOW (48 * MIB)
#define TOLERATED_WASTE (64 * MIB)
#define WINDOW_MAX (512 * MIB)
#define RUNS_PER_WINDOW 32
#define BLOCKS_LOADED_AHEAD 4

/* Linux lets a connection's two buffers grow to 32 and 4 MiB, and the client may never read what they hold. */
#define SOCKET_ALLOWANCE (37 * MIB)

/* Beyond the end of a request, the window is at most this many times what has been read in order. */
#define GUESS_FACTOR 16

#define STREAM_SLOTS 64
#define STREAM_IDLE SECOND

struct Streams {
    _Atomic size_t active;
    _Alignas(64) _Atomic nsec_t fetched_at[STREAM_SLOTS];
};

/* Blocks to look at. */
typedef struct Span {
    uint64_t from, to;
    uint64_t run_length;
    bool is_final; /* It will not grow, so a short run at its end is as good as it gets. */
    Priority priority;
} Span;

Streams *streams_new(void)
{
    return memset(xaligned_alloc(64, sizeof(Streams)), 0, sizeof(Streams));
}

static void note_fetching(Streams *streams, uint64_t stream_hash)
{
    nsec_t now = clock_now();
    size_t active = 0;

    streams->fetched_at[stream_hash % STREAM_SLOTS] = now;
    for (size_t i = 0; i < STREAM_SLOTS; i++)
        active += streams->fetched_at[i] + STREAM_IDLE > now;
    streams->active = active;
}

uint64_t ahead_allowance(const Cache *cache)
{
    size_t active = cache->streams->active;

    return MAX(pool_share_limit(cache->pool, SHARE_READ_AHEAD) / MAX(active, 1), 2) * BLOCK_BYTES;
}

static uint64_t run_length_for(uint64_t window)
{
    uint64_t blocks = window / BLOCK_BYTES;
    return blocks < 4 ? 1 : CLAMP(blocks / RUNS_PER_WINDOW, 2, RUN_BLOCKS_MAX);
}

/* Returns whether anything was missing. */
static bool fetch_span(CacheWorker *worker, Version *version, const Span *span, uint64_t *frontier)
{
    uint64_t index = MAX(*frontier, span->from);
    bool is_cold = false;

    for (int r = 0; r != ERROR_NO_MEMORY && index + (span->is_final ? 1 : span->run_length) <= span->to;) {
        if (block_is_cached(worker->cache, version->content, index)) {
            index++;
            continue;
        }

        Run run;
        is_cold = true;
        run_begin_at(&run, version, index, false);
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

/* Returns false if there is no memory for it. */
static bool load_block(CacheWorker *worker, Version *version, uint64_t index)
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

static bool cover(CacheWorker *worker, Version *version, const Span *span, uint64_t load_limit, Frontier *frontier)
{
    frontier->load = MAX(frontier->load, span->from);
    while (frontier->load < MIN(span->to, load_limit) && load_block(worker, version, frontier->load))
        frontier->load++;
    return fetch_span(worker, version, span, &frontier->fetch);
}

static Span span_within(uint64_t from, uint64_t offset, uint64_t window, uint64_t limit, Priority priority)
{
    uint64_t to = MIN((offset + window) / BLOCK_BYTES + 1, limit);
    return (Span){from, to, run_length_for(window), to == limit, priority};
}

/* With what lies in the socket, it stays within the tolerated waste or twice what the client has read. */
static uint64_t window_for(uint64_t sent, uint64_t streak)
{
    uint64_t unread = MIN(sent, SOCKET_ALLOWANCE), read = MAX(sent, streak) - unread;
    uint64_t reserve = MAX(unread + 2 * BLOCK_BYTES, TOLERATED_WASTE - FIRST_WINDOW);

    return MIN(MAX(TOLERATED_WASTE, 2 * read) - reserve, WINDOW_MAX);
}

/* A wrong guess takes the disk from other readers, and among shuffled requests a few are neighbours by chance. */
static uint64_t blocks_to_guess_from_disk(const Trail *trail, uint64_t request_bytes)
{
    return MIN(MIN(trail->streak / (3 * request_bytes), 1 + trail->streak / (4 * MIB)), BLOCKS_LOADED_AHEAD);
}

void read_ahead(CacheWorker *worker, Version *version, uint64_t start, uint64_t offset, uint64_t end,
                Frontier *frontier, Trail *trail)
{
    Cache *cache = worker->cache;
    Content *content = version->content;
    uint64_t next = offset / BLOCK_BYTES + 1, after_request = DIV_ROUND_UP(end, BLOCK_BYTES);

    if (next == after_request && trail->streak == 0)
        return;

    uint64_t window = MIN(window_for(offset - start, trail->streak), ahead_allowance(cache));

    Span asked = span_within(next, offset, window, after_request, PRIORITY_AHEAD);
    bool is_cold = cover(worker, version, &asked, next + BLOCKS_LOADED_AHEAD, frontier);

    window = MIN(window, GUESS_FACTOR * trail->streak);
    Span guessed = span_within(after_request, offset, window, content_block_count(content), PRIORITY_GUESS);
    if (guessed.from < guessed.to && !cache->is_draining) {
        is_cold |=
            cover(worker, version, &guessed, next + blocks_to_guess_from_disk(trail, end - start), &trail->frontier);
        cursors_advance(content, trail);
    }
    if (is_cold)
        note_fetching(cache->streams, content->lasting_hash + trail->cursor);
}

void read_ahead_guess(CacheWorker *worker, Version *version, uint64_t bytes)
{
    uint64_t blocks = MIN(DIV_ROUND_UP(bytes, BLOCK_BYTES), content_block_count(version->content)), frontier = 0;

    fetch_span(worker, version, &(Span){0, blocks, CLAMP(blocks / 16, 4, RUN_BLOCKS_MAX), true, PRIORITY_GUESS},
               &frontier);
}
