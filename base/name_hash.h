/* How the daemon's log of changes names "bucket/name" to a mount. The two may be of different releases, so this must
 * never change. */
#pragma once
#include "base/checksum.h"

#define ALL_NAMES ((uint64_t)0)

static inline uint64_t name_hash(const char *key, size_t length)
{
    return hash64(key, length, 0);
}
