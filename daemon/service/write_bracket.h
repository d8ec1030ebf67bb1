/* Every request that may change names in GCS is sent inside a write bracket, so that no read can pass it with an older
 * version. Open it before the request leaves, and close it before the client can see the reply. Neither waits. */
#pragma once

#include "cache/cache.h"
#include "protocol/changes.h"

typedef enum WriteResult {
    WRITE_UNSEEN,  /* GCS never got it, or never let it in. */
    WRITE_REFUSED, /* GCS answered that it has failed. */
    WRITE_DONE,
    WRITE_IN_DOUBT, /* It may take effect even later. */
} WriteResult;

/* A zeroed one is closed. */
typedef struct WriteBracket {
    Cache *cache; /* NULL while it is closed. */
    const Change *changes;
    size_t count;
} WriteBracket;

/* The changes must last until it is closed. */
void write_bracket_open(WriteBracket *bracket, Cache *cache, const Change *changes, size_t count);
void write_bracket_close(WriteBracket *bracket, WriteResult result);

static inline bool write_bracket_is_open(const WriteBracket *bracket)
{
    return bracket->cache;
}
