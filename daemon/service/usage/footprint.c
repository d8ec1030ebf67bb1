#include "daemon/service/usage/footprint.h"

#include <stdatomic.h>

/* A register has the hash in its upper bits, and the size in these. */
#define SIZE_MASK ((uint64_t)FOOTPRINT_SIZE_LIMIT - 1)

void footprint_add(Footprint *footprint, uint64_t block_hash, uint32_t block_size)
{
    _Atomic uint64_t *kept = &footprint->registers[block_hash % FOOTPRINT_REGISTERS];
    uint64_t value = (block_hash & ~SIZE_MASK) | block_size;

    assert(block_size < FOOTPRINT_SIZE_LIMIT);
    /* Two threads may race for a register, which only adds to the error. */
    if (value > atomic_load_explicit(kept, memory_order_relaxed))
        atomic_store_explicit(kept, value, memory_order_relaxed);
}

/* If a register gets n blocks on average, the gap above its greatest hash is 1/n of the range. */
uint64_t footprint_bytes(const Footprint *footprint)
{
    double sizes = 0, gaps = 0;

    for (size_t i = 0; i < FOOTPRINT_REGISTERS; i++) {
        uint64_t value = footprint->registers[i];

        sizes += (double)(value & SIZE_MASK);
        gaps += (double)~value / (double)UINT64_MAX;
    }
    return (uint64_t)(sizes * FOOTPRINT_REGISTERS / gaps);
}
