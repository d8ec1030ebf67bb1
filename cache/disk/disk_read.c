#include "cache/disk/disk_read.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/disk/locations.h"

typedef struct Load {
    Lane *lane;
    Version *version;
    Block *block;
    Location location;
    bool holds_share;
    BlockRefetcher refetch;
    uint8_t *scratch; /* For a block that is not aligned, on disk or in RAM. */
    uint32_t lead;    /* What the read holds before the block. */
    IoOperation operation;
    uint8_t room[]; /* For the scratch: an aligned allocation costs several plain ones. */
} Load;

/* Fails the block, so that its readers take a new one. This one cannot be refilled: the kernel still has its buffer. */
static void on_overdue(IoOperation *operation)
{
    Load *load = CONTAINER_OF(operation, Load, operation);
    Cache *cache = load->lane->cache;

    store_note_overdue(cache->store, load->location.segment, DISK_READ, true);
    store_note_read(cache->store, load->location.segment, -ETIMEDOUT);
    block_finish(cache->pool, load->block, ERROR_DISK);
}

static bool matches_checksums(const Load *load)
{
    Block *block = load->block;
    size_t first_chunk = block->start / CHUNK_BYTES;
    const uint32_t *expected = load->location.chunk_crcs + first_chunk;

    block->crc = chunks_checksum(block->data, block->size, first_chunk > 0 ? expected[-1] : 0, block->chunk_crcs);
    return memcmp(block->chunk_crcs, expected, chunk_count(block->size) * sizeof(uint32_t)) == 0;
}

static bool is_good(Load *load, int result)
{
    Store *store = load->lane->cache->store;
    Block *block = load->block;
    SegmentId segment = load->location.segment;

    if (!store_is_live(store, segment))
        return false;
    store_note_read(store, segment, MIN(result, 0));
    if (result < 0)
        return false;

    metric_add(disk_read_bytes_total, result);
    if (load->scratch)
        memcpy(block->data, load->scratch + load->lead, block->size);
    if ((uint32_t)result >= load->lead + block->size && matches_checksums(load))
        return true;

    metric_count(disk_checksum_errors_total);
    log_warning_limited("the cached copy of gs://%s is damaged: fetching it again", load->version->key);
    return false;
}

/* Releases the block to its readers if the read was good. Otherwise a whole block is fetched from the origin instead,
 * and a fragment fails. */
static void conclude(Load *load, int result)
{
    Cache *cache = load->lane->cache;
    Block *block = load->block;

    if (is_good(load, result)) {
        int error = block->is_fragment ? 0 : block_verify(cache, load->version, block->key.index, block->crc);
        block_finish(cache->pool, block, error);
    } else if (block->is_fragment)
        block_finish(cache->pool, block, ERROR_DISK);
    else {
        block->source = SOURCE_UPSTREAM;
        block->segment = SEGMENT_NONE;
        load->refetch(load->lane, load->version, block, load->holds_share);
        load->holds_share = false;
    }
}

static void on_read(IoOperation *operation, int result)
{
    Load *load = CONTAINER_OF(operation, Load, operation);
    Lane *lane = load->lane;

    if (operation->is_overdue)
        store_note_overdue(lane->cache->store, load->location.segment, DISK_READ, false);
    else
        conclude(load, result);

    block_unref(load->block);
    if (load->holds_share)
        pool_share_give(lane->cache->pool, SHARE_READ_AHEAD, 1);
    version_unref(load->version);
    free(load);
    lane->operations--;
}

void load_start(Lane *lane, Version *version, Block *block, const Location *location, bool holds_share,
                BlockRefetcher refetch)
{
    Extent extent = store_locate(lane->cache->store, location->segment, location->offset + block->start);
    uint32_t lead = extent.file_offset % IO_ALIGNMENT, length = ROUND_UP(lead + block->size, IO_ALIGNMENT);
    bool needs_scratch = lead > 0 || block->size < PACKED_BLOCK_LIMIT;
    Load *load = xmalloc(sizeof(Load) + (needs_scratch ? length + IO_ALIGNMENT : 0));

    assert(block->state == BLOCK_FILLING);
    *load = (Load){lane, version_ref(version), block_ref(block), *location, holds_share, refetch, .lead = lead};
    if (needs_scratch)
        load->scratch = (uint8_t *)ROUND_UP((uintptr_t)load->room, IO_ALIGNMENT);

    block->segment = location->segment;
    load->operation = (IoOperation){.fd = extent.fd,
                                    .buffer = load->scratch ? load->scratch : block->data,
                                    .length = length,
                                    .offset = extent.file_offset - load->lead,
                                    .done = on_read,
                                    .overdue = on_overdue};
    lane->operations++;
    io_submit(lane->io, &load->operation);
}
