/* The scanner: one thread that walks the index, to measure, evict or pin all that is cached under a prefix. It runs
 * one scan at a time, in steps so short that no worker waits long for the index. */
#pragma once
#include "cache/cache.h"
#include "cache/key.h"

typedef struct Scanner Scanner;

typedef struct Selection {
    const char *key; /* "bucket/name" */
    bool is_prefix;  /* Every key that begins so. */
} Selection;

/* The caller keeps it, and its string, until done() has run on the worker's loop. Draining cuts it short. */
typedef struct CacheScan {
    Selection selection; /* Not for cache_set_pins(). */
    void (*done)(struct CacheScan *scan);

    /* What was found on disk. Each generation of a name is an object. */
    uint64_t objects;       /* With any bytes there, or with none to keep. */
    uint64_t whole_objects; /* With all of them. */
    uint64_t bytes;
    uint64_t pinned_bytes; /* Of those, in pinned segments. */
    uint64_t owned_bytes;  /* Of those, in this node's own stripes. */

    /* The cache's own. */
    void (*run)(Scanner *scanner, struct CacheScan *scan);
    CacheWorker *worker;
    Task task;
} CacheScan;

void cache_measure(CacheWorker *worker, CacheScan *scan);

/* Forgets the names and their bytes, and counts what there was. It leaves the pins themselves to cache_set_pins(). */
void cache_evict(CacheWorker *worker, CacheScan *scan);

/* Lets whoever fetches unasked hold an eviction back, since a fetch under way would bring its name back. The guard runs
 * on the evicting worker, and returns whether it will post the retry. Set it before the workers start. */
typedef bool (*EvictionGuard)(void *context, const char *prefix, Task *retry);
void cache_guard_evictions(Cache *cache, EvictionGuard guard, void *context);

/* For cache/ only. The thread calls upkeep() before every scan, after scanner_wake(), and at least once a minute. */
Scanner *scanner_new(Cache *cache, void (*upkeep)(Scanner *scanner, Cache *cache));
void scanner_free(Scanner *scanner);
void scanner_wake(Scanner *scanner);
void scanner_submit(CacheWorker *worker, CacheScan *scan, void (*run)(Scanner *scanner, CacheScan *scan));

/* The rest is for the scanner's thread. Both actions may be NULL. */
typedef struct ScanActions {
    void (*on_block)(Cache *cache, SegmentId segment); /* For each block on disk, before it is counted. */
    void (*on_name)(Scanner *scanner, Slice key);      /* For each name's record, after its blocks. */
} ScanActions;

/* A walk sees committed records only, so this comes first. It gives up after some seconds. */
void scanner_await_commits(Scanner *scanner);

/* Adds what it finds to the scan's counts. */
void scanner_walk(Scanner *scanner, const Selection *selection, ScanActions actions, CacheScan *scan);
bool scanner_is_cut_short(const Scanner *scanner);
