/* Preloading: brings whole objects onto the disks, for nobody who is waiting.
 *
 * Bytes count against one window from when they are asked for until they are written, so a slow disk slows the fetching
 * instead of having its writes skipped. In a group, a node preloads its *share* of an object: the stripes that it owns.
 * A Preloader belongs to one worker, and shares its fetches out to the others. */
#pragma once
#include "cache/fetch/resolve.h"

typedef struct Preloader Preloader;

typedef struct PreloadTotals {
    uint64_t stored_bytes;  /* Found on disk, or put there. */
    uint64_t fetched_bytes; /* Asked of the origin. */
} PreloadTotals;

/* The caller zeroes it, fills in the first part, and keeps it until done(). */
typedef struct Preload {
    const char *key;
    nsec_t ttl;
    Priority priority;         /* PRIORITY_GUESS, or PRIORITY_BACKGROUND for what was ordered. */
    uint64_t generation, size; /* As listed, or 0. The size is set once it is known. */
    PreloadTotals *totals;
    bool takes_all_stripes; /* The others are read through their owners, and count as stored once they have come. */

    /* Called once its size and share are known. Returns the most of the share that is wanted. */
    uint64_t (*sized)(struct Preload *preload);

    /* Once and last. ERROR_VERSION_GONE means that it keeps being replaced. */
    void (*done)(struct Preload *preload, ReadError error);

    bool is_cancelled; /* May be set at any time. */

    uint64_t share; /* Bytes. */

    Preloader *owner;
    uint64_t *stripes; /* Of the share, in order; NULL if it is the whole object. */
    Resolve resolve;
    Task wake;
    Version *version;  /* NULL while it is being resolved. */
    ContentId content; /* Of the blocks that are counted as stored. */
    bool is_sized, holds_pages;
    uint64_t bytes_max;
    uint64_t stored, asked, wanted; /* Blocks of the share: each of these counts from its first. */
    uint64_t fetched_to;            /* No block from here on has been fetched. */
    uint64_t charge;
    unsigned failures, restarts;
    nsec_t rewritten_at;
    TAILQ_ENTRY(Preload) link;
} Preload;

/* The callback runs whenever there may be room for more. */
Preloader *preloader_new(CacheWorker *worker, void (*may_have_room)(void *context), void *context);
void preloader_free(Preloader *preloader); /* Must be idle. */

/* The bytes that the disks can hold. A disk that is only slow for the moment counts. 0 if nothing can be stored. */
uint64_t preloader_capacity(const Preloader *preloader);

/* The bytes of that object that this node owns. */
uint64_t preloader_share(const Preloader *preloader, const char *key, uint64_t size);

bool preloader_has_room(const Preloader *preloader);

/* Objects get the window in the order in which they are started. No callback runs inside this call. */
void preload_start(Preloader *preloader, Preload *preload);
