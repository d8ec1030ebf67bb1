/* Filling blocks from the origin.
 *
 * A run is some neighbouring blocks that one reply fills. A look-up fills the first run of an object, and a fill any
 * other. Either belongs to its blocks and not to a client, and so never pauses for one. */
#pragma once
#include "cache/parts.h"

#define RUN_BLOCKS_MAX 16

/* A zeroed Run is empty. */
typedef struct Run {
    Version *version;
    uint64_t first;
    size_t count;
    Block *blocks[RUN_BLOCKS_MAX]; /* NULL once finished, and for those that were cached already. */
    bool first_is_demanded;        /* Every other block holds a page of the share until it is finished. */
    uint64_t position;             /* Of the next byte to arrive. */
    uint64_t lead_bytes;           /* As in a Call. */
    unsigned damaged_tries;        /* Of an object of one block, which can be checked before anyone sees it. */
    Share share;                   /* SHARE_READ_AHEAD, unless it is changed while the run is empty. */
    CallRoute route;               /* As in a Call. */
} Run;

/* Starts a run with no blocks yet. */
void run_begin_at(Run *run, Version *version, uint64_t first, bool first_is_demanded);

/* Adds the next block. Returns 0, -EEXIST if it is cached, -EXDEV if it may have another owner than the run, or
 * ERROR_NO_MEMORY if the pool or the share is spent. */
int run_extend(Run *run, Cache *cache);

/* The object's offset at which the run ends. */
uint64_t run_end_offset(const Run *run);

/* For the counters of read-ahead, before any bytes arrive. */
void run_count_as_ahead(Run *run);

/* For a Call's place() and received(). */
void *run_place(const Run *run);
void run_receive(Run *run, CacheWorker *worker, const Call *call, const void *data, size_t size);

/* Fails the blocks that are still missing, or has them fetched again, and leaves the run empty. */
void run_end(Run *run, CacheWorker *worker, ReadError error);

/* Fetches a run of a known version. Takes the run over, and leaves the caller's empty. A demand is fetched on this
 * worker, and workers take turns at the rest. */
void fill_start(CacheWorker *worker, Run *run, Priority priority);
/* The same for one block that the caller has acquired, as a demand. */
void fill_block(CacheWorker *worker, Version *version, Block *block, bool holds_share);
void fill_block_by_route(CacheWorker *worker, Version *version, Block *block, bool holds_share, CallRoute route);

/* How many blocks a run should have, of a window that would like to be fetched in that many runs at once. */
uint64_t fill_run_length(CacheWorker *worker, uint64_t window_blocks, uint64_t runs_per_window);

/* Both from any thread. */
void fill_promote(Content *content, Block *block);     /* A reader waits for that block. */
void fill_cancel(Content *content, Priority priority); /* What was fetched at that priority is no longer wanted. */

/* For any fetch of a known version: whether the answer brings the bytes that were asked for, and what its error means
 * to readers. An error that shows the version to be gone, or no longer readable, also ends the trust in it. */
bool fill_is_answered(const Version *version, const Call *call, const Answer *answer);
ReadError fill_note_error(Cache *cache, const Version *version, ReadError error);
