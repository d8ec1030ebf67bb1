#include "base/checksum.h"

#include <isa-l/crc.h>
#include <limits.h>
#include <xxhash.h>

/* Polynomials are bit-reversed, as in the CRC itself: the top bit is x^0. */
#define CASTAGNOLI 0x82f63b78U
#define X_TO_THE_8 (1U << 23)

/* byte_shifts[n] moves a CRC over 2^n bytes. */
static uint32_t byte_shifts[64];

static uint32_t multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;

    for (; a; a <<= 1) {
        product ^= b & -(a >> 31);
        b = (b >> 1) ^ (CASTAGNOLI & -(b & 1));
    }
    return product;
}

__attribute__((constructor)) static void compute_byte_shifts(void)
{
    byte_shifts[0] = X_TO_THE_8;
    for (size_t n = 1; n < ELEMENTSOF(byte_shifts); n++)
        byte_shifts[n] = multiply(byte_shifts[n - 1], byte_shifts[n - 1]);
}

uint32_t crc32c(uint32_t crc, const void *data, size_t size)
{
    assert(size <= INT_MAX);
    return ~crc32_iscsi((unsigned char *)data, (int)size, ~crc);
}

uint32_t crc32c_shift(uint32_t crc, uint64_t bytes_after)
{
    for (; bytes_after && crc; bytes_after &= bytes_after - 1)
        crc = multiply(crc, byte_shifts[__builtin_ctzll(bytes_after)]);
    return crc;
}

uint64_t hash64(const void *data, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, size, seed);
}
