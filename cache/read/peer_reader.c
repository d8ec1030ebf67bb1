#include "cache/read/peer_reader.h"

#include "cache/disk/disk_write.h"
#include "cache/disk/locations.h"
#include "cache/fetch/fill.h"
#include "cache/fetch/sparse.h"
#include "cache/read/block_source.h"

#define FAILURES_MAX 4

static void set_max_age(Query *query, nsec_t max_age)
{
    query->max_age = max_age;
    /* The rules of `forever` are laxer, and hold only if the asker has them too. */
    if (query->freshness.ttl == FOREVER)
        query->freshness.ttl = max_age;
}

void peer_reader_begin(PeerReader *reader, CacheWorker *worker, const Query *query, const PeerTerms *terms)
{
    const AgeLimit *limit = &terms->age_limit;

    *reader = (PeerReader){.terms = *terms, .priority = query->priority, .offset = query->offset};
    resolve_begin(&reader->resolve, worker, query);
    reader->resolve.query.is_for_peer = true;
    set_max_age(&reader->resolve.query, query->needs_no_check ? FOREVER : MAX(limit->max_age, limit->known_max_age));
}

static void let_go(PeerReader *reader)
{
    reader->block = block_unref(reader->block);
    if (reader->holds_share)
        pool_share_give(reader->resolve.worker->cache->pool, SHARE_PEERS, 1);
    reader->holds_share = false;
}

void peer_reader_end(PeerReader *reader)
{
    let_go(reader);
    resolve_end(&reader->resolve);
}

static bool has_block(Cache *cache, Content *content, uint64_t offset)
{
    _cleanup_(block_unrefp) Block *block = block_find(cache->pool, &(BlockKey){content->id, offset / BLOCK_BYTES});
    Location location;

    if (block)
        return block->state == BLOCK_READY || block->source == SOURCE_DISK;
    return offset < content->size && location_find(cache, content, offset / BLOCK_BYTES, &location);
}

static CachedName find_name(const Resolve *resolve)
{
    const Query *query = &resolve->query;

    return names_find(resolve->worker->cache->names, query->key, query->generation, resolve->arrived_at);
}

static bool has_first_block(const PeerReader *reader)
{
    _cleanup_(version_unrefp) Version *version = find_name(&reader->resolve).version;

    return version && has_block(reader->resolve.worker->cache, version->content, reader->offset);
}

static nsec_t age_of_result(const Resolve *resolve)
{
    return resolve->arrived_at - MIN(resolve->checked_at, resolve->arrived_at);
}

/* It begins with the laxer of the two limits, which holds only if it finds the version that the asker knows. */
static int find_version(PeerReader *reader, Task *waiter)
{
    const AgeLimit *limit = &reader->terms.age_limit;
    Resolve *resolve = &reader->resolve;

    int r = resolve_step(resolve, waiter);
    if (r <= 0 || resolve->query.needs_no_check || resolve->query.max_age == limit->max_age ||
        age_limit_knows(limit, &resolve->version->info) || age_of_result(resolve) < limit->max_age)
        return r;

    resolve_end(resolve);
    set_max_age(&resolve->query, limit->max_age);
    return resolve_step(resolve, waiter);
}

int peer_reader_resolve(PeerReader *reader, Task *waiter, Answer *ret)
{
    const Resolve *resolve = &reader->resolve;
    const Query *query = &resolve->query;

    if (reader->terms.is_cached_only && !resolve->has_asked && !has_first_block(reader))
        return ERROR_NOT_FOUND;

    int r = find_version(reader, waiter);
    if (r <= 0)
        return r;

    const Version *version = resolve->version;
    CachedName cached = query->needs_no_check ? (CachedName){0} : find_name(resolve);
    version_unref(cached.version);
    reader->end = MAX(MIN(query->offset + query->length, version->info.size), query->offset);
    *ret = (Answer){.info = version->info,
                    .blob = query->want == WANT_RESOURCE ? version->resource : version->media,
                    .offset = query->offset,
                    .length = reader->end - query->offset,
                    .age = age_of_result(resolve),
                    .is_volatile = cached.is_volatile};
    return 1;
}

static uint32_t piece_length(const PeerReader *reader)
{
    return MIN(reader->end - reader->offset, BLOCK_BYTES - reader->offset % BLOCK_BYTES);
}

static bool take_share(PeerReader *reader)
{
    reader->holds_share = reader->holds_share || pool_share_take(reader->resolve.worker->cache->pool, SHARE_PEERS, 1);
    return reader->holds_share;
}

static int take_block(PeerReader *reader)
{
    const Query *query = &reader->resolve.query;
    CacheWorker *worker = reader->resolve.worker;
    Version *version = reader->resolve.version;
    BlockKey key = version_block_key(version, reader->offset / BLOCK_BYTES);
    uint64_t length = reader->end - query->offset;
    bool is_part = length < content_block_size(version->content, key.index) && length <= SPARSE_REQUEST_BYTES_MAX;

    if (reader->terms.is_cached_only && !has_block(worker->cache, version->content, reader->offset))
        return ERROR_NOT_FOUND;
    if (!is_part && !content_is_small(version->content))
        read_ahead_for_peer(worker, version,
                            &(PeerSpan){key.index, DIV_ROUND_UP(reader->end, BLOCK_BYTES), reader->terms.lead_bytes,
                                        reader->priority, query->route, !reader->terms.is_cached_only},
                            &reader->frontier);

    reader->block = block_find(worker->cache->pool, &key);
    if (reader->block)
        return 0;

    /* A load from disk is over too soon to starve anyone, and refusing it would cost a miss. */
    if (!has_block(worker->cache, version->content, reader->offset) && !take_share(reader))
        return ERROR_NO_MEMORY;
    return block_get(
        worker, version,
        &(Demand){reader->offset, piece_length(reader), is_part, is_part, reader->avoids_disk, query->route},
        &reader->block);
}

static const uint8_t *piece_data(const PeerReader *reader)
{
    return reader->block->data + (reader->offset % BLOCK_BYTES - reader->block->start);
}

bool peer_reader_awaits_origin(const PeerReader *reader)
{
    return !reader->resolve.version || (reader->block && reader->block->source == SOURCE_UPSTREAM);
}

void peer_reader_promote(PeerReader *reader)
{
    reader->priority = PRIORITY_DEMAND;
    if (reader->block && reader->block->state == BLOCK_FILLING && reader->block->source == SOURCE_UPSTREAM)
        fill_promote(reader->resolve.version->content, reader->block);
}

int peer_reader_next(PeerReader *reader, Task *waiter, Slice *ret)
{
    for (;;) {
        int r = reader->resolve.version->content->is_condemned ? ERROR_CORRUPT : reader->block ? 0 : take_block(reader);
        if (r < 0)
            return r;

        Block *block = reader->block;
        BlockState state = block->state;
        if (state == BLOCK_READY) {
            *ret = (Slice){piece_data(reader), piece_length(reader)};
            return 1;
        }
        if (state == BLOCK_FILLING) {
            reader->was_fetched |= block->source == SOURCE_UPSTREAM;
            if (reader->priority == PRIORITY_DEMAND)
                peer_reader_promote(reader);
            block_await(reader->resolve.worker->cache->pool, block, block->size, waiter);
            return 0;
        }

        ReadError error = block->error;
        let_go(reader);
        if ((error != ERROR_DISK && error != ERROR_ABANDONED) || ++reader->failures > FAILURES_MAX)
            return error;
        reader->avoids_disk |= error == ERROR_DISK;
    }
}

void peer_reader_checksums(const PeerReader *reader, uint32_t ret[CHUNKS_PER_BLOCK])
{
    const Block *block = reader->block;

    if (!block->is_fragment && piece_length(reader) == block->size)
        memcpy(ret, block->chunk_crcs, chunk_count(block->size) * sizeof(uint32_t));
    else
        chunks_checksum(piece_data(reader), piece_length(reader), 0, ret);
}

bool peer_reader_is_miss(const PeerReader *reader)
{
    return reader->block->source == SOURCE_UPSTREAM && !reader->block->was_read;
}

/* Unlike a client's first read, a peer's does not make the block the first to leave RAM: other peers may follow. */
static void count_block(PeerReader *reader)
{
    CacheWorker *worker = reader->resolve.worker;
    Version *version = reader->resolve.version;
    Block *block = reader->block;
    bool is_first_use = !atomic_exchange(&block->was_read, true);
    bool is_new = is_first_use && block->source == SOURCE_UPSTREAM;

    if (!is_new || !block->is_fragment)
        block_note_visit(worker->cache, version, block->key.index, is_new ? SEGMENT_NONE : block->segment);
    if (!is_first_use) {
        block_note_read(block);
        disk_write_block(worker->disk_writer, version, block);
    }
}

void peer_reader_advance(PeerReader *reader, size_t count)
{
    bool ends_piece = count == piece_length(reader);

    reader->offset += count;
    if (ends_piece) {
        count_block(reader);
        reader->failures = 0;
        reader->avoids_disk = false;
    }

    /* Past the share, a reader whose peer is slow lets go of its block, and finds it again later. */
    if (ends_piece || !take_share(reader))
        let_go(reader);
}
