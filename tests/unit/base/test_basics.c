#include <fcntl.h>

#include "base/budget.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/table.h"
#include "base/thread.h"
#include "tests/unit/scratch.h"

static void a_buffer_is_always_a_string(void **state)
{
    _cleanup_(buffer_clear) Buffer buffer = {0};
    _cleanup_free_ char *nothing = buffer_take(&buffer);

    assert_string_equal(nothing, "");
    buffer_consume(&buffer, 0);
    buffer_append(&buffer, NULL, 0);
    assert_string_equal(buffer.data, "");

    for (size_t i = 1; i <= 1000; i++) {
        if (i % 2)
            buffer_printf(&buffer, "%03zu", i);
        else
            buffer_append_text(&buffer, "abc");
        assert_int_equal(strlen(buffer.data), 3 * i);
    }
    buffer_consume(&buffer, 2994);
    buffer_append_char(&buffer, '!');

    _cleanup_free_ char *rest = buffer_take(&buffer);
    assert_string_equal(rest, "999abc!");
    assert_int_equal(buffer.size, 0);
}

static void numbers_are_digits_and_nothing_else(void **state)
{
    const char *refused[] = {NULL, "", "-1", "+1", " 1", "1 ", "0x1", "18446744073709551616", "99999999999999999999"};
    uint64_t number = 7;

    for (size_t i = 0; i < ELEMENTSOF(refused); i++)
        assert_false(parse_u64(refused[i], &number));
    assert_int_equal(number, 7);
    assert_true(parse_u64("18446744073709551615", &number));
    assert_int_equal(number, UINT64_MAX);
}

static void a_budget_gives_all_or_nothing(void **state)
{
    Budget budget = {.limit = 10};

    assert_true(budget_take(&budget, 6));
    assert_false(budget_take(&budget, 5));
    assert_false(budget_take(&budget, UINT64_MAX - 2));
    assert_true(budget_take(&budget, 4));
    budget_give(&budget, 6);
    assert_int_equal(budget_left(&budget), 6);
}

static void *count_requests(void *context)
{
    for (int i = 0; i < 10000; i++)
        metric_count(requests_total);
    return NULL;
}

static void counts_outlive_their_threads(void **state)
{
    _cleanup_(buffer_clear) Buffer page = {0};
    pthread_t threads[4];

    for (size_t i = 0; i < ELEMENTSOF(threads); i++)
        threads[i] = thread_start("count", count_requests, NULL);
    for (size_t i = 0; i < ELEMENTSOF(threads); i++)
        pthread_join(threads[i], NULL);
    metrics_format(&page);
    assert_non_null(strstr(page.data, "# TYPE gcscache_requests_total counter\ngcscache_requests_total 40000\n"));
}

static void a_name_can_neither_forge_a_log_line_nor_repeat_it(void **state)
{
    _cleanup_(closep) int original = dup(STDERR_FILENO);
    _cleanup_(closep) int file = open("log", O_RDWR | O_CREAT, 0600);
    char text[200] = {0};

    dup2(file, STDERR_FILENO);
    for (int i = 0; i < 3; i++)
        log_once(LOG_WARNING, "no %s", "caf\xc3\xa9\n\x1b[2J\xc2\x9b");
    dup2(original, STDERR_FILENO);

    assert_true(pread(file, text, sizeof(text) - 1, 0) > 0);
    assert_string_equal(text, "gcscache: warning: no caf\xc3\xa9\\x0a\\x1b[2J\\u009b\n");
}

static void a_table_does_not_grow_while_its_items_come_and_go(void **state)
{
    static struct Item {
        uint64_t key;
        UT_hash_handle hh;
    } items[1000], *table;

    for (uint64_t key = 0; key < 1000 * ELEMENTSOF(items); key++) {
        struct Item *item = &items[key % ELEMENTSOF(items)];

        if (key >= ELEMENTSOF(items))
            HASH_DELETE(hh, table, item);
        item->key = key;
        TABLE_ADD(table, &item->key, sizeof(key), hash64(&key, sizeof(key), 0), item);
    }
    assert_in_range(table->hh.tbl->num_buckets, ELEMENTSOF(items) / 2, 2 * ELEMENTSOF(items));
    HASH_CLEAR(hh, table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_is_always_a_string),
        cmocka_unit_test(numbers_are_digits_and_nothing_else),
        cmocka_unit_test(a_budget_gives_all_or_nothing),
        cmocka_unit_test(counts_outlive_their_threads),
        cmocka_unit_test(a_table_does_not_grow_while_its_items_come_and_go),
        scratch_test(a_name_can_neither_forge_a_log_line_nor_repeat_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
