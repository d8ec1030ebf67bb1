/* Pins, and other work on all that is cached under a prefix.
 *
 * A segment that holds a block of a pinned object is not evicted, up to a share of each disk; beyond that, pinned
 * data is cached like any other. One thread scans the index for these jobs, in short steps and one job at a time. */
#pragma once
#include "cache/cache.h"
#include "cache/key.h"

typedef struct Selection {
    const char *key; /* "bucket/name" */
    bool is_prefix;  /* Every key that begins so. */
} Selection;

/* The caller keeps it, and its string, until done() has run on the lane's loop. Draining cuts it short. */
typedef struct CacheScan {
    Selection selection; /* Not for cache_set_pins(). */
    void (*done)(struct CacheScan *scan);

    /* What was found on disk. Each generation of a name is an object. */
    uint64_t objects;       /* With any bytes there, or with none to keep. */
    uint64_t whole_objects; /* With all of them. */
    uint64_t bytes;
    uint64_t pinned_bytes; /* Of those, in pinned segments. */

    /* The cache's own. */
    int kind;
    Lane *lane;
    Task task;
} CacheScan;

/* Replaces all pins with copies of these. They hold at once for what is written from now on, and for what is on disk
 * already once the scan, which may be NULL, is done. Segments stay pinned over a restart until the first call. */
void cache_set_pins(Lane *lane, const Selection *selections, size_t count, CacheScan *scan);

/* The most that can be pinned, in bytes. */
uint64_t cache_pin_capacity(const Cache *cache);

bool cache_is_pinned(const Cache *cache, const char *key);

void cache_measure(Lane *lane, CacheScan *scan);

/* Forgets the names and their bytes, and counts what there was. It leaves the pins themselves to cache_set_pins(). */
void cache_evict(Lane *lane, CacheScan *scan);

/* For cache/ only. */
typedef struct Pins Pins;
Pins *pins_new(Cache *cache);
void pins_free(Pins *pins);
void pins_renew(Pins *pins); /* For an index that has come late. */

/* Its blocks had no name until now, so a scan may have released them. */
void pins_note_upload(Pins *pins, const char *key);

bool pins_match(Pins *pins, const char *key);
void pins_hold(Pins *pins, SegmentId segment); /* It has been given a block that matches. */
