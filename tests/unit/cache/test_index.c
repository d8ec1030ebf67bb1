#include <stdatomic.h>

#include "base/metrics.h"
#include "base/thread.h"
#include "cache/index/index.h"
#include "tests/unit/scratch.h"

#define PATH "data.mdb"
#define GRANT (128 * KIB)
#define ABSENT (-1)

static Index *table;
static IndexOptions options;

/* What the hooks are told to do, and what they saw. */
static struct {
    _Atomic bool withholds_space;
    _Atomic bool odd_values_are_dead;
    _Atomic bool sheds_when_short;
    _Atomic uint64_t granted;
    _Atomic size_t refusals;
    _Atomic size_t overruns;
    _Atomic size_t emptyings;
} hooks;

static int64_t find_space(void *context)
{
    hooks.overruns += size_of_file(PATH) > hooks.granted;
    if (hooks.withholds_space) {
        hooks.refusals++;
        return 0;
    }
    hooks.granted += GRANT;
    return GRANT;
}

static bool is_dead(Slice key, Slice value, bool is_short_of_space, void *context)
{
    return (hooks.odd_values_are_dead && *(const uint8_t *)value.data % 2) ||
           (hooks.sheds_when_short && is_short_of_space);
}

static void note_emptied(void *context)
{
    hooks.emptyings++;
}

static int set_up(void **state)
{
    memset(&hooks, 0, sizeof(hooks));
    options = (IndexOptions){.path = PATH,
                             .keep_contents = true,
                             .largest_size = 8 * MIB,
                             .memory = 16 * MIB,
                             .hooks = {.find_space = find_space, .is_dead = is_dead, .emptied = note_emptied}};
    return scratch_enter(state);
}

static void open_index(void)
{
    hooks.granted = options.granted_size = index_initial_size(&options);
    table = index_new(&options);
}

static void start_index(void)
{
    open_index();
    index_start(table);
}

static void put_as(uint64_t key, int64_t version, bool is_essential)
{
    int64_t value[12] = {version};

    index_put(table, (Slice){&key, sizeof(key)}, (Slice){value, sizeof(value)}, is_essential);
}

static void put(uint64_t key, int64_t version)
{
    put_as(key, version, false);
}

static void erase(uint64_t key)
{
    index_delete(table, (Slice){&key, sizeof(key)});
}

static int64_t get(uint64_t key)
{
    _cleanup_(buffer_clear) Buffer value = {0};

    return index_get(table, (Slice){&key, sizeof(key)}, &value) ? *(int64_t *)value.data : ABSENT;
}

static void await_commits(void)
{
    assert_eventually(metric_read(METRIC_index_pending_changes) == 0);
}

static void changes_show_at_once_and_outlive_a_restart(void **state)
{
    open_index();
    for (uint64_t key = 0; key < 3; key++)
        put(key, 10);
    put(1, 11);
    erase(2);
    for (int run = 0; run < 2; run++) {
        assert_true(get(0) == 10 && get(1) == 11 && get(2) == ABSENT);
        index_start(table);
        assert_true(index_free(table));
        open_index();
    }
    erase(0);
    assert_int_equal(get(0), ABSENT);
    index_start(table);
    assert_true(index_free(table));

    options.keep_contents = false;
    start_index();
    assert_int_equal(get(1), ABSENT);
    assert_true(index_free(table));
}

static void a_record_is_taken_only_once(void **state)
{
    _cleanup_(buffer_clear) Buffer value = {0};

    start_index();
    index_put(table, text_slice("clean"), text_slice("yes"), true);
    assert_true(index_free(table));
    for (int run = 0; run < 2; run++) {
        open_index();
        assert_int_equal(index_take(table, text_slice("clean"), &value), run == 0);
        assert_true(index_free(table));
    }
    assert_string_equal(value.data, "yes");
}

static bool note_version(Slice key, Slice value, void *context)
{
    memcpy(context, value.data, sizeof(int64_t));
    return false;
}

/* What a kill would leave. */
static int64_t committed_version(uint64_t key)
{
    int64_t version = ABSENT;

    index_scan(table, (Slice){&key, sizeof(key)}, false, note_version, &version);
    return version;
}

static void a_change_is_committed_in_its_turn_although_a_newer_one_waits(void **state)
{
    start_index();
    put(0, 1);
    assert_true(index_free(table));

    open_index();
    put(0, 2);
    for (uint64_t key = 1; key < 10000; key++)
        put(key, 0);
    put(0, 3);
    hooks.withholds_space = true;
    index_start(table);
    assert_eventually(hooks.refusals > 0);
    assert_int_equal(committed_version(0), 2);
    assert_int_equal(get(0), 3);

    hooks.withholds_space = false;
    await_commits();
    assert_int_equal(committed_version(0), 3);
    assert_true(hooks.overruns == 0 && size_of_file(PATH) <= hooks.granted);
    assert_true(index_free(table));
}

static void a_sweep_removes_the_dead_and_no_more(void **state)
{
    start_index();
    for (int64_t key = 0; key < 6000; key++)
        put(key, key % 7);
    await_commits();

    hooks.odd_values_are_dead = true;
    index_request_sweep(table);
    for (int64_t key = 0; key < 6000; key++)
        if (key % 7 % 2)
            assert_eventually(get(key) == ABSENT);
    for (int64_t key = 0; key < 6000; key++)
        assert_int_equal(get(key), key % 7 % 2 ? ABSENT : key % 7);
    assert_true(index_free(table));
}

static void a_full_index_keeps_what_it_has_until_a_sweep_makes_room(void **state)
{
    options.largest_size = MIB;
    open_index();
    for (uint64_t key = 0; key < 12000; key++)
        put(key, 1);
    index_start(table);
    await_commits();
    assert_true(get(0) == 1 && get(11999) == ABSENT);

    for (uint64_t key = 20000; key < 20200; key++)
        put_as(key, 1, true);
    await_commits();
    put(1, 2);
    assert_true(get(1) == ABSENT && get(20199) == 1);

    hooks.sheds_when_short = true;
    assert_eventually(get(0) == ABSENT);
    assert_eventually((put(11999, 1), get(11999) == 1));
    assert_true(index_free(table));
    assert_true(hooks.emptyings == 0 && hooks.overruns == 0 && size_of_file(PATH) <= MIB);
}

static void a_change_that_cannot_be_queued_takes_the_file_with_it(void **state)
{
    start_index();
    put(0, 1);
    assert_true(index_free(table));

    options.memory = 16 * KIB;
    open_index();
    for (uint64_t key = 1; key < 1000; key++)
        put_as(key, 0, true);
    put(0, 2);
    assert_int_equal(get(0), ABSENT);
    assert_false(index_free(table));
    assert_int_equal(access(PATH, F_OK), -1);
    assert_int_equal(metric_read(METRIC_index_pending_changes), 0);
}

static void a_writer_that_outruns_the_commits_loses_nothing(void **state)
{
    options.memory = 256 * KIB;
    options.largest_size = 64 * MIB;
    start_index();
    for (int64_t version = 1; version <= 2; version++)
        for (uint64_t key = 0; key < 8000; key++)
            put(key, version);
    for (uint64_t key = 0; key < 4000; key++)
        erase(key);
    for (uint64_t key = 0; key < 8000; key++)
        assert_int_equal(get(key), key < 4000 ? ABSENT : 2);
    assert_true(index_free(table));
}

static void a_writer_gives_up_on_stalled_commits_and_nothing_old_stays(void **state)
{
    uint64_t key = 0;

    options.memory = 256 * KIB;
    start_index();
    put(0, 1);
    hooks.withholds_space = true;
    do
        put(++key, 1);
    while (get(key) == 1);
    put(0, 2);
    assert_int_equal(get(0), ABSENT);

    hooks.withholds_space = false;
    await_commits();
    assert_true(get(0) == ABSENT && get(key - 1) == 1);
    assert_true(index_free(table));
}

static void a_damaged_file_is_replaced_at_the_start_or_later(void **state)
{
    FILE *file = fopen(PATH, "w");

    fprintf(file, "%100000s", "garbage");
    fclose(file);
    start_index();
    assert_int_equal(hooks.emptyings, 1);
    put(0, 1);
    await_commits();

    assert_int_equal(truncate(PATH, 0), 0);
    assert_int_equal(get(0), ABSENT);
    await_commits();
    assert_eventually(hooks.emptyings == 2);
    put(0, 2);
    assert_true(index_free(table));
    start_index();
    assert_int_equal(get(0), 2);
    assert_true(index_free(table));
}

static void a_file_that_cannot_be_made_is_tried_again(void **state)
{
    assert_int_equal(mkdir(PATH, 0700), 0);
    start_index();
    put(0, 1);
    assert_int_equal(get(0), ABSENT);
    assert_int_equal(rmdir(PATH), 0);
    assert_eventually(hooks.emptyings == 1);
    put(0, 2);
    assert_int_equal(get(0), 2);
    assert_true(index_free(table));
}

static _Atomic size_t revivals, hits;
static _Atomic bool is_over;

static void *change_own_keys(void *context)
{
    uint64_t first = (uintptr_t)context << 32, seed = first;
    int64_t latest[200] = {0};

    for (int64_t version = 1; !is_over; version++) {
        uint64_t number = draw(&seed, ELEMENTSOF(latest));
        int64_t found = get(first + number);

        hits += found != ABSENT;
        revivals += found != ABSENT && found != latest[number];
        latest[number] = draw(&seed, 3) ? version : ABSENT;
        if (latest[number] == ABSENT)
            erase(first + number);
        else
            put(first + number, version);
        if (version % 16 == 0) {
            index_request_sweep(table);
            usleep(100);
        }
    }
    return NULL;
}

static void nothing_old_comes_back_through_sweeps_and_replacements(void **state)
{
    pthread_t threads[3];

    hooks.odd_values_are_dead = true;
    options.largest_size = 64 * MIB;
    start_index();
    for (uintptr_t i = 0; i < ELEMENTSOF(threads); i++)
        threads[i] = thread_start("changer", change_own_keys, (void *)i);
    for (size_t round = 1; round <= 2; round++) {
        size_t enough = hits + 5000;

        assert_eventually(hits > enough);
        assert_eventually(hooks.emptyings >= round ||
                          (truncate(PATH, 2 * (off_t)getpagesize()) < 0 && errno != ENOENT));
    }
    is_over = true;
    for (size_t i = 0; i < ELEMENTSOF(threads); i++)
        pthread_join(threads[i], NULL);
    index_free(table);
    assert_int_equal(revivals, 0);
    assert_true(hooks.emptyings >= 2);
}

#define index_test(function) cmocka_unit_test_setup_teardown(function, set_up, scratch_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        index_test(changes_show_at_once_and_outlive_a_restart),
        index_test(a_record_is_taken_only_once),
        index_test(a_change_is_committed_in_its_turn_although_a_newer_one_waits),
        index_test(a_sweep_removes_the_dead_and_no_more),
        index_test(a_full_index_keeps_what_it_has_until_a_sweep_makes_room),
        index_test(a_change_that_cannot_be_queued_takes_the_file_with_it),
        index_test(a_writer_that_outruns_the_commits_loses_nothing),
        index_test(a_writer_gives_up_on_stalled_commits_and_nothing_old_stays),
        index_test(a_damaged_file_is_replaced_at_the_start_or_later),
        index_test(a_file_that_cannot_be_made_is_tried_again),
        index_test(nothing_old_comes_back_through_sweeps_and_replacements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
