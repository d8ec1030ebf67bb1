/* The sendfile cache: copies of blocks that are read many times, in huge-page memfds from which the kernel sends
 * without copying.
 *
 * A socket keeps referring to the pages that sendfile() gave it, even after the client's ACK. So a byte of a memfd is
 * written once, and a memfd is released whole, by closing it. Its memory is borrowed from the pool, up to half, and
 * stays charged until the last reference is gone. Thread-safe; a thread of its own does the copying. */
#pragma once
#include "cache/pool/pool.h"

typedef struct SendfileCache SendfileCache;
typedef struct Memfd Memfd;

typedef struct FileRange {
    Memfd *memfd; /* A reference, to keep until the client must have read the bytes. */
    int fd;
    uint64_t file_offset;
    const _Atomic SegmentId *segments; /* By block index: where each is on disk. */
} FileRange;

/* Returns NULL if the pool is too small to share. */
SendfileCache *sendfile_cache_new(BlockPool *pool, uint64_t pool_capacity);
void sendfile_cache_free(SendfileCache *cache); /* No memfd may be referenced. Accepts NULL. */

/* Counts bytes of a ready block that were sent by copying, and has the block copied once that would pay. */
void sendfile_cache_note_sent(SendfileCache *cache, Block *block, uint64_t object_size, uint32_t bytes);

bool sendfile_cache_find(SendfileCache *cache, const ContentId *content, uint64_t offset, uint64_t length,
                         FileRange *ret);
Memfd *memfd_unref(Memfd *memfd); /* Accepts NULL; returns NULL. */
