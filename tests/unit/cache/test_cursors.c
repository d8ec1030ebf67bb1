#include "base/checksum.h"
#include "cache/prefetch/cursors.h"
#include "tests/unit/unit.h"

#define RANKS 8
#define TENSOR_BYTES (700 * KIB)

static Content *new_content(uint64_t size)
{
    return content_new((ContentId){1, 1}, "data/checkpoint", &(ObjectInfo){.generation = 1, .size = size});
}

static uint64_t draw(uint64_t seed, uint64_t number)
{
    return hash64(&number, sizeof(number), seed);
}

/* Returns how many of the requests were seen to be part of a scan. */
static size_t read_layer_in_any_order(Content *content, uint64_t layer, uint64_t seed)
{
    uint64_t order[RANKS] = {0};
    size_t recognised = 0;

    for (size_t rank = 1; rank < RANKS; rank++) {
        size_t place = draw(seed, layer * RANKS + rank) % (rank + 1);

        order[rank] = order[place];
        order[place] = rank;
    }
    for (size_t i = 0; i < RANKS; i++)
        recognised +=
            cursors_follow(content, (layer * RANKS + order[i]) * TENSOR_BYTES, TENSOR_BYTES, TENSOR_BYTES).streak > 0;
    return recognised;
}

static void ranks_that_take_turns_in_any_order_are_one_scan(void **state)
{
    for (uint64_t seed = 0; seed < 1000; seed++) {
        _cleanup_(content_unrefp) Content *content = new_content(GIB);

        for (uint64_t layer = 0; layer < 20; layer++) {
            size_t recognised = read_layer_in_any_order(content, layer, seed);

            if (layer >= 3)
                assert_int_equal(recognised, RANKS);
        }
    }
}

static void scattered_reads_are_no_scan(void **state)
{
    _cleanup_(content_unrefp) Content *content = new_content(256 * MIB);

    for (uint64_t i = 0; i < 2000; i++)
        assert_int_equal(cursors_follow(content, draw(0, i) % (255 * MIB), 4 * KIB, 4 * KIB).streak, 0);
}

/* Eight threads take chunks of 8 MiB, each this far after the last, and have yet to get past their first block. */
static Trail begin_chunks(Content *content, uint64_t stride)
{
    Trail trail;

    for (uint64_t thread = 0; thread < 8; thread++)
        trail = cursors_follow(content, thread * stride, MIB, 8 * MIB);
    return trail;
}

static void threads_that_take_the_next_chunk_are_one_scan(void **state)
{
    _cleanup_(content_unrefp) Content *content = new_content(GIB);
    Trail foremost = begin_chunks(content, 8 * MIB);

    assert_int_equal(foremost.streak, 64 * MIB);
    assert_int_equal(cursors_follow(content, MIB, MIB, 0).cursor, foremost.cursor);
    assert_int_equal(cursors_follow(content, 900 * MIB, MIB, MIB).streak, 0);
}

static void threads_that_skip_every_other_chunk_are_no_scan(void **state)
{
    _cleanup_(content_unrefp) Content *content = new_content(GIB);

    assert_int_equal(begin_chunks(content, 16 * MIB).streak, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_that_take_turns_in_any_order_are_one_scan),
        cmocka_unit_test(scattered_reads_are_no_scan),
        cmocka_unit_test(threads_that_take_the_next_chunk_are_one_scan),
        cmocka_unit_test(threads_that_skip_every_other_chunk_are_no_scan),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
