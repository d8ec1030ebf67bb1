#include "cache/disk/disk_read.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/disk/locations.h"

typedef struct DiskRead {
    CacheWorker *worker;
    Version *version;
    Block *block;
    Location location;
    bool holds_share;
    BlockRefetcher refetch;
    uint8_t *scratch; /* For a block that is not aligned, on disk or in RAM. */
    uint32_t lead;    /* What the read holds before the block. */
    IoOperation operation;
    uint8_t room[]; /* For the scratch: an aligned allocation costs several plain ones. */
} DiskRead;

/* Fails the block, so that its readers take a new one. This one cannot be refilled: the kernel still has its buffer. */
static void on_overdue(IoOperation *operation)
{
    DiskRead *read = CONTAINER_OF(operation, DiskRead, operation);
    Cache *cache = read->worker->cache;

    store_note_overdue(cache->store, read->location.segment, DISK_READ, true);
    store_note_read(cache->store, read->location.segment, -ETIMEDOUT);
    block_finish(cache->pool, read->block, ERROR_DISK);
}

static bool matches_checksums(const DiskRead *read)
{
    Block *block = read->block;
    size_t first_chunk = block->start / CHUNK_BYTES;
    const uint32_t *expected = read->location.chunk_crcs + first_chunk;

    block->crc = chunks_checksum(block->data, block->size, first_chunk > 0 ? expected[-1] : 0, block->chunk_crcs);
    return memcmp(block->chunk_crcs, expected, chunk_count(block->size) * sizeof(uint32_t)) == 0;
}

static bool is_good(DiskRead *read, int result)
{
    Store *store = read->worker->cache->store;
    Block *block = read->block;
    SegmentId segment = read->location.segment;

    if (!store_is_live(store, segment))
        return false;
    store_note_read(store, segment, MIN(result, 0));
    if (result < 0)
        return false;

    metric_add(disk_read_bytes_total, result);
    if (read->scratch)
        memcpy(block->data, read->scratch + read->lead, block->size);
    if ((uint32_t)result >= read->lead + block->size && matches_checksums(read))
        return true;

    metric_count(disk_checksum_errors_total);
    log_warning_limited("the cached copy of gs://%s is damaged: fetching it again", read->version->key);
    return false;
}

/* Releases the block to its readers if the read was good. Otherwise a whole block is fetched from the origin instead,
 * and a fragment fails. */
static void conclude(DiskRead *read, int result)
{
    Cache *cache = read->worker->cache;
    Block *block = read->block;

    if (is_good(read, result)) {
        int error = block->is_fragment ? 0 : block_verify(cache, read->version, block->key.index, block->crc);
        block_finish(cache->pool, block, error);
    } else if (block->is_fragment)
        block_finish(cache->pool, block, ERROR_DISK);
    else {
        block->source = SOURCE_UPSTREAM;
        block->segment = SEGMENT_NONE;
        read->refetch(read->worker, read->version, block, read->holds_share);
        read->holds_share = false;
    }
}

static void on_read(IoOperation *operation, int result)
{
    DiskRead *read = CONTAINER_OF(operation, DiskRead, operation);
    CacheWorker *worker = read->worker;

    if (operation->is_overdue)
        store_note_overdue(worker->cache->store, read->location.segment, DISK_READ, false);
    else
        conclude(read, result);

    block_unref(read->block);
    if (read->holds_share)
        pool_share_give(worker->cache->pool, SHARE_READ_AHEAD, 1);
    version_unref(read->version);
    free(read);
    worker->operations--;
}

void disk_read_start(CacheWorker *worker, Version *version, Block *block, const Location *location, bool holds_share,
                     BlockRefetcher refetch)
{
    Extent extent = store_locate(worker->cache->store, location->segment, location->offset + block->start);
    uint32_t lead = extent.file_offset % IO_ALIGNMENT, length = ROUND_UP(lead + block->size, IO_ALIGNMENT);
    bool needs_scratch = lead > 0 || block->size < PACKED_BLOCK_LIMIT;
    DiskRead *read = xmalloc(sizeof(DiskRead) + (needs_scratch ? length + IO_ALIGNMENT : 0));

    assert(block->state == BLOCK_FILLING);
    *read = (DiskRead){worker, version_ref(version), block_ref(block), *location, holds_share, refetch, .lead = lead};
    if (needs_scratch)
        read->scratch = (uint8_t *)ROUND_UP((uintptr_t)read->room, IO_ALIGNMENT);

    block->segment = location->segment;
    read->operation = (IoOperation){.fd = extent.fd,
                                    .buffer = read->scratch ? read->scratch : block->data,
                                    .length = length,
                                    .offset = extent.file_offset - read->lead,
                                    .done = on_read,
                                    .overdue = on_overdue};
    worker->operations++;
    io_submit(worker->io, &read->operation);
}
