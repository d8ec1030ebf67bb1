#include <pthread.h>

#include "base/checksum.h"
#include "cache/store/evictor.h"
#include "tests/unit/unit.h"

#define SLOT_COUNT 128
#define SLOT_SIZE (2 * MIB)
#define CACHES_OF_DATA_MAX 3

/* A log of segments without data. The segment in a slot is told by its number, as in the store. */
typedef struct Log {
    Evictor *evictor;
    uint32_t block_size;
    uint32_t capacity; /* In blocks. */
    struct Place {
        uint32_t slot, segment;
    } * blocks, open;
    uint32_t segments[SLOT_COUNT];
    uint64_t room;
    uint64_t draws;
} Log;

typedef enum Order {
    IN_ORDER,
    SHUFFLED
} Order;

static int open_log(void **state)
{
    Log *log = xnew(Log);

    log->evictor = evictor_new(SLOT_COUNT, SLOT_SIZE);
    log->block_size = *(const uint32_t *)*state;
    log->capacity = SLOT_COUNT * SLOT_SIZE / log->block_size;
    log->blocks = xcalloc(CACHES_OF_DATA_MAX * log->capacity, sizeof(*log->blocks));
    *state = log;
    return 0;
}

static int close_log(void **state)
{
    Log *log = *state;

    evictor_free(log->evictor);
    free(log->blocks);
    free(log);
    return 0;
}

static bool is_closed(uint32_t slot, void *context)
{
    return slot != ((const Log *)context)->open.slot;
}

static bool read_block(Log *log, uint32_t block)
{
    struct Place *place = &log->blocks[block];
    bool is_hit = place->segment && log->segments[place->slot] == place->segment;

    evictor_visit(log->evictor, hash64(&block, sizeof(block), 0), log->block_size, is_hit ? place->slot : EVICTOR_MISS);
    if (is_hit)
        return true;
    if (log->room == 0) {
        uint32_t slot = log->open.segment;

        if (slot >= SLOT_COUNT)
            assert_true(evictor_choose(log->evictor, is_closed, log, &slot));
        evictor_fill(log->evictor, slot);
        log->open = (struct Place){slot, log->segments[slot] = log->open.segment + 1};
        log->room = SLOT_SIZE;
    }
    log->room -= log->block_size;
    *place = log->open;
    return false;
}

/* Returns the last epoch's percentage of hits. */
static uint32_t read_epochs(Log *log, uint32_t first, uint32_t count, Order order, int epochs)
{
    _cleanup_free_ uint32_t *blocks = xcalloc(count, sizeof(uint32_t));
    uint32_t hits = 0;

    while (epochs-- > 0) {
        for (uint32_t i = 0; i < count; i++) {
            log->draws++;
            uint64_t other = order == SHUFFLED ? hash64(&log->draws, sizeof(log->draws), 1) % (i + 1) : i;
            blocks[i] = blocks[other];
            blocks[other] = first + i;
        }
        hits = 0;
        for (uint32_t i = 0; i < count; i++)
            hits += read_block(log, blocks[i]);
    }
    return 100 * hits / MAX(count, 1);
}

static void loop_of_twice_the_cache_keeps_half(void **state)
{
    Log *log = *state;

    assert_in_range(read_epochs(log, 0, 2 * log->capacity, IN_ORDER, 2), 45, 50);
    assert_in_range(read_epochs(log, 0, 2 * log->capacity, IN_ORDER, 2), 48, 50);
}

static void shuffle_of_twice_the_cache_keeps_half(void **state)
{
    Log *log = *state;

    assert_in_range(read_epochs(log, 0, 2 * log->capacity, SHUFFLED, 2), 45, 50);
    assert_in_range(read_epochs(log, 0, 2 * log->capacity, SHUFFLED, 2), 48, 50);
}

static void new_dataset_replaces_the_old(void **state)
{
    Log *log = *state;

    read_epochs(log, 0, 2 * log->capacity, SHUFFLED, 3);
    assert_in_range(read_epochs(log, 2 * log->capacity, log->capacity * 8 / 10, SHUFFLED, 3), 99, 100);
}

static void restart_does_not_look_like_a_new_dataset(void **state)
{
    Log *log = *state;

    read_epochs(log, 0, 2 * log->capacity, SHUFFLED, 2);
    evictor_free(log->evictor);
    log->evictor = evictor_new(SLOT_COUNT, SLOT_SIZE);
    for (uint32_t segment = 1; segment <= log->open.segment; segment++)
        for (uint32_t slot = 0; slot < SLOT_COUNT; slot++)
            if (log->segments[slot] == segment)
                evictor_fill(log->evictor, slot);

    assert_in_range(read_epochs(log, 0, 2 * log->capacity, SHUFFLED, 1), 45, 50);
}

static bool is_wanted(uint32_t slot, void *context)
{
    return slot == *(const uint32_t *)context;
}

static void only_a_filled_slot_that_the_filter_accepts_is_chosen(void **state)
{
    Log *log = *state;
    uint32_t chosen;

    read_epochs(log, 0, log->capacity / 2, IN_ORDER, 2);
    for (uint32_t wanted = 0; wanted < SLOT_COUNT; wanted++) {
        bool is_filled = wanted < SLOT_COUNT / 2;

        assert_int_equal(evictor_choose(log->evictor, is_wanted, &wanted, &chosen), is_filled);
        if (is_filled)
            assert_int_equal(chosen, wanted);
    }
}

static void *visit_every_slot(void *context)
{
    const Log *log = context;

    for (uint32_t i = 0; i < 100000; i++)
        evictor_visit(log->evictor, hash64(&i, sizeof(i), 0), log->block_size, i % SLOT_COUNT);
    return NULL;
}

static void visits_may_race_with_eviction(void **state)
{
    Log *log = *state;
    pthread_t visitors[2];

    for (size_t i = 0; i < ELEMENTSOF(visitors); i++)
        assert_int_equal(pthread_create(&visitors[i], NULL, visit_every_slot, log), 0);
    read_epochs(log, 0, 2 * log->capacity, SHUFFLED, 2);
    for (size_t i = 0; i < ELEMENTSOF(visitors); i++)
        pthread_join(visitors[i], NULL);

    assert_in_range(read_epochs(log, 0, 2 * log->capacity, SHUFFLED, 3), 45, 50);
}

static uint32_t large_blocks = MIB, small_objects = 16 * KIB;

#define TEST_WITH(test, size)                              \
    {                                                      \
#test ", " #size, test, open_log, close_log, &size \
    }
#define TEST_BOTH_SIZES(test) TEST_WITH(test, large_blocks), TEST_WITH(test, small_objects)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_BOTH_SIZES(loop_of_twice_the_cache_keeps_half),
        TEST_BOTH_SIZES(shuffle_of_twice_the_cache_keeps_half),
        TEST_BOTH_SIZES(new_dataset_replaces_the_old),
        TEST_BOTH_SIZES(restart_does_not_look_like_a_new_dataset),
        TEST_WITH(only_a_filled_slot_that_the_filter_accepts_is_chosen, large_blocks),
        TEST_WITH(visits_may_race_with_eviction, small_objects),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
