/* Gets a block that a reader needs now: from RAM, from a fill under way, from disk, or from the origin. */
#pragma once
#include "cache/parts.h"

typedef struct Demand {
    uint64_t offset, length; /* Of the object, within one block. */
    bool is_scattered;       /* The rest of the block is unlikely to be read. */
    bool is_sparse;          /* So is the whole request, which is short. */
    bool avoids_disk;
    CallRoute route;
} Demand;

/* Stores a reference to a block or fragment, which may still be filling. Returns 1 if it started the fill, 0 if not,
 * and ERROR_NO_MEMORY if every page is pinned. */
int block_get(CacheWorker *worker, Version *version, const Demand *demand, Block **ret);

/* Tells the disks' evictor that the block has been read. The segment is SEGMENT_NONE for one that was just fetched. */
void block_note_visit(Cache *cache, const Version *version, uint64_t index, SegmentId segment);
