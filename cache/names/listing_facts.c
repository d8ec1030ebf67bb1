#include "cache/names/listing_facts.h"

#include "base/lock.h"
#include "base/table.h"

#define WAYS 8

typedef struct Voucher {
    uint64_t fingerprint;
    Ticket ticket;
} Voucher;

struct Vouchers {
    Lock locks[SHARD_COUNT];
    uint64_t seed;
    size_t set_count;
    Voucher (*sets)[WAYS];
};

Vouchers *vouchers_new(uint64_t memory)
{
    Vouchers *vouchers = xnew(Vouchers);

    vouchers->seed = random_u64();
    vouchers->set_count = MAX(1, memory / sizeof(*vouchers->sets));
    vouchers->sets = xcalloc(vouchers->set_count, sizeof(*vouchers->sets));
    return vouchers;
}

void vouchers_free(Vouchers *vouchers)
{
    free(vouchers->sets);
    free(vouchers);
}

static size_t subject_length(Fact fact, const char *key)
{
    if (fact == FACT_LISTINGS_FAIL)
        return strcspn(key, "/");
    return fact == FACT_READABLE || fact == FACT_UNLISTABLE ? (size_t)(strrchr(key, '/') - key) : strlen(key);
}

/* The set and the fingerprint come from separate hashes, so that a false match needs both to collide. */
static size_t locate(const Vouchers *vouchers, Fact fact, const char *key, const ObjectInfo *info,
                     uint64_t *ret_fingerprint)
{
    const uint64_t details[] = {fact, info ? info->generation : 0, info ? info->metageneration : 0};
    size_t length = subject_length(fact, key);

    *ret_fingerprint = hash64(key, length, hash64(details, sizeof(details), vouchers->seed));
    return hash64(key, length, fact) % vouchers->set_count;
}

void vouchers_put(Vouchers *vouchers, Fact fact, const char *key, const ObjectInfo *info, Ticket ticket)
{
    uint64_t fingerprint;
    size_t set = locate(vouchers, fact, key, info, &fingerprint);
    LOCK_SCOPE(&vouchers->locks[set % SHARD_COUNT]);
    Voucher *oldest = vouchers->sets[set];

    for (Voucher *voucher = vouchers->sets[set]; voucher < vouchers->sets[set] + WAYS; voucher++) {
        if (voucher->fingerprint == fingerprint) {
            voucher->ticket = ticket == 0 ? 0 : MAX(voucher->ticket, ticket);
            return;
        }
        if (voucher->ticket < oldest->ticket)
            oldest = voucher;
    }
    if (ticket != 0)
        *oldest = (Voucher){fingerprint, ticket};
}

Ticket vouchers_get(Vouchers *vouchers, Fact fact, const char *key, const ObjectInfo *info)
{
    uint64_t fingerprint;
    size_t set = locate(vouchers, fact, key, info, &fingerprint);
    LOCK_SCOPE(&vouchers->locks[set % SHARD_COUNT]);

    for (const Voucher *voucher = vouchers->sets[set]; voucher < vouchers->sets[set] + WAYS; voucher++)
        if (voucher->fingerprint == fingerprint)
            return voucher->ticket;
    return 0;
}
