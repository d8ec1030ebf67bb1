/* CRC32C as GCS computes it, and a fast hash for tables. */
#pragma once
#include "base/util.h"

/* Extends crc, which is 0 at the start, over more data. */
uint32_t crc32c(uint32_t crc, const void *data, size_t size);

/* What a piece adds to the CRC of a whole in which bytes_after more follow it. The XOR of that over all the
 * pieces, in any order, is the CRC of the whole. */
uint32_t crc32c_shift(uint32_t crc, uint64_t bytes_after);

uint64_t hash64(const void *data, size_t size, uint64_t seed);
