#include "cache/fetch/fill.h"

#include "base/metrics.h"
#include "cache/disk/disk_write.h"
#include "cache/disk/locations.h"

#define DAMAGED_TRIES_MAX 3

void run_begin_at(Run *run, Version *version, uint64_t first, bool first_is_demanded)
{
    *run = (Run){version_ref(version), first, .first_is_demanded = first_is_demanded, .position = first * BLOCK_BYTES,
                 .share = SHARE_READ_AHEAD};
}

static bool holds_share(const Run *run, size_t place)
{
    return place > 0 || !run->first_is_demanded;
}

static int claim(Cache *cache, Content *content, uint64_t index, Block **ret)
{
    Block *block;

    if (block_is_cached(cache, content, index))
        return -EEXIST;

    int r = block_acquire(cache->pool, &(BlockKey){content->id, index}, content_block_size(content, index),
                          SOURCE_UPSTREAM, &block);
    if (r == 0) {
        block_unref(block);
        return -EEXIST;
    }
    if (r < 0)
        return r;
    *ret = block;
    return 0;
}

int run_extend(Run *run, Cache *cache)
{
    size_t shares = holds_share(run, run->count);

    assert(run->count < RUN_BLOCKS_MAX);
    if (cache->peers && stripe_at((run->first + run->count) * BLOCK_BYTES) != stripe_at(run->first * BLOCK_BYTES))
        return -EXDEV;
    if (shares > 0 && !pool_share_take(cache->pool, run->share, shares))
        return ERROR_NO_MEMORY;

    int r = claim(cache, run->version->content, run->first + run->count, &run->blocks[run->count]);
    if (r < 0)
        pool_share_give(cache->pool, run->share, shares);
    else
        run->count++;
    return r;
}

uint64_t run_end_offset(const Run *run)
{
    return MIN((run->first + run->count) * BLOCK_BYTES, run->version->content->size);
}

void run_count_as_ahead(Run *run)
{
    for (size_t i = 0; i < run->count; i++)
        if (run->blocks[i]) {
            run->blocks[i]->was_fetched_ahead = true;
            metric_add(read_ahead_bytes_total, run->blocks[i]->size);
        }
}

static void finish_block(Run *run, CacheWorker *worker, size_t place, ReadError error)
{
    Block *block = TAKE_PTR(run->blocks[place]);

    /* A reader that has its bytes may look at the gauges at once, and must find the write still to come. */
    uint32_t unqueued = error == 0 ? block->size : 0;
    metric_add(disk_write_queue_bytes, unqueued);
    block_finish(worker->cache->pool, block, error);
    if (error == 0)
        disk_write_block(worker->disk_writer, run->version, block);
    metric_subtract(disk_write_queue_bytes, unqueued);

    block_unref(block);
    if (holds_share(run, place))
        pool_share_give(worker->cache->pool, run->share, 1);
}

static void complete_block(Run *run, CacheWorker *worker, size_t place)
{
    Block *block = run->blocks[place];
    Content *content = run->version->content;

    if (content_is_small(content) && !content_tally(content, 0, block->crc) &&
        ++run->damaged_tries < DAMAGED_TRIES_MAX) {
        metric_count(upstream_checksum_errors_total);
        if (block->is_from_peer)
            worker->cache->peers->damaged(worker->cache->peers->context, run->version->key);
        return;
    }
    finish_block(run, worker, place, block_verify(worker->cache, run->version, block->key.index, block->crc));
}

void *run_place(const Run *run)
{
    return run->blocks[run->position / BLOCK_BYTES - run->first]->data + run->position % BLOCK_BYTES;
}

void run_receive(Run *run, CacheWorker *worker, const Call *call, const void *data, size_t size)
{
    for (const uint8_t *bytes = data, *end = bytes + size; bytes < end && run->position < run_end_offset(run);) {
        uint64_t index = run->position / BLOCK_BYTES, start = run->position % BLOCK_BYTES;
        size_t piece = MIN((size_t)(end - bytes), content_block_size(run->version->content, index) - start);
        Block *block = index >= run->first ? run->blocks[index - run->first] : NULL;

        if (block) {
            if (start == 0)
                block->is_from_peer = call->is_from_peer;
            if (bytes != block->data + start)
                memcpy(block->data + start, bytes, piece);
            block->crc = chunks_extend(bytes, piece, start, block->chunk_crcs);
            if (start + piece == block->size)
                complete_block(run, worker, index - run->first);
            else if (!content_is_small(run->version->content))
                block_advance(worker->cache->pool, block, start + piece);
        }
        bytes += piece;
        run->position += piece;
    }
}

ReadError fill_note_error(Cache *cache, const Version *version, ReadError error)
{
    if (error != ERROR_NOT_FOUND && error != ERROR_DENIED && error != ERROR_NOT_CACHEABLE && error != ERROR_BAD_RANGE &&
        error != ERROR_VERSION_GONE)
        return error;
    names_expire(cache->names, version->key, version->info.generation);
    return ERROR_VERSION_GONE;
}

void run_end(Run *run, CacheWorker *worker, ReadError error)
{
    if (error == 0 && run->blocks[0] && run->damaged_tries > 0) {
        run->position = 0;
        fill_start(worker, run, PRIORITY_DEMAND);
        return;
    }

    error = fill_note_error(worker->cache, run->version, error);
    for (size_t place = 0; place < run->count; place++)
        if (run->blocks[place])
            finish_block(run, worker, place, error < 0 ? error : ERROR_UNAVAILABLE);
    version_unref(run->version);
    *run = (Run){0};
}

typedef struct Fill {
    CacheWorker *worker;
    Run run;
    Call call;
    Task start;
    bool is_other_object;
    bool is_promoted, is_cancelled; /* The origin has been told. */

    /* Under the content's lock, which the fill keeps a reference to. */
    Content *content;
    LIST_ENTRY(Fill) link;
    uint64_t first, end; /* Its blocks. */
    bool is_listed, wants_promotion, wants_cancelling;
    bool is_notified; /* `notice` is on its way, and frees a fill that has ended. */
    Task notice;
} Fill;

static void fill_free(Fill *fill)
{
    CacheWorker *worker = fill->worker;

    content_unref(fill->content);
    free(fill);
    worker->operations--;
}

/* Passes on to the origin what readers on any worker have asked for. */
static void on_notice(Task *task)
{
    Fill *fill = CONTAINER_OF(task, Fill, notice);
    Origin *origin = fill->worker->origin;
    bool has_ended, promotes, cancels;
    {
        LOCK_SCOPE(&fill->content->lock);
        fill->is_notified = false;
        has_ended = !fill->is_listed;
        promotes = fill->wants_promotion && !fill->is_promoted;
        cancels = fill->wants_cancelling && !fill->is_cancelled;
    }

    if (has_ended) {
        fill_free(fill);
    } else if (cancels) {
        fill->is_cancelled = true;
        metric_add(read_ahead_cancelled_total, fill->call.priority == PRIORITY_AHEAD);
        origin->cancel(origin, &fill->call);
    } else if (promotes) {
        fill->is_promoted = true;
        origin->promote(origin, &fill->call);
    }
}

/* With the content's lock held. */
static void notify(Fill *fill)
{
    if (!fill->is_notified)
        loop_post(fill->worker->loop, &fill->notice, on_notice);
    fill->is_notified = true;
}

void fill_promote(Content *content, Block *block)
{
    Fill *fill;

    if (block->is_demanded || atomic_exchange(&block->is_demanded, true))
        return;
    LOCK_SCOPE(&content->lock);
    LIST_FOREACH (fill, &content->fills, link)
        if (fill->first <= block->key.index && block->key.index < fill->end && !fill->wants_promotion) {
            fill->wants_promotion = true;
            notify(fill);
        }
}

void fill_cancel(Content *content, Priority priority)
{
    LOCK_SCOPE(&content->lock);
    Fill *fill;

    /* Read-ahead is cancelled when no reader is left. A warm may be cancelled while one waits for its bytes. */
    LIST_FOREACH (fill, &content->fills, link)
        if (fill->call.priority == priority && (priority == PRIORITY_AHEAD || !fill->wants_promotion)) {
            fill->wants_cancelling = true;
            notify(fill);
        }
}

bool fill_is_answered(const Version *version, const Call *call, const Answer *answer)
{
    return answer->info.generation == version->info.generation && answer->info.size == version->info.size &&
           answer->offset == call->offset;
}

static uint64_t on_answer(Call *call, const Answer *answer)
{
    Fill *fill = CONTAINER_OF(call, Fill, call);

    fill->is_other_object = !fill_is_answered(fill->run.version, call, answer);
    return fill->is_other_object ? 0 : answer->length;
}

static void on_data(Call *call, const void *data, size_t size)
{
    Fill *fill = CONTAINER_OF(call, Fill, call);

    run_receive(&fill->run, fill->worker, call, data, size);
}

static void *find_place(Call *call)
{
    return run_place(&CONTAINER_OF(call, Fill, call)->run);
}

/* Returns whether a notice is on its way. */
static bool unlist(Fill *fill)
{
    LOCK_SCOPE(&fill->content->lock);

    if (fill->is_listed)
        LIST_REMOVE(fill, link);
    fill->is_listed = false;
    return fill->is_notified;
}

static void on_done(Call *call, ReadError error)
{
    Fill *fill = CONTAINER_OF(call, Fill, call);
    bool was_demanded = call->priority == PRIORITY_DEMAND || fill->is_promoted, is_notified = unlist(fill);

    /* Only the failure of a demand is a client's failure. A reader that needs any other block makes one. */
    if (fill->is_other_object)
        error = ERROR_VERSION_GONE;
    else if (fill->is_cancelled || (error == ERROR_UNAVAILABLE && !was_demanded))
        error = ERROR_ABANDONED;
    run_end(&fill->run, fill->worker, error);
    if (!is_notified)
        fill_free(fill);
}

static void begin(Task *task)
{
    Fill *fill = CONTAINER_OF(task, Fill, start);

    fill->worker->origin->start(fill->worker->origin, &fill->call);
}

/* A reader may have come to wait for one of the blocks before the fill could be found. */
static void list_and_post(Fill *fill)
{
    LOCK_SCOPE(&fill->content->lock);

    LIST_INSERT_HEAD(&fill->content->fills, fill, link);
    fill->is_listed = true;
    for (size_t i = 0; i < fill->run.count; i++)
        fill->wants_promotion |= fill->run.blocks[i]->is_demanded;
    loop_post(fill->worker->loop, &fill->start, begin);
    if (fill->wants_promotion)
        notify(fill);
}

void fill_start(CacheWorker *worker, Run *run, Priority priority)
{
    Cache *cache = worker->cache;
    const Version *version = run->version;
    Fill *fill = xnew(Fill);

    assert(run->count > 0);
    fill->worker = priority == PRIORITY_DEMAND || cache->is_draining
                       ? worker
                       : cache->workers[++worker->next_helper % cache->worker_count];
    fill->run = *run;
    fill->content = content_ref(version->content);
    fill->first = run->first;
    fill->end = run->first + run->count;
    fill->call = (Call){.kind = CALL_BYTES,
                        .key = version->key,
                        .project = version->project,
                        .generation = version->info.generation,
                        .offset = run->position,
                        .length = run_end_offset(run) - run->position,
                        .priority = priority,
                        .lead_bytes = run->lead_bytes,
                        .route = run->route,
                        .needs_no_check = true,
                        .place = find_place,
                        .answered = on_answer,
                        .received = on_data,
                        .done = on_done};
    *run = (Run){0};
    if (priority == PRIORITY_AHEAD || priority == PRIORITY_GUESS)
        run_count_as_ahead(&fill->run);
    fill->worker->operations++;
    if (priority == PRIORITY_DEMAND)
        loop_post(fill->worker->loop, &fill->start, begin);
    else
        list_and_post(fill);
}

uint64_t fill_run_length(CacheWorker *worker, uint64_t window_blocks, uint64_t runs_per_window)
{
    RunAdvice advice = worker->origin->advise(worker->origin);
    uint64_t blocks = window_blocks < 4 ? 1 : MAX(window_blocks / runs_per_window, 2);

    if (advice.requests_are_scarce)
        blocks = window_blocks;
    else if (advice.bytes_max > 0)
        blocks = MIN(blocks, MAX(advice.bytes_max / BLOCK_BYTES, 2));
    return CLAMP(blocks, 1, RUN_BLOCKS_MAX);
}

void fill_block_by_route(CacheWorker *worker, Version *version, Block *block, bool holds_share, CallRoute route)
{
    Run run;

    run_begin_at(&run, version, block->key.index, !holds_share);
    run.blocks[run.count++] = block_ref(block);
    run.route = route;
    fill_start(worker, &run, PRIORITY_DEMAND);
}

void fill_block(CacheWorker *worker, Version *version, Block *block, bool holds_share)
{
    fill_block_by_route(worker, version, block, holds_share, CALL_ROUTE_ANY);
}
