#include "cache/names/listing_facts.h"

#include "base/lock.h"
#include "base/table.h"

#define WAYS 8

typedef struct FactSlot {
    uint64_t fingerprint;
    Ticket ticket;
} FactSlot;

struct ListingFacts {
    Lock locks[SHARD_COUNT];
    uint64_t seed;
    size_t set_count;
    FactSlot (*sets)[WAYS];
};

ListingFacts *facts_new(uint64_t memory)
{
    ListingFacts *facts = xnew(ListingFacts);

    facts->seed = random_u64();
    facts->set_count = MAX(1, memory / sizeof(*facts->sets));
    facts->sets = xcalloc(facts->set_count, sizeof(*facts->sets));
    return facts;
}

void facts_free(ListingFacts *facts)
{
    free(facts->sets);
    free(facts);
}

static size_t subject_length(Fact fact, const char *key)
{
    if (fact == FACT_LISTINGS_FAIL)
        return strcspn(key, "/");
    return fact == FACT_READABLE || fact == FACT_UNLISTABLE ? (size_t)(strrchr(key, '/') - key) : strlen(key);
}

/* The set and the fingerprint come from separate hashes, so that a false match needs both to collide. */
static size_t locate(const ListingFacts *facts, Fact fact, const char *key, const ObjectInfo *info,
                     uint64_t *ret_fingerprint)
{
    const uint64_t details[] = {fact, info ? info->generation : 0, info ? info->metageneration : 0};
    size_t length = subject_length(fact, key);

    *ret_fingerprint = hash64(key, length, hash64(details, sizeof(details), facts->seed));
    return hash64(key, length, fact) % facts->set_count;
}

void facts_put(ListingFacts *facts, Fact fact, const char *key, const ObjectInfo *info, Ticket ticket)
{
    uint64_t fingerprint;
    size_t set = locate(facts, fact, key, info, &fingerprint);
    LOCK_SCOPE(&facts->locks[set % SHARD_COUNT]);
    FactSlot *oldest = facts->sets[set];

    for (FactSlot *slot = facts->sets[set]; slot < facts->sets[set] + WAYS; slot++) {
        if (slot->fingerprint == fingerprint) {
            slot->ticket = ticket == 0 ? 0 : MAX(slot->ticket, ticket);
            return;
        }
        if (slot->ticket < oldest->ticket)
            oldest = slot;
    }
    if (ticket != 0)
        *oldest = (FactSlot){fingerprint, ticket};
}

Ticket facts_get(ListingFacts *facts, Fact fact, const char *key, const ObjectInfo *info)
{
    uint64_t fingerprint;
    size_t set = locate(facts, fact, key, info, &fingerprint);
    LOCK_SCOPE(&facts->locks[set % SHARD_COUNT]);

    for (const FactSlot *slot = facts->sets[set]; slot < facts->sets[set] + WAYS; slot++)
        if (slot->fingerprint == fingerprint)
            return slot->ticket;
    return 0;
}
