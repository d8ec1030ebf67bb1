#include "cache/prefetch/dataset_space.h"

#include "cache/disk/locations.h"

static Version *find_version(Cache *cache, const char *key)
{
    return names_find(cache->names, key, 0, trust_now(cache->trust)).version;
}

bool cache_holds(Cache *cache, const char *key, uint64_t generation)
{
    _cleanup_(version_unrefp) Version *version = find_version(cache, key);

    return version && version->info.generation == generation &&
           (version->info.size == 0 || block_is_cached(cache, version->content, 0));
}

uint64_t cache_prefetch_room(Cache *cache)
{
    return cache->index ? store_prefetch_room(cache->store) : 0;
}

void cache_note_prefetched(Cache *cache, const char *key, nsec_t now)
{
    _cleanup_(version_unrefp) Version *version = find_version(cache, key);
    Location location;

    for (uint64_t i = 0; version && i < content_block_count(version->content); i++) {
        if (!location_find(cache, version->content, i, &location))
            return;
        store_note_prefetched(cache->store, location.segment, content_block_size(version->content, i), now);
    }
}

void cache_note_prefetched_read(Cache *cache, const Version *version)
{
    Location location;

    for (uint64_t i = 0; i < content_block_count(version->content); i++)
        if (location_find(cache, version->content, i, &location))
            store_note_prefetched_read(cache->store, location.segment, content_block_size(version->content, i));
}

void cache_spare_prefetched(Cache *cache, nsec_t since)
{
    store_spare_prefetched(cache->store, since);
}
