#include "daemon/peer/hot_stripes.h"

#include "base/clock.h"
#include "base/lock.h"
#include "upstream/peer/placement.h"

#define SLOTS 4096
#define COPIES_MAX 8
#define WINDOW (10 * SECOND)

typedef struct Slot {
    uint64_t stripe_hash, promised;
    nsec_t ends_at;
} Slot;

struct HotStripes {
    Lock lock;
    Slot slots[SLOTS];
};

HotStripes *hot_stripes_new(void)
{
    return xnew(HotStripes);
}

bool hot_stripes_promise(HotStripes *stripes, const char *key, uint64_t object_size, uint64_t offset, uint64_t length)
{
    uint64_t hash = placement_hash_stripe(key, stripe_at(offset));
    uint64_t stripe_size = MIN(object_size - ROUND_DOWN(offset, STRIPE_BYTES), STRIPE_BYTES);
    nsec_t now = clock_now();
    LOCK_SCOPE(&stripes->lock);
    Slot *slot = &stripes->slots[hash % SLOTS];

    if (slot->stripe_hash != hash || now >= slot->ends_at)
        *slot = (Slot){hash, 0, now + WINDOW};
    if (slot->promised >= COPIES_MAX * stripe_size)
        return false;
    slot->promised += length;
    return true;
}
