/* Bytes on their way through the daemon, in memory that is charged to a budget.
 *
 * The first SPOOL_FREE_BYTES are part of what a connection costs, so an empty spool always has that much room. */
#pragma once
#include "base/budget.h"

#define SPOOL_FREE_BYTES (32 * KIB)

typedef struct Spool {
    Budget *budget; /* The rest starts zeroed. */
    char *data;
    size_t size, capacity;
    size_t taken; /* Bytes before this have been passed on, but are kept until spool_forget_taken(). */
} Spool;

static inline size_t spool_pending(const Spool *spool)
{
    return spool->size - spool->taken;
}

/* Both grow it if they must, and return false, adding nothing, if the budget refuses. */
bool spool_reserve(Spool *spool, size_t capacity);
bool spool_append(Spool *spool, const void *data, size_t size);

/* Copies out pending bytes, and returns how many. */
size_t spool_take(Spool *spool, void *out, size_t size);
void spool_forget_taken(Spool *spool);

/* Frees the memory and leaves the spool empty. */
void spool_clear(Spool *spool);
