#include "bench/replay/model.h"

#include <sys/queue.h>

#include "base/checksum.h"
#include "cache/store/evictor.h"

typedef struct Score {
    double read;
    double fetched;
} Score;

static void score_access(Score *score, const Access *access, bool is_cached)
{
    if (access->is_scored && access->kind == ACCESS_READ)
        score->read += access->size;
    if (access->is_scored && !is_cached)
        score->fetched += access->size;
}

static double hit_percentage(Score score)
{
    return score.read > 0 ? 100 * (1 - score.fetched / score.read) : 0;
}

typedef struct Address {
    uint32_t slot;
    uint32_t segment; /* Numbered from 1. */
} Address;

typedef struct SegmentLog {
    Geometry geometry;
    Evictor *evictor;
    Address *slots;
    Address open;
    uint64_t room;
} SegmentLog;

static bool is_closed(uint32_t slot, void *context)
{
    return slot != ((const SegmentLog *)context)->open.slot;
}

static Address append_block(SegmentLog *log, uint32_t size)
{
    if (size > log->room) {
        uint32_t slot = log->open.segment;

        if (slot >= log->geometry.slot_count && !evictor_choose(log->evictor, is_closed, log, &slot))
            abort();
        evictor_fill(log->evictor, slot);
        log->open = log->slots[slot] = (Address){slot, log->open.segment + 1};
        log->room = log->geometry.slot_size;
    }
    log->room -= size;
    return log->open;
}

static int compare_ages(const void *a, const void *b)
{
    uint32_t first = ((const Address *)a)->segment, second = ((const Address *)b)->segment;

    return (first > second) - (first < second);
}

static void start_evictor(SegmentLog *log)
{
    uint32_t count = log->geometry.slot_count;
    _cleanup_free_ Address *by_age = memcpy(xcalloc(count, sizeof(Address)), log->slots, count * sizeof(Address));

    evictor_free(log->evictor);
    log->evictor = evictor_new(count, log->geometry.slot_size);
    qsort(by_age, count, sizeof(Address), compare_ages);
    for (uint32_t i = 0; i < count; i++)
        if (by_age[i].segment)
            evictor_fill(log->evictor, by_age[i].slot);
}

double replay_evictor(const Trace *trace, Geometry geometry)
{
    _cleanup_free_ Address *blocks = xcalloc(trace->block_count, sizeof(Address));
    _cleanup_free_ Address *slots = xcalloc(geometry.slot_count, sizeof(Address));
    SegmentLog log = {.geometry = geometry, .slots = slots};
    Score score = {0};

    start_evictor(&log);
    for (size_t i = 0; i < trace->count; i++) {
        const Access *access = &trace->accesses[i];
        Address *address = &blocks[access->block];
        bool is_cached = address->segment && slots[address->slot].segment == address->segment;

        score_access(&score, access, is_cached);
        if (access->kind == ACCESS_READ)
            evictor_visit(log.evictor, hash64(&access->block, sizeof(access->block), 0), access->size,
                          is_cached ? address->slot : EVICTOR_MISS);
        if (access->kind == ACCESS_RESTART)
            start_evictor(&log);
        else if (!is_cached)
            *address = append_block(&log, access->size);
    }
    evictor_free(log.evictor);
    return hit_percentage(score);
}

typedef struct LruBlock {
    TAILQ_ENTRY(LruBlock) link;
    uint32_t size; /* 0 while it is not cached. */
} LruBlock;

double replay_lru(const Trace *trace, Geometry geometry)
{
    _cleanup_free_ LruBlock *blocks = xcalloc(trace->block_count, sizeof(LruBlock));
    TAILQ_HEAD(, LruBlock) queue = TAILQ_HEAD_INITIALIZER(queue);
    uint64_t used = 0;
    Score score = {0};

    for (size_t i = 0; i < trace->count; i++) {
        const Access *access = &trace->accesses[i];
        LruBlock *block = &blocks[access->block];

        if (access->kind == ACCESS_RESTART)
            continue;
        score_access(&score, access, block->size > 0);
        if (block->size > 0)
            TAILQ_REMOVE(&queue, block, link);
        else
            used += block->size = access->size;
        TAILQ_INSERT_TAIL(&queue, block, link);

        while (used > geometry.slot_count * geometry.slot_size) {
            LruBlock *oldest = TAILQ_FIRST(&queue);
            TAILQ_REMOVE(&queue, oldest, link);
            used -= oldest->size;
            oldest->size = 0;
        }
    }
    return hit_percentage(score);
}
