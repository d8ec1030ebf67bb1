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
    uint64_t used = budget->used;

    while (amount <= budget->limit && used <= budget->limit - amount)
        if (atomic_compare_exchange_weak(&budget->used, &used, used + amount))
            return true;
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
