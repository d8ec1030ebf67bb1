/* Read-ahead within an object: from the origin in parallel runs, and from disk a few blocks ahead.
 *
 * It only tries for memory, and advances only as the client consumes. The window is small enough that an abandoned
 * download wastes at most 64 MiB, or twice what its client had read. */
#pragma once
#include "cache/parts.h"
#include "cache/prefetch/cursors.h"

typedef struct Streams Streams;

Streams *streams_new(void); /* One allocation. */

/* The most that one stream may have on its way, with the others that are being fetched just now. */
uint64_t ahead_allowance(const Cache *cache);

/* A request for the bytes from start to end has reached the offset. The frontier is the request's own. */
void read_ahead(CacheWorker *worker, Version *version, uint64_t start, uint64_t offset, uint64_t end,
                Frontier *frontier, Trail *trail);

/* Fetches the beginning of an object that nobody has asked for. */
void read_ahead_guess(CacheWorker *worker, Version *version, uint64_t bytes);
