#include "base/charged_buffer.h"

static size_t charge_for(size_t capacity)
{
    return MAX(capacity, SPOOL_FREE_BYTES) - SPOOL_FREE_BYTES;
}

bool spool_reserve(Spool *spool, size_t capacity)
{
    if (capacity <= spool->capacity)
        return true;

    size_t charge = charge_for(capacity) - charge_for(spool->capacity);
    if (charge > 0 && !budget_take(spool->budget, charge))
        return false;
    spool->data = xrealloc(spool->data, capacity);
    spool->capacity = capacity;
    return true;
}

bool spool_append(Spool *spool, const void *data, size_t size)
{
    size_t needed = spool->size + size;

    if (size == 0)
        return true;
    if (needed > spool->capacity && !spool_reserve(spool, MAX(needed, spool->capacity + spool->capacity / 2)) &&
        !spool_reserve(spool, needed))
        return false;
    memcpy(spool->data + spool->size, data, size);
    spool->size = needed;
    return true;
}

size_t spool_take(Spool *spool, void *out, size_t size)
{
    size_t count = MIN(size, spool_pending(spool));

    if (count > 0)
        memcpy(out, spool->data + spool->taken, count);
    spool->taken += count;
    return count;
}

void spool_forget_taken(Spool *spool)
{
    if (spool->taken == 0)
        return;
    spool->size -= spool->taken;
    memmove(spool->data, spool->data + spool->taken, spool->size);
    spool->taken = 0;
}

void spool_clear(Spool *spool)
{
    budget_give(spool->budget, charge_for(spool->capacity));
    free(spool->data);
    *spool = (Spool){.budget = spool->budget};
}
