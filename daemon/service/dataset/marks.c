#include "daemon/service/dataset/marks.h"

#include <stdatomic.h>

#define WAYS 8

/* An entry is a fingerprint, an owner and a state, from the high bits down. */
#define STATE_BITS 2
#define MARK_BITS (STATE_BITS + 8)

typedef _Atomic uint32_t Entry;

struct Marks {
    size_t set_count;
    Entry (*sets)[WAYS];
};

Marks *marks_new(uint64_t memory)
{
    Marks *marks = xnew(Marks);

    marks->set_count = MAX(1, memory / sizeof(*marks->sets));
    marks->sets = xcalloc(marks->set_count, sizeof(*marks->sets));
    return marks;
}

void marks_free(Marks *marks)
{
    free(marks->sets);
    free(marks);
}

static Entry *set_of(const Marks *marks, uint64_t hash)
{
    return marks->sets[(uint32_t)hash * marks->set_count >> 32];
}

static uint32_t fingerprint_of(uint64_t hash)
{
    return hash >> (32 + MARK_BITS);
}

static Mark decode(uint32_t entry)
{
    return (Mark){entry & ((1U << STATE_BITS) - 1), (uint8_t)(entry >> STATE_BITS)};
}

Mark marks_get(const Marks *marks, uint64_t hash)
{
    const Entry *set = set_of(marks, hash);

    for (size_t way = 0; way < WAYS; way++) {
        uint32_t entry = atomic_load_explicit(&set[way], memory_order_relaxed);

        if (entry >> MARK_BITS == fingerprint_of(hash))
            return decode(entry);
    }
    return (Mark){.state = MARK_NONE};
}

/* Reads give way first, since a prefetched object whose mark is lost counts as unread for good. */
static unsigned worth_of(Mark mark, uint8_t owner)
{
    return mark.state == MARK_NONE ? 0 : 1 + mark_is_prefetched(mark) + (mark.owner == owner);
}

void marks_put(Marks *marks, uint64_t hash, Mark mark)
{
    Entry *set = set_of(marks, hash), *chosen = NULL;

    for (size_t step = 0; step < WAYS; step++) {
        Entry *entry = &set[((hash >> 32) + step) % WAYS];

        if (*entry >> MARK_BITS == fingerprint_of(hash)) {
            chosen = entry;
            break;
        }
        if (!chosen || worth_of(decode(*entry), mark.owner) < worth_of(decode(*chosen), mark.owner))
            chosen = entry;
    }
    *chosen = fingerprint_of(hash) << MARK_BITS | (uint32_t)mark.owner << STATE_BITS | mark.state;
}
