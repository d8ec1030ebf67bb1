#include "cache/read/reader.h"

#include "base/metrics.h"
#include "cache/disk/disk_write.h"
#include "cache/disk/index_read.h"
#include "cache/fetch/fill.h"
#include "cache/names/quarantine.h"
#include "cache/prefetch/series.h"
#include "cache/read/block_source.h"

#define COPY_BYTES_MAX (16 * KIB)
#define FILE_BYTES_MIN (96 * KIB) /* Below this, sendfile() costs more than it saves. */
#define FAILURES_MAX 4
#define SPARING_WAIT_MAX (5 * SECOND)
#define MEMORY_PATIENCE (30 * SECOND)
#define SERIES_LEAD (16 * MIB) /* The next shard is asked for when this much is left. */

void reader_begin(Reader *reader, const Resolve *resolve, uint64_t offset, uint64_t length)
{
    assert(length > 0 && offset + length <= resolve->version->content->size);
    *reader = (Reader){.worker = resolve->worker,
                       .version = resolve->version,
                       .ttl = resolve->query.freshness.ttl,
                       .has_asked = resolve->has_asked,
                       .ahead = {offset, offset + length, .forbids_guesses = resolve->query.forbids_guesses,
                                 .expects_all = resolve->query.expects_all},
                       .start = offset,
                       .offset = offset,
                       .end = offset + length};
}

static void let_go(Reader *reader)
{
    for (Piece *piece = reader->pieces; piece < reader->pieces + PIECES_MAX; piece++)
        piece->block = block_unref(piece->block);
    if (reader->shares > 0)
        pool_share_give(reader->worker->cache->pool, SHARE_RESPONSES, reader->shares);
    reader->shares = 0;
}

void reader_end(Reader *reader)
{
    if (reader->version) {
        let_go(reader);
        read_ahead_end(reader->worker, reader->version, &reader->ahead,
                       reader->kind != PLAN_STREAM || reader->offset == reader->end);
    }
    reader->version = NULL;
}

static bool take_shares(Reader *reader, size_t count)
{
    if (reader->shares == 0 && pool_share_take(reader->worker->cache->pool, SHARE_RESPONSES, count))
        reader->shares = count;
    return reader->shares > 0;
}

static size_t pieces_left(const Reader *reader)
{
    return (reader->end - 1) / BLOCK_BYTES - reader->offset / BLOCK_BYTES + 1;
}

/* What is left to send of the nth block from here. */
static Demand demand_for(const Reader *reader, size_t n)
{
    uint64_t block_start = (reader->offset / BLOCK_BYTES + n) * BLOCK_BYTES, offset = MAX(reader->offset, block_start);

    return (Demand){.offset = offset, .length = MIN(reader->end, block_start + BLOCK_BYTES) - offset};
}

static int take_block(Reader *reader, size_t n)
{
    Content *content = reader->version->content;
    Demand demand = demand_for(reader, n);
    uint64_t index = demand.offset / BLOCK_BYTES;
    bool is_news = index >= reader->announced_to && !content_is_small(content);
    Piece *piece = &reader->pieces[n];

    if (is_news) {
        uint64_t request_length = demand.offset == reader->start ? reader->end - reader->start : 0;

        reader->ahead.trail = cursors_follow(content, demand.offset, demand.length, request_length);
        reader->announced_to = index + 1;
    }
    demand.is_scattered = reader->ahead.trail.streak == 0;
    demand.is_sparse = ahead_is_sparse(&reader->ahead);
    demand.avoids_disk = reader->avoids_disk;

    int r = block_get(reader->worker, reader->version, &demand, &piece->block);
    if (r < 0)
        return r;
    piece->was_awaited |= r > 0 || piece->block->state == BLOCK_FILLING;
    if (r == 0 && piece->was_awaited && demand.offset == reader->start && !reader->has_asked &&
        piece->block->source == SOURCE_UPSTREAM)
        metric_count(reads_coalesced_total);
    if (is_news)
        read_ahead(reader->worker, reader->version, &reader->ahead, demand.offset, piece->block);
    reader->starved_since = 0;
    return 0;
}

static void on_memory_timer(Timer *timer)
{
    task_post(CONTAINER_OF(timer, Reader, memory_timer)->waiter);
}

/* Nobody waits for memory while holding any. */
static int await_memory(Reader *reader, Task *waiter)
{
    nsec_t now = clock_now();

    let_go(reader);
    reader->awaits_disk = false;
    if (reader->starved_since == 0) {
        reader->starved_since = now;
        metric_count(memory_waits_total);
    }
    if (now - reader->starved_since > MEMORY_PATIENCE)
        return ERROR_NO_MEMORY;
    if (now - reader->starved_since > SPARING_WAIT_MAX)
        pool_stop_sparing_one(reader->worker->cache->pool);
    reader->waiter = waiter;
    timer_start(reader->worker->loop, &reader->memory_timer,
                CLAMP((now - reader->starved_since) / 8, MILLISECOND, 20 * MILLISECOND), on_memory_timer);
    return 0;
}

/* Whether the nth block can be taken without blocking on the index. If not, the waiter is posted. */
static bool is_located(Reader *reader, size_t n, Task *waiter)
{
    uint64_t index = reader->offset / BLOCK_BYTES + n;

    if (index < reader->located_to)
        return true;
    reader->located_to = index + 1;
    reader->awaits_disk = !index_has_block_at_hand(reader->worker, reader->version->content, index, waiter);
    return !reader->awaits_disk;
}

/* Returns 1 once the nth block holds that many of the bytes that are left to send of it. */
static int await_bytes(Reader *reader, size_t n, uint64_t count, Task *waiter)
{
    Piece *piece = &reader->pieces[n];

    for (;;) {
        if (reader->version->content->is_condemned)
            return ERROR_CORRUPT;
        if (!piece->block && !is_located(reader, n, waiter))
            return 0;
        if (!piece->block && take_block(reader, n) < 0)
            return await_memory(reader, waiter);

        Block *block = piece->block;
        uint32_t needed = demand_for(reader, n).offset % BLOCK_BYTES - block->start + count;
        BlockState state = block->state;
        if (state == BLOCK_READY || (state == BLOCK_FILLING && block->watermark >= needed))
            return 1;
        if (state == BLOCK_FILLING) {
            reader->awaits_disk = block->source == SOURCE_DISK;
            if (!reader->awaits_disk)
                fill_promote(reader->version->content, block);
            block_await(reader->worker->cache->pool, block, needed, waiter);
            return 0;
        }

        ReadError error = block->error;
        piece->block = block_unref(block);
        if ((error != ERROR_DISK && error != ERROR_ABANDONED) ||
            ++reader->failures > FAILURES_MAX * pieces_left(reader))
            return error;
        reader->avoids_disk |= error == ERROR_DISK;
    }
}

static void tell_series(Reader *reader, uint64_t reached)
{
    uint64_t size = reader->version->content->size;
    bool is_in_order = reader->end - reader->start == size || reader->ahead.trail.streak >= size / 2;

    if (reader->is_cold && !reader->ahead.forbids_guesses && !reader->has_told_series && is_in_order &&
        size > BLOCK_BYTES && size - reached <= MIN(size / 2, SERIES_LEAD)) {
        reader->has_told_series = true;
        series_note_read(reader->worker, reader->version, reader->ttl);
    }
}

/* A block that was read ahead counts as coming from where it was read, for the first client to use it. */
static void count_block(Reader *reader, Piece *piece)
{
    Block *block = piece->block;
    bool is_first_use = block_note_read(block);

    reader->counted_to = block->key.index + 1;
    reader->source = is_first_use || piece->was_awaited ? block->source : SOURCE_RAM;
    piece->was_awaited = false;

    bool is_new = reader->source == SOURCE_UPSTREAM;
    reader->is_cold |= is_new;
    if (is_new && block->is_from_peer)
        reader->source = SOURCE_PEER;
    if (!is_new)
        block_note_visit(reader->worker->cache, reader->version, block->key.index, block->segment);
    else if (is_first_use && !block->is_fragment)
        block_note_visit(reader->worker->cache, reader->version, block->key.index, SEGMENT_NONE);
    if (reader->source == SOURCE_RAM && block->state == BLOCK_READY && !block->is_fragment)
        disk_write_block(reader->worker->disk_writer, reader->version, block);
}

/* At most that many of the bytes that the nth block has for us now. */
static struct iovec serve(Reader *reader, size_t n, size_t most)
{
    static const Metric served[] = {[SOURCE_RAM] = METRIC_served_ram_bytes_total,
                                    [SOURCE_DISK] = METRIC_served_disk_bytes_total,
                                    [SOURCE_UPSTREAM] = METRIC_served_upstream_bytes_total,
                                    [SOURCE_PEER] = METRIC_served_peer_bytes_total};
    Block *block = reader->pieces[n].block;
    SendfileCache *sendfile_cache = reader->worker->cache->sendfile_cache;
    Demand demand = demand_for(reader, n);
    bool is_ready = block->state == BLOCK_READY;
    uint32_t within = demand.offset % BLOCK_BYTES - block->start;
    size_t length = MIN(MIN(demand.length, most), (is_ready ? block->size : block->watermark) - within);

    if (block->key.index >= reader->counted_to)
        count_block(reader, &reader->pieces[n]);
    metric_add_to(served[reader->source], (int64_t)length);
    reader->served[reader->source] += length;
    tell_series(reader, demand.offset + length);
    if (sendfile_cache && !reader->takes_no_file && is_ready && reader->source == SOURCE_RAM &&
        reader->end - reader->start >= FILE_BYTES_MIN)
        sendfile_cache_note_sent(sendfile_cache, block, reader->version->content->size, length);
    return (struct iovec){block->data + within, length};
}

static bool plan_file(Reader *reader, Plan *plan)
{
    SendfileCache *sendfile_cache = reader->worker->cache->sendfile_cache;
    uint64_t length = reader->end - reader->start;

    if (!sendfile_cache || length < FILE_BYTES_MIN || reader->has_offered_file || reader->takes_no_file ||
        !sendfile_cache_find(sendfile_cache, &reader->version->content->id, reader->start, length, &plan->file))
        return false;

    for (uint64_t index = reader->start / BLOCK_BYTES; index * BLOCK_BYTES < reader->end; index++)
        block_note_visit(reader->worker->cache, reader->version, index, plan->file.segments[index]);
    metric_add(served_ram_bytes_total, length);
    metric_add(served_zero_copy_bytes_total, length);
    reader->served[SOURCE_RAM] += length;
    reader->has_offered_file = true;
    plan->kind = PLAN_FILE;
    plan->source = SOURCE_RAM;
    return true;
}

/* Pieces suit bytes that are at hand or nearly so. What the origin is still sending is streamed as it arrives. */
static bool gather(Reader *reader)
{
    size_t count = pieces_left(reader);

    if (count > PIECES_MAX || (count > 1 && !take_shares(reader, count)))
        return false;
    for (size_t n = 0; n < count; n++) {
        const Block *block = take_block(reader, n) < 0 ? NULL : reader->pieces[n].block;

        if (!block || (block->state == BLOCK_FILLING && block->source == SOURCE_UPSTREAM &&
                       !content_is_small(reader->version->content) && !ahead_is_sparse(&reader->ahead))) {
            let_go(reader);
            return false;
        }
    }
    return true;
}

/* Lets go of a block that has more to send. A block that has been read is the first to be evicted, which this one must
 * not be: it may be nowhere else. */
static void leave_block(Reader *reader)
{
    reader->has_left_block = reader->source != SOURCE_RAM;
    if (reader->has_left_block)
        block_note_half_read(reader->pieces[0].block, true);
    let_go(reader);
}

static bool is_small(const Reader *reader)
{
    return reader->end - reader->start <= COPY_BYTES_MAX && pieces_left(reader) == 1;
}

static const uint32_t *whole_block_crc(const Block *block, size_t length)
{
    return length == block->size && !block->is_fragment && block->state == BLOCK_READY ? &block->crc : NULL;
}

int reader_plan(Reader *reader, Task *waiter, Plan *ret)
{
    if (!reader->has_kind) {
        if (reader->start > 0 && quarantine_holds(reader->worker->cache->quarantine, reader->version))
            return ERROR_QUARANTINED;
        if (plan_file(reader, ret))
            return 1;
        for (size_t n = 0; n < MIN(pieces_left(reader), PIECES_MAX); n++)
            if (!is_located(reader, n, waiter))
                return 0;
        reader->kind = is_small(reader) || gather(reader) ? PLAN_PIECES : PLAN_STREAM;
        reader->has_kind = true;
    }

    /* Waiting for memory has cost it its share. */
    if (reader->kind == PLAN_PIECES && reader->shares == 0 && pieces_left(reader) > 1)
        reader->kind = PLAN_STREAM;

    bool is_stream = reader->kind == PLAN_STREAM;
    size_t count = is_stream ? 1 : pieces_left(reader);
    for (size_t n = 0; n < count; n++) {
        int r = await_bytes(reader, n, is_stream ? 1 : demand_for(reader, n).length, waiter);
        if (r <= 0)
            return r;
    }

    /* A single piece needs no share while it waits, since its fill pins it anyway. */
    if (reader->kind == PLAN_PIECES && !take_shares(reader, count)) {
        reader->kind = is_small(reader) ? PLAN_COPY : PLAN_STREAM;
        is_stream = reader->kind == PLAN_STREAM;
    }

    ret->kind = reader->kind;
    ret->piece_count = count;
    for (size_t n = 0; n < count; n++) {
        ret->pieces[n] = serve(reader, n, is_stream ? 0 : BLOCK_BYTES);
        ret->piece_crcs[n] = whole_block_crc(reader->pieces[n].block, ret->pieces[n].iov_len);
        if (n == 0)
            ret->source = reader->source;
    }
    if (is_stream)
        leave_block(reader);
    return 1;
}

static void move_on(Reader *reader, size_t count)
{
    reader->offset += count;
    reader->failures = 0;

    /* Past their share, responses copy and let go, so that stalled clients starve nobody. */
    if (reader->offset % BLOCK_BYTES == 0 || reader->offset == reader->end) {
        if (reader->has_left_block)
            block_note_half_read(reader->pieces[0].block, false);
        let_go(reader);
        reader->avoids_disk = reader->has_left_block = false;
    } else if (!take_shares(reader, 1))
        leave_block(reader);
}

ssize_t reader_read(Reader *reader, void *buffer, size_t size, Task *waiter)
{
    assert(reader->kind == PLAN_STREAM && reader->offset < reader->end && size > 0);
    int r = await_bytes(reader, 0, 1, waiter);
    /* A slow client may be cut after the first quarantine has run out. */
    if (r == ERROR_CORRUPT)
        quarantine_add(reader->worker->cache->quarantine, reader->version);
    if (r <= 0)
        return r;

    struct iovec bytes = serve(reader, 0, size);
    memcpy(buffer, bytes.iov_base, bytes.iov_len);
    move_on(reader, bytes.iov_len);
    return (ssize_t)bytes.iov_len;
}

bool reader_lend(Reader *reader, Loan *ret)
{
    BlockPool *pool = reader->worker->cache->pool;
    const Piece *piece = &reader->pieces[0];

    assert(reader->kind == PLAN_STREAM && reader->offset < reader->end);
    if (!piece->block &&
        !index_has_block_at_hand(reader->worker, reader->version->content, reader->offset / BLOCK_BYTES, NULL))
        return false;
    if (reader->version->content->is_condemned || (!piece->block && take_block(reader, 0) < 0) ||
        piece->block->state != BLOCK_READY || !pool_share_take(pool, SHARE_RESPONSES, 1))
        return false;

    struct iovec bytes = serve(reader, 0, BLOCK_BYTES);
    *ret = (Loan){
        {bytes.iov_base, bytes.iov_len}, whole_block_crc(piece->block, bytes.iov_len), pool, block_ref(piece->block)};
    move_on(reader, bytes.iov_len);
    return true;
}

void loan_return(Loan *loan)
{
    if (loan->block) {
        block_unref(loan->block);
        pool_share_give(loan->pool, SHARE_RESPONSES, 1);
    }
    *loan = (Loan){0};
}
