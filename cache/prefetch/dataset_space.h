/* The space that a dataset's prefetched objects take on the disks, until they are read. Thread-safe.
 * store.h says how their segments are treated. */
#pragma once
#include "base/checksum.h"
#include "cache/cache.h"
#include "cache/names/version.h"

/* What Content.lasting_hash will be for a listed object. */
static inline uint64_t cache_lasting_hash(const char *key, uint64_t generation)
{
    return hash64(key, strlen(key), generation);
}

/* Whether the first bytes of that generation are cached. */
bool cache_holds(Cache *cache, const char *key, uint64_t generation);

/* The bytes that can be prefetched without evicting what is in use. */
uint64_t cache_prefetch_room(Cache *cache);

/* Once the object is on disk, and again when a client first reads it. */
void cache_note_prefetched(Cache *cache, const char *key, nsec_t now);
void cache_note_prefetched_read(Cache *cache, const Version *version);

/* Spares what has been prefetched since then and not read. FOREVER spares nothing. */
void cache_spare_prefetched(Cache *cache, nsec_t since);
