/* Pins: the names whose bytes are never evicted. Thread-safe.
 *
 * A segment that holds a block of a pinned object is not evicted, up to a share of each disk; beyond that, pinned
 * data is cached like any other. A block is pinned as it is written, and the scanner finds those that are on disk. */
#pragma once
#include "cache/disk/scan.h"

/* Replaces all pins with copies of these. They hold at once for what is written from now on, and for what is on disk
 * already once the scan, which may be NULL, is done. Segments stay pinned over a restart until the first call. */
void cache_set_pins(CacheWorker *worker, const Selection *selections, size_t count, CacheScan *scan);

/* The size of the pinned segments, and the most that it may be. */
uint64_t cache_pinned_bytes(const Cache *cache);
uint64_t cache_pin_capacity(const Cache *cache);

bool cache_is_pinned(const Cache *cache, const char *key);

/* For cache/ only. */
typedef struct Pins Pins;
Pins *pins_new(Cache *cache);
void pins_free(Pins *pins); /* After the scanner. */
void pins_upkeep(Scanner *scanner, Cache *cache);
void pins_renew(Pins *pins); /* For an index that has come late. */

/* Pins the blocks of a finished upload again. They had no name until now, so a scan may have released them. */
void pins_note_upload(Pins *pins, const char *key);

bool pins_match(Pins *pins, const char *key);
void pins_hold(Pins *pins, SegmentId segment); /* It has been given a block that matches. */
