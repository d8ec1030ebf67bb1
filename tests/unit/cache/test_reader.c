/* Readers: which plan they choose, when they release bytes, and how they fail. */
#include "cache/read/reader.h"
#include "tests/unit/fakes/origin.h"

#define KEY "data/shard"

static Resolve resolve;
static Reader reader;
static Plan plan;
static Wake wake;
static uint8_t buffer[MIB];

/* Resolves by the headers alone, so that every byte is the reader's to fetch. */
static void begin_range(uint64_t offset, uint64_t length)
{
    wake = wake_new();
    resolve_begin(&resolve, rig.worker, &(Query){.want = WANT_HEAD, .key = KEY, .freshness.ttl = FOREVER});
    while (resolve_step(&resolve, &wake.task) == 0)
        rig_settle();
    reader_begin(&reader, &resolve, offset, length);
}

static void end_range(void)
{
    reader_end(&reader);
    resolve_end(&resolve);
}

static int try_plan(void)
{
    int r = reader_plan(&reader, &wake.task, &plan);

    rig_run();
    return r;
}

static int await_plan(void)
{
    int r;

    while ((r = try_plan()) == 0)
        rig_settle();
    return r;
}

/* Returns 0 once all is read, or the error. */
static ssize_t stream_rest(uint64_t generation)
{
    while (reader.offset < reader.end) {
        uint64_t offset = reader.offset;
        ssize_t count = reader_read(&reader, buffer, sizeof(buffer), &wake.task);

        if (count < 0)
            return count;
        assert_bytes_of(generation, offset, buffer, (size_t)count);
        if (count == 0)
            rig_settle();
    }
    return 0;
}

static void bytes_on_their_way_are_streamed_and_cached_ones_are_pieces(void **state)
{
    uint64_t generation = origin_put(KEY, 3 * MIB);

    begin_range(0, 3 * MIB);
    assert_int_equal(try_plan(), 0);
    origin_send(0, 100 * KIB);
    rig_run();
    assert_int_equal(try_plan(), 1);
    assert_true(plan.kind == PLAN_STREAM && plan.source == SOURCE_UPSTREAM);
    assert_int_equal(reader_read(&reader, buffer, sizeof(buffer), &wake.task), 100 * KIB);
    assert_int_equal(stream_rest(generation), 0);
    end_range();

    begin_range(MIB - 10, MIB);
    assert_int_equal(try_plan(), 1);
    assert_true(plan.kind == PLAN_PIECES && plan.source == SOURCE_RAM && plan.piece_count == 2);
    assert_int_equal(plan.pieces[0].iov_len + plan.pieces[1].iov_len, MIB);
    assert_bytes_of(generation, MIB - 10, plan.pieces[0].iov_base, plan.pieces[0].iov_len);
    assert_bytes_of(generation, MIB, plan.pieces[1].iov_base, plan.pieces[1].iov_len);
    end_range();
}

static void nobody_sees_a_damaged_object_of_one_block(void **state)
{
    uint64_t generation = origin_put(KEY, 100 * KIB);

    begin_range(0, 100 * KIB);
    assert_int_equal(try_plan(), 0);
    origin_damage_next_bytes();
    assert_int_equal(await_plan(), 1);
    assert_bytes_of(generation, 0, plan.pieces[0].iov_base, 100 * KIB);
    assert_int_equal(rig.calls_started, 3);
    end_range();
}

static void a_larger_damaged_object_is_never_sent_whole_nor_resumed(void **state)
{
    uint64_t generation = origin_put(KEY, 2 * MIB);

    begin_range(0, 2 * MIB);
    assert_int_equal(try_plan(), 0);
    origin_send(0, 100 * KIB);
    rig_run();
    assert_int_equal(try_plan(), 1);
    origin_damage_next_bytes();
    rig_settle();
    assert_int_equal(stream_rest(generation), ERROR_CORRUPT);
    end_range();

    begin_range(MIB, MIB);
    assert_int_equal(await_plan(), ERROR_QUARANTINED);
    end_range();

    clock_skip(MINUTE);
    begin_range(MIB, MIB);
    assert_int_equal(await_plan(), 1);
    end_range();
}

static void a_replaced_version_is_gone_and_never_mixed_with_the_next(void **state)
{
    origin_put(KEY, 3 * MIB);
    begin_range(0, 3 * MIB);
    origin_put(KEY, 3 * MIB);
    assert_int_equal(await_plan(), ERROR_VERSION_GONE);
    end_range();
}

static void a_failed_fetch_fails_its_reader_and_not_the_next(void **state)
{
    uint64_t generation = origin_put(KEY, KIB);

    begin_range(0, KIB);
    assert_int_equal(try_plan(), 0);
    origin_fail(0, ERROR_UNAVAILABLE);
    rig_run();
    assert_int_equal(try_plan(), ERROR_UNAVAILABLE);
    end_range();

    begin_range(0, KIB);
    assert_int_equal(await_plan(), 1);
    assert_bytes_of(generation, 0, plan.pieces[0].iov_base, KIB);
    end_range();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(bytes_on_their_way_are_streamed_and_cached_ones_are_pieces),
        rig_test(nobody_sees_a_damaged_object_of_one_block),
        rig_test(a_larger_damaged_object_is_never_sent_whole_nor_resumed),
        rig_test(a_replaced_version_is_gone_and_never_mixed_with_the_next),
        rig_test(a_failed_fetch_fails_its_reader_and_not_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
