/* How long a warm waits for GCS and for its readers, on a clock that skips. */
#include "daemon/service/warm/follow.h"
#include "daemon/service/warm/retrier.h"
#include "tests/unit/fakes/clock.h"
#include "tests/unit/unit.h"

static Call *probe;
static unsigned retried, given_up;

static void start_probe(Origin *origin, Call *call)
{
    probe = call;
}

static void ignore(void *context)
{
}

static void retry(Retriable *retriable)
{
    retried++;
}

static void give_up(Retriable *retriable)
{
    given_up++;
}

static Service service = {.buffers.limit = MIB};
static Worker worker = {.service = &service, .origin = &(Origin){.start = start_probe}};

static void end_next_probe(nsec_t after, ReadError error)
{
    clock_skip(after);
    loop_run_once(worker.loop, 0);

    Call *call = TAKE_PTR(probe);
    assert_non_null(call);
    call->done(call, error);
}

static void test_each_outage_is_borne_for_half_an_hour(void **state)
{
    Retriable object = {"data/x", .retry = retry, .give_up = give_up};
    Retrier *retrier = retrier_new(&worker, ignore, NULL);

    worker.loop = loop_new();
    for (unsigned outages = 1; outages <= 5; outages++) {
        assert_true(retrier_hold(retrier, &object));
        for (int minute = 0; minute < 29; minute++)
            end_next_probe(MINUTE, ERROR_UNAVAILABLE);
        assert_true(retrier_is_waiting(retrier));
        end_next_probe(MINUTE, ERROR_NOT_FOUND);
        assert_int_equal(retried, outages);
    }

    assert_true(retrier_hold(retrier, &object));
    end_next_probe(MINUTE, ERROR_UNAVAILABLE);
    assert_int_equal(given_up, 0);
    end_next_probe(31 * MINUTE, ERROR_UNAVAILABLE);
    assert_int_equal(given_up, 1);
    assert_true(retrier_has_timed_out(retrier));
    assert_false(retrier_hold(retrier, &object));
    retrier_free(retrier);
    loop_free(worker.loop);
}

static void test_follow_is_deserted_an_hour_after_its_last_read(void **state)
{
    Follow *follow = follow_new(&(FollowOptions){.worker = &worker});

    assert_true(follow_admits(follow, KIB, GIB));
    follow_add(follow, 1, 0, KIB);
    clock_skip(59 * MINUTE);
    follow_note_read(follow, 1);
    clock_skip(59 * MINUTE);
    follow_note_read(follow, 2); /* Another job's. */
    assert_false(follow_is_deserted(follow));
    clock_skip(2 * MINUTE);
    assert_true(follow_is_deserted(follow));
    follow_free(follow);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_outage_is_borne_for_half_an_hour),
        cmocka_unit_test(test_follow_is_deserted_an_hour_after_its_last_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
