#include "upstream/peer/placement.h"

#include "base/checksum.h"

/* The finalizer of SplitMix64. It is a bijection, so scores have no ties to break. */
static uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

uint64_t placement_hash_member(const char *node_name)
{
    return hash64(node_name, strlen(node_name), 0);
}

uint64_t placement_hash_stripe(const char *key, uint64_t stripe)
{
    return hash64(key, strlen(key), stripe);
}

uint64_t placement_score(uint64_t stripe_hash, uint64_t member_hash)
{
    return mix(stripe_hash ^ member_hash);
}

size_t placement_rank(uint64_t stripe_hash, const uint64_t *member_hashes, size_t count, size_t *ret, size_t wanted)
{
    uint64_t lowest_kept = 0;
    size_t kept = 0;

    for (size_t i = 0; i < count && wanted > 0; i++) {
        uint64_t score = placement_score(stripe_hash, member_hashes[i]);

        if (kept == wanted && score <= lowest_kept)
            continue;
        kept = MIN(kept + 1, wanted);

        size_t place = kept - 1;
        for (; place > 0 && placement_score(stripe_hash, member_hashes[ret[place - 1]]) < score; place--)
            ret[place] = ret[place - 1];
        ret[place] = i;
        lowest_kept = placement_score(stripe_hash, member_hashes[ret[kept - 1]]);
    }
    return kept;
}

size_t placement_relay_rank(uint64_t stripe_hash, uint64_t asker_hash, size_t count)
{
    size_t relays = 1;

    assert(count >= 2);
    while (relays * relays < count && relays < count - 1)
        relays++;

    /* Mixed once more, so that the choice does not follow the asker's own rank. */
    return 1 + mix(placement_score(stripe_hash, asker_hash)) % relays;
}
