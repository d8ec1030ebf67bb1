/* The bytes of one generation of an object, apart from where its blocks are. Reference-counted and thread-safe. */
#pragma once
#include <stdatomic.h>

#include <sys/queue.h>

#include "base/clock.h"
#include "base/lock.h"
#include "cache/key.h"
#include "cache/origin.h"

/* Beyond what the origin can store, so that a wrong size cannot ask for any amount of memory. */
#define CONTENT_BYTES_MAX (8192 * GIB)

typedef struct Content {
    _Atomic unsigned references;
    _Atomic bool is_condemned; /* It failed the origin's checksum. */
    bool is_nameless;          /* It is being uploaded, so no name leads to it yet. */
    bool has_crc32c;
    uint32_t crc32c;
    _Atomic unsigned cold_readers; /* Streaming it from the origin. */
    ContentId id;
    uint64_t size;
    uint64_t lasting_hash;   /* The same if the object is dropped and fetched again. */
    _Atomic nsec_t saved_at; /* When a block last had its name saved along with it. */

    Lock lock;
    struct Tally *tally;
    LIST_HEAD(, Fill) fills; /* Under way, and not demanded from the start. */
    uint8_t *touches;        /* Of each block, by sparse reads. */
    uint32_t dense_blocks;   /* That sparse reads have touched in several places. */
    struct Cursors *cursors; /* Read-ahead's. One allocation. */
    uint8_t location[];      /* For an object of one block, as in the index. */
} Content;

Content *content_new(ContentId id, const char *key, const ObjectInfo *info);
Content *content_ref(Content *content);
Content *content_unref(Content *content); /* Accepts NULL; returns NULL. */
DEFINE_CLEANUP(Content *, content_unref)

/* The memory that it may come to take. */
size_t content_cost(const Content *content);

static inline uint64_t content_block_count(const Content *content)
{
    return DIV_ROUND_UP(content->size, BLOCK_BYTES);
}

static inline uint32_t content_block_size(const Content *content, uint64_t index)
{
    return MIN(BLOCK_BYTES, content->size - index * BLOCK_BYTES);
}

static inline bool content_is_small(const Content *content)
{
    return content->size <= BLOCK_BYTES;
}

/* Takes note of a block's CRC. Returns false if all blocks have been seen and do not add up to the origin's CRC. */
bool content_tally(Content *content, uint64_t index, uint32_t crc);
