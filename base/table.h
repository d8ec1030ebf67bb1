/* uthash, for tables whose callers hash a key once to pick both a shard and a bucket. */
#pragma once
#include "base/checksum.h"

#define HASH_FUNCTION(key, length, ret) ((ret) = (unsigned)hash64(key, length, 0))
#include <uthash.h>

/* Every step along a chain is a cache miss, and by default a table grows only when one is ten long. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 5U

/* For a table that lives long. Left to itself, it would double whenever chance made one chain long, without end. */
#define TABLE_ADD(table, key, length, hash, item)                                                  \
    do {                                                                                           \
        if (table)                                                                                 \
            (table)->hh.tbl->noexpand = (table)->hh.tbl->num_items < (table)->hh.tbl->num_buckets; \
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, table, key, length, (unsigned)(hash), item);               \
    } while (0)

#define SHARD_COUNT 64

/* uthash takes the low bits. */
static inline size_t shard_of(uint64_t hash)
{
    return (hash >> 32) % SHARD_COUNT;
}
