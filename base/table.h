/* uthash, for tables whose callers hash a key once to pick both a shard and a bucket. */
#pragma once
#include "base/checksum.h"

#define HASH_FUNCTION(key, length, ret) ((ret) = (unsigned)hash64(key, length, 0))
#include <uthash.h>

#define SHARD_COUNT 64

/* uthash takes the low bits. */
static inline size_t shard_of(uint64_t hash)
{
    return (hash >> 32) % SHARD_COUNT;
}
