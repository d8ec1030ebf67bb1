/* The pace of requests to a bucket, on a simulated clock. */
#include "tests/unit/unit.h"
#include "upstream/scheduler/pace.h"

typedef struct Counts {
    unsigned accepted, throttled;
} Counts;

static nsec_t now = MINUTE;

/* Offers ten requests every millisecond to a bucket that takes that many a second, and saves up a second's worth. */
static Counts simulate(Pace *pace, double limit, nsec_t duration)
{
    Counts counts = {0};
    double tokens = limit;

    for (nsec_t end = now + duration; now < end; now += MILLISECOND) {
        tokens = MIN(tokens + limit / 1000, limit);
        for (int i = 0; i < 10 && pace_allows(pace, now); i++) {
            pace_note_start(pace, now);
            if (tokens >= 1) {
                tokens--;
                counts.accepted++;
                pace_note_accepted(pace, now);
            } else {
                counts.throttled++;
                pace_note_throttled(pace, now, 0, now);
            }
        }
    }
    return counts;
}

static void a_limit_is_nearly_reached_and_seldom_hit(void **state)
{
    static const double limits[] = {20, 300, 5000};

    for (size_t i = 0; i < ELEMENTSOF(limits); i++) {
        Pace pace = {0};
        Counts counts = simulate(&pace, limits[i], MINUTE);

        assert_true(counts.accepted > 0.9 * 60 * limits[i]);
        assert_true(counts.throttled < counts.accepted / 5);
        assert_true(pace_is_congested(&pace, now) || pace.rate == 0);
    }
}

static void an_outage_gets_few_requests_and_its_end_is_soon_noticed(void **state)
{
    Pace pace = {0};

    simulate(&pace, 1e6, SECOND);
    assert_true(simulate(&pace, 0, SECOND).throttled < 1000);
    assert_true(simulate(&pace, 0, 10 * SECOND).throttled < 50);
    assert_false(pace_is_congested(&pace, now));

    simulate(&pace, 1e6, 5 * SECOND);
    assert_int_equal(simulate(&pace, 1e6, SECOND).accepted, 10000);
}

static void a_stray_failure_slows_nothing(void **state)
{
    Pace pace = {0};

    for (int i = 0; i < 100; i++) {
        simulate(&pace, 1e6, 10 * MILLISECOND);
        pace_note_throttled(&pace, now, 0, now);
    }
    assert_true(pace.rate == 0);
}

static void retry_after_pauses_the_bucket(void **state)
{
    Pace pace = {0};

    pace_note_throttled(&pace, now, 3 * SECOND, now);
    assert_int_equal(simulate(&pace, 1e6, 3 * SECOND).accepted, 0);
    assert_true(pace_allows(&pace, now));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_limit_is_nearly_reached_and_seldom_hit),
        cmocka_unit_test(an_outage_gets_few_requests_and_its_end_is_soon_noticed),
        cmocka_unit_test(a_stray_failure_slows_nothing),
        cmocka_unit_test(retry_after_pauses_the_bucket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
