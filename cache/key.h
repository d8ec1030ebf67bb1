/* How cached bytes are named and where they lie. These layouts are part of the disk format. */
#pragma once
#include "base/util.h"

#define BLOCK_BYTES MIB
#define CHUNK_BYTES (16 * KIB) /* The unit of checksums, and so the least that is read from a disk. */
#define CHUNKS_PER_BLOCK (BLOCK_BYTES / CHUNK_BYTES)
#define IO_ALIGNMENT (4 * KIB)

/* Names the bytes of one version of one object, and is never used again. */
typedef struct ContentId {
    uint64_t run; /* Random, drawn when the daemon starts. */
    uint64_t serial;
} ContentId;

typedef struct BlockKey {
    ContentId content;
    uint64_t index;
} BlockKey;

/* Random above the number of its slot, so that an address in an evicted segment matches nothing. */
typedef uint64_t SegmentId;
#define SEGMENT_SLOT_BITS 20
#define SEGMENT_NONE ((SegmentId)0)
#define SEGMENT_PENDING ((SegmentId)1)

static inline uint32_t segment_slot(SegmentId segment)
{
    return segment & ((1U << SEGMENT_SLOT_BITS) - 1);
}

/* A block on disk. The checksums are kept here, in the index, so that they also prove whose bytes were read. */
typedef struct Location {
    SegmentId segment;
    uint32_t offset;
    uint32_t chunk_crcs[CHUNKS_PER_BLOCK];
} Location;

static inline size_t chunk_count(uint64_t size)
{
    return DIV_ROUND_UP(size, CHUNK_BYTES);
}

/* The part of a Location that a block of that size uses. */
static inline size_t location_size(uint64_t block_size)
{
    return offsetof(Location, chunk_crcs) + chunk_count(block_size) * sizeof(uint32_t);
}
