/* Placement: which member of a group owns which bytes. Every member gets a score for every stripe, and the highest owns
 * it (rendezvous hashing). A score depends on no list of members, so nodes whose lists differ agree on the order of the
 * members that both know. All releases must compute the same, or an upgrade would empty the cache. Pure. */
#pragma once
#include "cache/origin.h"

uint64_t placement_hash_member(const char *node_name);

/* The key is "bucket/name". The owner of stripe 0 owns the name. */
uint64_t placement_hash_stripe(const char *key, uint64_t stripe);

/* For one stripe, members with different hashes never score alike. */
uint64_t placement_score(uint64_t stripe_hash, uint64_t member_hash);

/* Stores the indexes of the best members in ret, the owner's first, and returns how many: at most `wanted`. */
size_t placement_rank(uint64_t stripe_hash, const uint64_t *member_hashes, size_t count, size_t *ret, size_t wanted);

/* The rank, from 1 to the square root of the count, of the member that relays a hot stripe to that asker. The owner's
 * rank is 0. There must be at least two members. */
size_t placement_relay_rank(uint64_t stripe_hash, uint64_t asker_hash, size_t count);
