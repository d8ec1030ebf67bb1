/* Read-ahead within an object: from the origin in parallel runs, and from disk a few blocks ahead.
 *
 * A reader has a window in front of it. The window doubles when the reader has to wait for the origin, and shrinks
 * slowly while it does not, so it follows the reader's pace. It is at most as large as what has been read, plus a first
 * window that is learnt from earlier downloads. Read-ahead only tries for memory. */
#pragma once

#include "cache/cache.h"
#include "cache/names/version.h"
#include "cache/pool/pool.h"
#include "cache/prefetch/cursors.h"

/* One request's progress. Its reader zeroes it and sets the first part. */
typedef struct Ahead {
    uint64_t start, end;
    bool forbids_guesses;
    bool expects_all; /* Its client is going to read the whole object, in some order. */

    Trail trail;
    Frontier frontier;
    bool is_cold; /* It counts among the readers that share the memory. */
} Ahead;

typedef struct Streams Streams;

Streams *streams_new(void); /* One allocation. */

/* The most that one stream may have on its way, with the others that are being fetched just now. */
uint64_t ahead_allowance(const Cache *cache);

/* Whether the request is short, and no part of a scan. Call it after cursors_follow(). */
bool ahead_is_sparse(const Ahead *ahead);

/* The request has reached the offset, which is in that block. */
void read_ahead(CacheWorker *worker, Version *version, Ahead *ahead, uint64_t offset, const Block *block);
/* Cancels what nobody wants any more, and learns from how the request ended. */
void read_ahead_end(CacheWorker *worker, Version *version, Ahead *ahead, bool is_complete);

/* The blocks of a peer's request that are still to be sent. */
typedef struct PeerSpan {
    uint64_t from, to;
    uint64_t lead_bytes; /* These three as in a Call. */
    Priority priority;
    CallRoute route;
    bool may_fetch;
} PeerSpan;

/* Fetches those that are missing, as far as SHARE_PEERS goes, and loads the next few from disk. */
void read_ahead_for_peer(CacheWorker *worker, Version *version, const PeerSpan *peer, Frontier *frontier);

/* Loads the block if it is only on disk. Returns false if there is no memory for it. */
bool read_ahead_load(CacheWorker *worker, Version *version, uint64_t index);

/* Fetches the beginning of an object that nobody has asked for. */
void read_ahead_guess(CacheWorker *worker, Version *version, uint64_t bytes);
