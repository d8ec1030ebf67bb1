/* Memory that the cache lends out a block at a time, from the share of read-ahead. Thread-safe. */
#pragma once
#include "cache/cache.h"

#define SCRATCH_BYTES MIB

typedef struct Scratch {
    uint8_t *data;
    struct Block *block;
} Scratch;

/* How many can be out at once, if nothing is being read ahead. */
size_t scratch_limit(const Cache *cache);

/* Returns false if there is none just now. Give all back before cache_close(). */
bool scratch_take(Cache *cache, Scratch *ret);
void scratch_give(Cache *cache, Scratch *scratch);
