/* Shelves: copies of blocks that are read many times, in huge-page memfds from which the kernel sends without copying.
 *
 * A socket keeps referring to the pages that sendfile() gave it, even after the client's ACK. So a byte of a shelf is
 * written once, and a shelf is released whole, by closing it. Its memory is borrowed from the pool, up to half, and
 * stays charged until the last reference is gone. Thread-safe; a thread of its own does the copying. */
#pragma once
#include "cache/pool/pool.h"

typedef struct Shelves Shelves;
typedef struct Shelf Shelf;

typedef struct ShelvedRange {
    Shelf *shelf; /* A reference, to keep until the client must have read the bytes. */
    int fd;
    uint64_t file_offset;
    const _Atomic SegmentId *segments; /* By block index: where each is on disk. */
} ShelvedRange;

/* Returns NULL if the pool is too small to share. */
Shelves *shelves_new(BlockPool *pool, uint64_t pool_capacity);
void shelves_free(Shelves *shelves); /* No shelf may be referenced. Accepts NULL. */

/* Counts bytes of a ready block that were sent by copying, and has the block shelved once that would pay. */
void shelves_note_sent(Shelves *shelves, Block *block, uint64_t object_size, uint32_t bytes);

bool shelves_find(Shelves *shelves, const ContentId *content, uint64_t offset, uint64_t length, ShelvedRange *ret);
Shelf *shelf_unref(Shelf *shelf); /* Accepts NULL; returns NULL. */
