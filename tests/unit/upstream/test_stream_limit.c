/* Finding the limit on streams, against a simulated link. */
#include "tests/unit/scratch.h"
#include "upstream/scheduler/stream_limit.h"

#define MB 1e6

typedef struct Link {
    double rate, stream_rate;
    double demands; /* Streams that do not count against the limit. */
    double noise;   /* The most by which a sample is off, as a share. */
} Link;

typedef struct Averages {
    double use, streams;
} Averages;

static Averages simulate(StreamLimit *limit, Link link, unsigned periods)
{
    static uint64_t seed;
    Averages sums = {0};

    for (unsigned i = 0; i < periods; i++) {
        double streams = limit->streams + link.demands, rate = MIN(streams * link.stream_rate, link.rate);
        double error = link.noise * ((double)draw(&seed, 2001) / 1000 - 1);

        sums = (Averages){sums.use + rate / link.rate, sums.streams + limit->streams};
        stream_limit_update(limit, &(LinkSample){rate * (1 + error), streams, limit->streams, true});
    }
    return (Averages){sums.use / periods, sums.streams / periods};
}

static void a_fast_link_is_filled_within_a_few_periods(void **state)
{
    StreamLimit limit = stream_limit_new();
    Link link = {5000 * MB, 50 * MB, 0, 0};

    simulate(&limit, link, 8);
    Averages later = simulate(&limit, link, 200);
    assert_true(later.use > 0.9 && later.streams < 200);
}

static void a_slow_link_gets_few_streams_despite_noise(void **state)
{
    StreamLimit limit = stream_limit_new();
    Averages all = simulate(&limit, (Link){30 * MB, 20 * MB, 0, 0.05}, 2000);

    assert_true(all.use > 0.9 && all.streams < 4);
}

static void the_limit_follows_a_link_that_changes(void **state)
{
    StreamLimit limit = stream_limit_new();
    Link fast = {2000 * MB, 50 * MB, 0, 0.05}, slow = {100 * MB, 50 * MB, 0, 0.05};

    simulate(&limit, fast, 100);
    simulate(&limit, slow, 50);
    assert_true(simulate(&limit, slow, 200).streams < 6);
    simulate(&limit, fast, 50);
    assert_true(simulate(&limit, fast, 200).use > 0.85);
}

static void many_demands_do_not_hide_room_on_the_link(void **state)
{
    StreamLimit limit = stream_limit_new();

    assert_true(simulate(&limit, (Link){10000 * MB, 50 * MB, 64, 0.05}, 300).use > 0.85);
}

static void a_limit_that_does_not_bind_stays_as_it_is(void **state)
{
    StreamLimit limit = stream_limit_new();

    for (int i = 0; i < 100; i++)
        stream_limit_update(&limit, &(LinkSample){i % 2 * 50 * MB, 1, 1, false});
    assert_true(limit.streams == stream_limit_new().streams);
}

static void streams_that_have_stalled_do_not_hold_the_limit_down(void **state)
{
    for (unsigned periods = 1; periods < 30; periods++) {
        StreamLimit limit = stream_limit_new();

        simulate(&limit, (Link){100 * MB, 50 * MB, 0, 0}, periods);
        double stalled = limit.streams + 4;
        for (int i = 0; i < 12; i++) {
            stream_limit_update(&limit, &(LinkSample){0, stalled, stalled, true});
            stalled = MAX(stalled, limit.streams);
        }
        assert_true(stalled > 32);
    }
}

static void the_wait_for_first_bytes_is_not_taken_for_room_on_the_link(void **state)
{
    StreamLimit limit = stream_limit_new();

    stream_limit_update(&limit, &(LinkSample){7 * MB, 2.5, 4, true});
    for (int i = 0; i < 20; i++)
        assert_true(simulate(&limit, (Link){30 * MB, 50 * MB, 0, 0}, 1).streams <= 12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fast_link_is_filled_within_a_few_periods),
        cmocka_unit_test(a_slow_link_gets_few_streams_despite_noise),
        cmocka_unit_test(the_limit_follows_a_link_that_changes),
        cmocka_unit_test(many_demands_do_not_hide_room_on_the_link),
        cmocka_unit_test(a_limit_that_does_not_bind_stays_as_it_is),
        cmocka_unit_test(streams_that_have_stalled_do_not_hold_the_limit_down),
        cmocka_unit_test(the_wait_for_first_bytes_is_not_taken_for_room_on_the_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
