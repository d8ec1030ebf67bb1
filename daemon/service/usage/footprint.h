/* An estimate, within about 5%, of how many bytes the distinct blocks that a job has read take together.
 *
 * Each block falls into one register by its hash, and a register keeps the block with the greatest hash. How great
 * those are tells how many blocks there were, and the blocks that are kept are a fair sample of their sizes.
 * Thread-safe without a lock, and a block that is read again writes nothing. A zeroed Footprint is empty. */
#pragma once
#include "base/util.h"

#define FOOTPRINT_REGISTERS 1024
#define FOOTPRINT_SIZE_LIMIT (16 * MIB)

typedef struct Footprint {
    _Atomic uint64_t registers[FOOTPRINT_REGISTERS];
} Footprint;

/* The size is that of the whole block, and not 0. */
void footprint_add(Footprint *footprint, uint64_t block_hash, uint32_t block_size);
uint64_t footprint_bytes(const Footprint *footprint);
