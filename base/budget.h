/* A capped share of something, taken and given back by any thread. */
#pragma once
#include <stdatomic.h>

#include "base/util.h"

typedef struct Budget {
    uint64_t limit;
    _Atomic uint64_t used;
} Budget;

/* Takes all of the amount or none of it. */
static inline bool budget_take(Budget *budget, uint64_t amount)
{
    if (atomic_fetch_add(&budget->used, amount) + amount <= budget->limit)
        return true;
    budget->used -= amount;
    return false;
}

static inline void budget_give(Budget *budget, uint64_t amount)
{
    budget->used -= amount;
}

static inline uint64_t budget_left(const Budget *budget)
{
    uint64_t used = budget->used;
    return used < budget->limit ? budget->limit - used : 0;
}
