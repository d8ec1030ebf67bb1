/* uthash, for tables whose callers hash a key once to pick both a shard and a bucket. */
#pragma once
#include "base/checksum.h"

#define HASH_FUNCTION(key, length, ret) ((ret) = (unsigned)hash64(key, length, 0))
#include <uthash.h>

/* Every step along a chain is a cache miss, and by default a table grows only when one is ten long. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 5U

#define SHARD_COUNT 64

/* uthash takes the low bits. */
static inline size_t shard_of(uint64_t hash)
{
    return (hash >> 32) % SHARD_COUNT;
}
