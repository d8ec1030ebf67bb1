/* Judging datasets, on a model of a folder and its reader. */
#include <stdio.h>

#include "base/checksum.h"
#include "daemon/service/dataset/judge.h"
#include "daemon/service/dataset/marks.h"
#include "tests/unit/unit.h"

#define PAGE 1000
#define SIZE (20 * KIB)

static char names[PAGE][32];
static PageObject page[PAGE];
static Misses misses;
static Survey survey;

static void turn_page(void)
{
    for (size_t i = 0; i < PAGE; i++) {
        snprintf(names[i], sizeof(names[i]), "data/set/%04zu.jpg", i);
        page[i] = (PageObject){.key = names[i], .generation = 1, .size = SIZE};
    }
}

static int set_up(void **state)
{
    turn_page();
    return 0;
}

static int tear_down(void **state)
{
    survey_clear(&survey);
    misses_clear(&misses);
    return 0;
}

static void miss(size_t number)
{
    page[number].state = OBJECT_READ;
    misses_add(&misses, page[number].key, page[number].size);
}

/* Misses that many objects, spread evenly over a range, in an order that does not ascend. */
static void miss_spread(size_t count, size_t from, size_t to)
{
    for (size_t i = count; i-- > 0;)
        miss(from + i * (to - from) / count);
}

static size_t probe(void)
{
    survey_begin(&survey, &misses);
    return survey_judge_page(&survey, page, PAGE);
}

static void a_probe_waits_for_32_misses_and_lists_their_common_folder(void **state)
{
    for (size_t i = 0; i < PROBE_MISSES; i++) {
        assert_false(misses_call_for_probe(&misses));
        misses_add(&misses, i % 2 ? "data/set/cat/1" : "data/set/cow/1", SIZE);
    }
    survey_begin(&survey, &misses);
    assert_string_equal(survey.folder, "data/set/");
}

static void a_page_passes_once_a_thirty_second_of_it_is_read(void **state)
{
    miss_spread(32, 0, PAGE);
    page[0].state = OBJECT_ABSENT;
    assert_int_equal(probe(), 0);
    page[0].state = OBJECT_READ;
    assert_int_equal(survey_judge_page(&survey, page, PAGE), PAGE - 32);
    assert_int_equal(survey.order, READ_ORDER_SHUFFLED);
}

static void later_pages_need_half_that_share(void **state)
{
    miss_spread(32, 0, PAGE);
    probe();
    turn_page();
    miss_spread(15, 0, PAGE);
    assert_int_equal(survey_judge_page(&survey, page, PAGE), PAGE - 15);
    turn_page();
    miss_spread(14, 0, PAGE);
    assert_int_equal(survey_judge_page(&survey, page, PAGE), 0);
}

static void a_short_page_needs_eight_reads(void **state)
{
    miss_spread(100, 0, PAGE);
    survey_begin(&survey, &misses);
    assert_int_equal(survey_judge_page(&survey, page, 70), 0);
    assert_int_equal(survey_judge_page(&survey, page, 71), 63);
}

static void only_objects_like_those_read_are_wanted(void **state)
{
    miss_spread(40, 0, PAGE);
    strcpy(names[1], "data/set/0001.json");
    page[2].size = 5 * SIZE;
    page[3].size = SIZE / 5;
    page[4].state = OBJECT_IGNORED;
    page[5].state = OBJECT_PREFETCHED;
    page[6].size = 3 * SIZE;
    assert_int_equal(probe(), PAGE - 45);
    for (size_t i = 1; i <= 6; i++)
        assert_int_equal(page[i].is_wanted, i == 6);
}

static void numbers_after_a_dot_are_no_extensions(void **state)
{
    for (size_t i = 0; i < PAGE; i++)
        snprintf(names[i], sizeof(names[i]), "data/set/part.%04zu", i);
    miss_spread(40, 0, PAGE);
    assert_int_equal(probe(), PAGE - 40);
}

static void a_range_of_names_is_fetched_with_only_a_margin(void **state)
{
    miss_spread(50, 400, 600);
    assert_in_range(probe(), 150, 180);
    assert_false(page[380].is_wanted || page[620].is_wanted);
}

static void reading_in_order_wants_what_follows_even_on_pages_without_reads(void **state)
{
    for (size_t i = 0; i < 32; i++)
        miss(100 + (i ^ 3));
    assert_int_equal(probe(), PAGE - 132);
    assert_false(page[99].is_wanted);
    turn_page();
    assert_int_equal(survey_judge_page(&survey, page, PAGE), PAGE);
}

static void ascending_with_a_stride_wants_nothing(void **state)
{
    for (size_t i = 0; i < 64; i++)
        miss(4 * i);
    assert_int_equal(probe(), 0);
}

static void the_next_probe_waits_until_it_should_pass_and_at_most_256_misses(void **state)
{
    static const struct {
        size_t reads_on_page;
        uint64_t wait;
    } cases[] = {{0, 256}, {1, 256}, {8, 96}, {31, 32}};

    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        miss_spread(32, 0, PAGE);
        turn_page();
        for (size_t n = 0; n < cases[i].reads_on_page; n++)
            page[n * 30].state = OBJECT_READ;
        assert_int_equal(probe(), 0);
        survey_end(&survey, &misses);
        assert_int_equal(misses.probe_due_at, 32 + cases[i].wait);
        tear_down(state);
    }
}

static uint64_t spend_all(Allowance *allowance, ReadOrder order, bool is_capped, uint64_t size)
{
    uint64_t count = 0;

    for (; allowance_covers(allowance, order, is_capped, size); count++)
        allowance_spend(allowance, size);
    return count;
}

static void credit_bounds_both_requests_and_bytes(void **state)
{
    Allowance few = {0}, small = {0};

    allowance_earn(&few, READ_ORDER_SHUFFLED, MIB);
    assert_int_equal(spend_all(&few, READ_ORDER_SHUFFLED, false, 1), 6);
    allowance_earn(&small, READ_ORDER_SHUFFLED, MIB);
    assert_int_equal(spend_all(&small, READ_ORDER_SHUFFLED, false, 3 * MIB), 2);
}

static void the_lead_is_bounded_and_moves_on_with_the_reads(void **state)
{
    Allowance shuffled = {.credit = {100000, 100 * GIB}}, ascending = shuffled;

    assert_int_equal(spend_all(&shuffled, READ_ORDER_SHUFFLED, true, MIB), 1024);
    allowance_settle(&shuffled, MIB);
    assert_int_equal(spend_all(&shuffled, READ_ORDER_SHUFFLED, true, MIB), 1);
    assert_int_equal(spend_all(&shuffled, READ_ORDER_SHUFFLED, false, MIB), 100000 - 1025);
    assert_int_equal(spend_all(&ascending, READ_ORDER_ASCENDING, false, KIB), 2000);
}

static void a_full_table_of_marks_forgets_reads_before_prefetches(void **state)
{
    Marks *marks = marks_new(4 * KIB);

    for (uint64_t i = 0; i < 100000; i++)
        marks_put(marks, hash64(&i, sizeof(i), 0), (Mark){i < 100 ? MARK_UNREAD : MARK_READ, 7});
    for (uint64_t i = 0; i < 200; i++) {
        Mark mark = marks_get(marks, hash64(&i, sizeof(i), 0));

        assert_int_equal(mark.state == MARK_UNREAD && mark.owner == 7, i < 100);
    }
    marks_free(marks);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_probe_waits_for_32_misses_and_lists_their_common_folder),
        TEST(a_page_passes_once_a_thirty_second_of_it_is_read),
        TEST(later_pages_need_half_that_share),
        TEST(a_short_page_needs_eight_reads),
        TEST(only_objects_like_those_read_are_wanted),
        TEST(numbers_after_a_dot_are_no_extensions),
        TEST(a_range_of_names_is_fetched_with_only_a_margin),
        TEST(reading_in_order_wants_what_follows_even_on_pages_without_reads),
        TEST(ascending_with_a_stride_wants_nothing),
        TEST(the_next_probe_waits_until_it_should_pass_and_at_most_256_misses),
        TEST(credit_bounds_both_requests_and_bytes),
        TEST(the_lead_is_bounded_and_moves_on_with_the_reads),
        TEST(a_full_table_of_marks_forgets_reads_before_prefetches),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
