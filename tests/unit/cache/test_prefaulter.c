#include <sched.h>
#include <sys/mman.h>

#include "cache/pool/prefaulter.h"
#include "tests/unit/scratch.h"

#define ARENA_BYTES (4 * GIB)

static uint8_t *arena;

static int set_up(void **state)
{
    arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return arena == MAP_FAILED ? -1 : 0;
}

static int tear_down(void **state)
{
    return munmap(arena, ARENA_BYTES);
}

static bool is_in_ram(uint64_t offset)
{
    unsigned char state;

    assert_int_equal(mincore(arena + offset, 1, &state), 0);
    return state & 1;
}

static void await_in_ram(uint64_t offset)
{
    while (!is_in_ram(offset))
        sched_yield();
}

static void it_works_ahead_of_use(void **state)
{
    Prefaulter *prefaulter = prefaulter_start(arena, ARENA_BYTES);

    await_in_ram(8 * MIB);
    prefaulter_note_use(prefaulter, 3 * GIB);
    await_in_ram(3 * GIB + 8 * MIB);
    prefaulter_free(prefaulter);
    assert_false(is_in_ram(2 * GIB));
}

static void memory_that_is_given_back_stays_so(void **state)
{
    Prefaulter *prefaulter = prefaulter_start(arena, ARENA_BYTES);

    await_in_ram(8 * MIB);
    prefaulter_stop_at(prefaulter, 4 * MIB);
    madvise(arena + 4 * MIB, ARENA_BYTES - 4 * MIB, MADV_DONTNEED);
    prefaulter_free(prefaulter);
    for (uint64_t offset = 4 * MIB; offset < ARENA_BYTES; offset += MIB)
        assert_false(is_in_ram(offset));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(it_works_ahead_of_use, set_up, tear_down),
        cmocka_unit_test_setup_teardown(memory_that_is_given_back_stays_so, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
