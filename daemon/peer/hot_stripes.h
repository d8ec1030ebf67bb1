/* Hot stripes: how much of each stripe this node has lately promised to its peers. Thread-safe. */
#pragma once
#include "base/util.h"

typedef struct HotStripes HotStripes;

HotStripes *hot_stripes_new(void); /* One allocation. */

/* Counts that many bytes as promised, unless the stripe is hot already. Returns whether it did. */
bool hot_stripes_promise(HotStripes *stripes, const char *key, uint64_t object_size, uint64_t offset, uint64_t length);
