#include "cache/read/block_source.h"

#include "cache/disk/disk_read.h"
#include "cache/disk/locations.h"
#include "cache/fetch/fill.h"
#include "cache/fetch/sparse.h"

#define FRAGMENT_BYTES_MAX (256 * KIB)

/* Fragments are not kept, so a block of which this many are read in a short time is loaded whole. */
#define FRAGMENTS_TO_PROMOTE 4

static bool is_read_often(CacheWorker *worker, const BlockKey *key)
{
    uint64_t hash = hash64(key, sizeof(*key), 0);
    RecentFragments *recent = &worker->recent_fragments[hash % RECENT_FRAGMENTS];

    if (recent->hash != hash)
        *recent = (RecentFragments){hash, 0};
    return ++recent->count % FRAGMENTS_TO_PROMOTE == 0;
}

int block_get(CacheWorker *worker, Version *version, const Demand *demand, Block **ret)
{
    Cache *cache = worker->cache;
    BlockKey key = version_block_key(version, demand->offset / BLOCK_BYTES);
    Location location;

    *ret = block_find(cache->pool, &key);
    if (*ret)
        return 0;

    uint32_t size = content_block_size(version->content, key.index), within = demand->offset % BLOCK_BYTES;
    uint32_t start = ROUND_DOWN(within, CHUNK_BYTES), end = MIN(ROUND_UP(within + demand->length, CHUNK_BYTES), size);
    bool is_on_disk = !demand->avoids_disk && location_find(cache, version->content, key.index, &location);

    if (is_on_disk && demand->is_scattered && end - start <= MIN(FRAGMENT_BYTES_MAX + CHUNK_BYTES, size / 2) &&
        !is_read_often(worker, &key)) {
        *ret = block_new_fragment(cache->pool, &key, start, end - start);
        if (!*ret)
            return ERROR_NO_MEMORY;
        disk_read_start(worker, version, *ret, &location, false, fill_block);
        return 1;
    }

    if (!is_on_disk && demand->is_sparse && !demand->avoids_disk &&
        !sparse_note_touch(version->content, demand->offset, demand->length)) {
        *ret = block_new_fragment(cache->pool, &key, within, demand->length);
        if (!*ret)
            return ERROR_NO_MEMORY;
        sparse_fetch(worker, version, *ret, demand->route);
        return 1;
    }

    int r = block_acquire(cache->pool, &key, size, is_on_disk ? SOURCE_DISK : SOURCE_UPSTREAM, ret);
    if (r > 0 && is_on_disk)
        disk_read_start(worker, version, *ret, &location, false, fill_block);
    else if (r > 0)
        fill_block_by_route(worker, version, *ret, false, demand->route);
    return r;
}

void block_note_visit(Cache *cache, const Version *version, uint64_t index, SegmentId segment)
{
    const Content *content = version->content;

    /* Reads of other members' stripes would stretch the horizon by which this node's own are judged. */
    if (cache_owns(cache, version->key, index * BLOCK_BYTES))
        store_note_visit(cache->store, hash64(&index, sizeof(index), content->lasting_hash),
                         content_block_size(content, index), segment);
}
