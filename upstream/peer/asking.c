#include "upstream/peer/asking.h"

#include "base/checksum.h"

#define COUNTS 16384

static _Atomic int counts[COUNTS];

static _Atomic int *count_of(const char *key, uint64_t stripe)
{
    return &counts[hash64(key, strlen(key), stripe) % COUNTS];
}

void asking_count(const char *key, uint64_t stripe, int change)
{
    *count_of(key, stripe) += change;
}

bool asking_has(const char *key, uint64_t stripe)
{
    return *count_of(key, stripe) > 0;
}
