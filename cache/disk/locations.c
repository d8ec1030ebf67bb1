#include "cache/disk/locations.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/names/quarantine.h"

/* A sweep takes a name that has no blocks on disk just then, so new blocks save it again. */
#define NAME_SAVE_INTERVAL MINUTE

bool location_of_block(Cache *cache, const BlockKey *key, uint32_t size, Location *ret)
{
    _cleanup_(buffer_clear) Buffer value = {0};
    RecordKey storage;

    return cache->index && index_get(cache->index, record_key_of_block(key, &storage), &value) &&
           location_decode((Slice){value.data, value.size}, size, ret) && store_is_live(cache->store, ret->segment);
}

static bool read_location(Cache *cache, Content *content, uint64_t index, Location *ret)
{
    uint32_t size = content_block_size(content, index);

    if (content_is_small(content)) {
        LOCK_SCOPE(&content->lock);
        return location_decode((Slice){content->location, location_size(size)}, size, ret);
    }
    return location_of_block(cache, &(BlockKey){content->id, index}, size, ret);
}

bool location_find(Cache *cache, Content *content, uint64_t index, Location *ret)
{
    return read_location(cache, content, index, ret) && store_is_readable(cache->store, ret->segment);
}

void location_save(Cache *cache, const Version *version, uint64_t index, uint32_t size, const Location *location)
{
    Content *content = version->content;
    Slice value = {location, location_size(size)};
    RecordKey storage;

    if (content_is_small(content)) {
        LOCK_SCOPE(&content->lock);
        memcpy(content->location, value.data, value.size);
    } else {
        nsec_t now = clock_now();

        index_put(cache->index, record_key_of_block(&(BlockKey){content->id, index}, &storage), value, false);
        if (content->is_nameless || (content->saved_at != 0 && content->saved_at + NAME_SAVE_INTERVAL > now))
            return;
        content->saved_at = now;
    }
    names_save(cache->names, version);
}

bool block_is_cached(Cache *cache, Content *content, uint64_t index)
{
    _cleanup_(block_unrefp) Block *block = block_find(cache->pool, &(BlockKey){content->id, index});
    Location location;

    return block || location_find(cache, content, index, &location);
}

uint32_t chunks_checksum(const uint8_t *data, uint32_t size, uint32_t crc_before, uint32_t *chunk_crcs)
{
    uint32_t crc = crc_before;

    for (size_t done = 0; done < size; done += CHUNK_BYTES)
        *chunk_crcs++ = crc = crc32c(crc, data + done, MIN(CHUNK_BYTES, size - done));
    return crc;
}

uint32_t chunks_extend(const uint8_t *data, uint32_t size, uint32_t offset, uint32_t *chunk_crcs)
{
    uint32_t *chunk = &chunk_crcs[offset / CHUNK_BYTES], rest = MIN(size, ROUND_UP(offset, CHUNK_BYTES) - offset);
    uint32_t crc = offset > 0 ? chunk_crcs[(offset - 1) / CHUNK_BYTES] : 0;

    if (rest > 0)
        *chunk++ = crc = crc32c(crc, data, rest);
    return chunks_checksum(data + rest, size - rest, crc, chunk);
}

int block_verify(Cache *cache, const Version *version, uint64_t index, uint32_t crc)
{
    Content *content = version->content;

    if (content_tally(content, index, crc))
        return content->is_condemned ? ERROR_CORRUPT : 0;

    if (!atomic_exchange(&content->is_condemned, true)) {
        metric_count(upstream_checksum_errors_total);
        if (cache->peers)
            cache->peers->damaged(cache->peers->context, version->key);
        log_warning_limited("gs://%s does not match its CRC32C: dropping it", version->key);
        /* A client that reads in ranges may hold the damaged one, and be between two requests. */
        if (!content_is_small(content)) {
            quarantine_add(cache->quarantine, version);
            change_log_note_damage(trust_change_log(cache->trust));
        }
    }
    names_drop(cache->names, version);
    return ERROR_CORRUPT;
}
