/* Training reads everything once per epoch, so LRU would evict each block just before its turn. Instead, a sample of
 * blocks tells how long data stays away before it is read again: the horizon. A segment that has been idle for longer
 * is overdue, and goes. If none is, the newest is recycled, and the rest of the cache stands still.
 *
 * Time is counted in bytes visited, in ticks. Visits race with each other, and may lose a sample or a tick of
 * precision to that, but nothing more: all that they share is atomic and only ever a hint. */
#include "cache/store/evictor.h"

#include <stdatomic.h>

#define TICKS_PER_CACHE 2048
/* Visits to a block that are this close are one: ranks that read in step, or small ranges. */
#define BURST_TICKS (TICKS_PER_CACHE / 64)
/* Enough for the sample of a dataset many times the cache. */
#define LAST_VISIT_COUNT 65536
#define HISTORY_LENGTH 256
#define LATEST_LENGTH 16
#define WEIGHT_MAX (LATEST_LENGTH / 2)
#define HALVINGS_PER_SEGMENT 16
/* How far ahead of its reader a block may be written. */
#define LEAD_BYTES_MAX (256 * MIB)

/* A block's hash is cut into bits for sampling, a place in last_visits, and a tag. An entry there is tag and time. */
#define SAMPLING_BITS 28
#define TIME_MASK (((uint64_t)1 << 48) - 1)

#define GOLDEN_RATIO 0x9e3779b97f4a7c15 /* Multiplying by it mixes low bits into high ones. */

#define load(place) atomic_load_explicit(place, memory_order_relaxed)
#define store(place, value) atomic_store_explicit(place, value, memory_order_relaxed)
#define fetch_add(place, amount) atomic_fetch_add_explicit(place, amount, memory_order_relaxed)

typedef struct Slot {
    _Atomic uint64_t used_at;
    _Atomic uint64_t filled_at;
    _Atomic uint64_t fill_number; /* 0 while empty. */
} Slot;

/* A ring with one fact about each of the latest sampled visits. */
typedef _Atomic uint64_t History[HISTORY_LENGTH];

struct Evictor {
    uint32_t slot_count;
    uint64_t slot_size;
    uint64_t tick_bytes;
    uint64_t lead_max;
    Slot *slots;

    /* Written by sampled visits, so kept off the cache line that all visits read. */
    _Alignas(64) _Atomic uint64_t now;
    _Atomic uint64_t fill_count;
    _Atomic uint64_t history_end;
    History gaps;  /* Ticks since the block's previous visit; 0 for its first. */
    History leads; /* Fills since the block was written, if that was ahead of this visit; otherwise 0. */
    _Atomic uint64_t last_visits[LAST_VISIT_COUNT];
};

Evictor *evictor_new(uint32_t slot_count, uint64_t slot_size)
{
    Evictor *evictor = memset(xaligned_alloc(_Alignof(Evictor), sizeof(Evictor)), 0, sizeof(Evictor));

    evictor->slot_count = slot_count;
    evictor->slot_size = slot_size;
    evictor->tick_bytes = MAX(slot_count * slot_size / TICKS_PER_CACHE, 1);
    evictor->lead_max = DIV_ROUND_UP(LEAD_BYTES_MAX, slot_size) + 1;
    evictor->slots = xcalloc(slot_count, sizeof(Slot));
    evictor->now = 1;
    return evictor;
}

void evictor_free(Evictor *evictor)
{
    if (!evictor)
        return;
    free(evictor->slots);
    free(evictor);
}

/* The ticks between two times, or 0 if another thread has stored a later time than this thread's `now`. */
static uint64_t elapsed(uint64_t since, uint64_t now)
{
    return now > since ? now - since : 0;
}

/* Whether the block is in the sample. Its chance is its share of a tick, so that the sample has the same size whatever
 * the blocks' sizes are. */
static bool is_sampled(const Evictor *evictor, uint64_t block_hash, uint32_t block_size)
{
    uint64_t sampling_bits = block_hash & (((uint64_t)1 << SAMPLING_BITS) - 1);

    return sampling_bits * evictor->tick_bytes >> SAMPLING_BITS < block_size;
}

/* How many segments ahead of its reader a block was written. 0 unless read-ahead wrote it and this is its first visit
 * since. */
static uint64_t measure_lead(const Evictor *evictor, const Slot *slot, uint64_t seen_at)
{
    if (!slot || load(&slot->filled_at) <= seen_at + BURST_TICKS)
        return 0;

    uint64_t lead = elapsed(load(&slot->fill_number), load(&evictor->fill_count)) + 1;
    return lead <= evictor->lead_max ? lead : 0;
}

static void visit_sample(Evictor *evictor, uint64_t block_hash, uint32_t block_size, const Slot *slot, uint64_t now)
{
    _Atomic uint64_t *place = &evictor->last_visits[(block_hash >> SAMPLING_BITS) % LAST_VISIT_COUNT];
    uint64_t tag = block_hash & ~TIME_MASK;
    uint64_t last_visit = load(place);
    uint64_t seen_at = (last_visit & ~TIME_MASK) == tag ? last_visit & TIME_MASK : 0;

    if (seen_at && elapsed(seen_at, now) <= BURST_TICKS)
        return;

    uint64_t lead = measure_lead(evictor, slot, seen_at);
    uint64_t ticks = MAX(block_size / evictor->tick_bytes, 1);
    uint64_t gap = seen_at ? now - seen_at : 0;

    /* Count a long gap for a cached block that was never seen. It is from before a restart, and may be a whole cache
     * older than it looks. */
    if (!seen_at && slot && !lead)
        gap = elapsed(load(&slot->filled_at), now) + TICKS_PER_CACHE;

    store(place, tag | (fetch_add(&evictor->now, ticks) + ticks));

    /* Enter a visit several times in a cache of a few blocks, or the history would span many epochs. */
    for (uint64_t weight = CLAMP(ticks * HISTORY_LENGTH / TICKS_PER_CACHE, 1, WEIGHT_MAX); weight > 0; weight--) {
        uint64_t position = fetch_add(&evictor->history_end, 1) % HISTORY_LENGTH;
        store(&evictor->gaps[position], gap);
        if (lead || !slot) /* A stretch of hits says nothing about the next fetches. */
            store(&evictor->leads[position], lead);
    }
}

/* Each sixteenth of a segment that is read halves its idle time, so a few popular blocks do not keep a dead one.
 * Fractions are settled by lot, which spares most visits a write to shared memory. */
static void credit_use(const Evictor *evictor, Slot *slot, uint64_t block_hash, uint32_t block_size, uint64_t now)
{
    uint64_t idle = elapsed(load(&slot->used_at), now);

    if (idle <= BURST_TICKS / 2)
        return;

    uint64_t lot = ((block_hash + now) * GOLDEN_RATIO >> 40) * evictor->slot_size >> 24;
    uint64_t halvings = ((uint64_t)block_size * HALVINGS_PER_SEGMENT + lot) / evictor->slot_size;
    if (halvings > 0)
        store(&slot->used_at, now - (idle >> MIN(halvings, 63)));
}

void evictor_visit(Evictor *evictor, uint64_t block_hash, uint32_t block_size, uint32_t slot_number)
{
    Slot *slot = slot_number < evictor->slot_count ? &evictor->slots[slot_number] : NULL;
    uint64_t now = load(&evictor->now);

    if (slot)
        credit_use(evictor, slot, block_hash, block_size, now);
    if (is_sampled(evictor, block_hash, block_size))
        visit_sample(evictor, block_hash, block_size, slot, now);
}

void evictor_visit_prefetched(Evictor *evictor, uint64_t block_hash, uint32_t block_size, uint32_t slot_number)
{
    if (slot_number < evictor->slot_count)
        credit_use(evictor, &evictor->slots[slot_number], block_hash, block_size, load(&evictor->now));
    evictor_visit(evictor, block_hash, block_size, EVICTOR_MISS);
}

void evictor_fill(Evictor *evictor, uint32_t slot_number)
{
    assert(slot_number < evictor->slot_count);
    Slot *slot = &evictor->slots[slot_number];
    uint64_t now = load(&evictor->now);

    store(&slot->used_at, now);
    store(&slot->filled_at, now);
    store(&slot->fill_number, fetch_add(&evictor->fill_count, 1) + 1);
}

static int compare_descending(const void *a, const void *b)
{
    return (*(const uint64_t *)a < *(const uint64_t *)b) - (*(const uint64_t *)a > *(const uint64_t *)b);
}

/* The largest of that many latest entries, once the top eighth is set aside as other traffic. */
static uint64_t nearly_largest(const Evictor *evictor, const History history, size_t count)
{
    uint64_t end = load(&evictor->history_end);
    uint64_t values[HISTORY_LENGTH];

    for (size_t i = 0; i < count; i++)
        values[i] = load(&history[(end - 1 - i) % HISTORY_LENGTH]);
    qsort(values, count, sizeof(values[0]), compare_descending);
    return values[count / 8];
}

/* When no block comes back any more, a new dataset has begun, and the older gaps say nothing about it. */
static bool shows_new_dataset(uint64_t latest_gap)
{
    return latest_gap < 4 * BURST_TICKS;
}

uint64_t evictor_horizon(const Evictor *evictor)
{
    uint64_t latest = nearly_largest(evictor, evictor->gaps, LATEST_LENGTH);
    uint64_t older = shows_new_dataset(latest) ? 0 : nearly_largest(evictor, evictor->gaps, HISTORY_LENGTH);

    return MAX(latest, older) * 5 / 4;
}

uint64_t evictor_idle_time(const Evictor *evictor, uint32_t slot_number)
{
    assert(slot_number < evictor->slot_count);
    return elapsed(load(&evictor->slots[slot_number].used_at), load(&evictor->now));
}

static uint64_t update_horizon(Evictor *evictor)
{
    uint64_t end = load(&evictor->history_end);

    if (shows_new_dataset(nearly_largest(evictor, evictor->gaps, LATEST_LENGTH)))
        for (size_t i = 0; i < HISTORY_LENGTH - LATEST_LENGTH; i++)
            store(&evictor->gaps[(end + i) % HISTORY_LENGTH], 0);
    return evictor_horizon(evictor);
}

/* The best slot so far by some order: lowest key first, then oldest. */
typedef struct Candidate {
    uint64_t key;
    uint64_t fill_number; /* 0 until there is one. */
    uint32_t slot;
} Candidate;

static bool beats(Candidate challenger, Candidate best)
{
    return best.fill_number == 0 || challenger.key < best.key ||
           (challenger.key == best.key && challenger.fill_number < best.fill_number);
}

bool evictor_choose(Evictor *evictor, bool (*accepts)(uint32_t slot, void *context), void *context, uint32_t *ret)
{
    uint64_t fill_count = load(&evictor->fill_count);
    uint64_t lead = nearly_largest(evictor, evictor->leads, HISTORY_LENGTH);
    /* Spare the newest segments: a quarter more than read-ahead's lead, so that a growing lead is seen before its
     * blocks are lost. */
    uint64_t spared = evictor->slot_count / 128 + lead + DIV_ROUND_UP(lead, 4);
    Candidate idlest = {0}, newest = {0};

    for (uint32_t i = 0; i < evictor->slot_count; i++) {
        uint64_t number = load(&evictor->slots[i].fill_number);
        /* A spared slot comes last in both orders. */
        bool is_spared = fill_count - number < spared;
        Candidate by_use = {is_spared ? UINT64_MAX : load(&evictor->slots[i].used_at), number, i};
        Candidate by_age = {is_spared ? UINT64_MAX : fill_count - number, number, i};

        if (number == 0 || !(beats(by_use, idlest) || beats(by_age, newest)) || !accepts(i, context))
            continue;
        if (beats(by_use, idlest))
            idlest = by_use;
        if (beats(by_age, newest))
            newest = by_age;
    }
    if (idlest.fill_number == 0)
        return false;

    bool is_overdue = elapsed(idlest.key, load(&evictor->now)) >= update_horizon(evictor);
    *ret = is_overdue ? idlest.slot : newest.slot;
    return true;
}
