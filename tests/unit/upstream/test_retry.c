/* The retry policy. */
#include "tests/unit/unit.h"
#include "upstream/retry.h"

/* How many tries a request gets if each takes that long and ends so. */
static unsigned count_tries(TransferState state, int error, Repeatable repeatable, bool is_awaited, nsec_t duration)
{
    TryResult result = {error, &state, repeatable, .is_awaited = is_awaited};
    Retry retry = {0};
    unsigned tries = 1;

    for (nsec_t now = duration, pause; retry_decide(&retry, &result, now, &pause); now += pause + duration)
        tries++;
    return tries;
}

static const TransferState unavailable = {.was_sent = true, .status = 503};

static void a_read_is_tried_longer_when_someone_waits(void **state)
{
    assert_int_equal(count_tries(unavailable, 0, REPEATABLE_ALWAYS, true, 0), 9);
    assert_int_equal(count_tries(unavailable, 0, REPEATABLE_ALWAYS, false, 0), 4);
}

static void slow_failures_end_after_45_seconds(void **state)
{
    assert_int_equal(count_tries((TransferState){.was_sent = true}, -ETIMEDOUT, REPEATABLE_ALWAYS, true, 10 * SECOND),
                     6);
}

static void lasting_answers_and_a_stop_are_not_retried(void **state)
{
    assert_int_equal(count_tries((TransferState){.was_sent = true, .status = 404}, 0, REPEATABLE_ALWAYS, true, 0), 1);
    assert_int_equal(count_tries((TransferState){.was_sent = true, .status = 501}, 0, REPEATABLE_ALWAYS, true, 0), 1);
    assert_int_equal(count_tries((TransferState){0}, -ECANCELED, REPEATABLE_ALWAYS, true, 0), 1);
}

static void a_write_is_repeated_only_if_it_had_no_effect(void **state)
{
    TransferState rejected = {.was_sent = true, .status = 401, .token_was_rejected = true};

    assert_int_equal(count_tries(unavailable, 0, REPEATABLE_IF_UNSEEN, true, 0), 1);
    assert_int_equal(count_tries((TransferState){0}, -EIO, REPEATABLE_IF_UNSEEN, true, 0), 9);
    assert_int_equal(count_tries(rejected, 0, REPEATABLE_IF_UNSEEN, true, 0), 2);
    assert_int_equal(count_tries(rejected, 0, REPEATABLE_NEVER, true, 0), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_is_tried_longer_when_someone_waits),
        cmocka_unit_test(slow_failures_end_after_45_seconds),
        cmocka_unit_test(lasting_answers_and_a_stop_are_not_retried),
        cmocka_unit_test(a_write_is_repeated_only_if_it_had_no_effect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
