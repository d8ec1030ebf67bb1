/* The order in which turns start. */
#include "tests/unit/fakes/clock.h"
#include "tests/unit/unit.h"
#include "upstream/scheduler/scheduler.h"

static Loop *loop;
static Scheduler *scheduler;
static Turn turns[16];
static size_t turn_count;

static void ignore_grant(Task *task)
{
}

static Turn *request(Priority priority, const char *key, uint64_t lead_bytes)
{
    Turn *turn = &turns[turn_count++];

    *turn = (Turn){priority, key, MIB, lead_bytes, .granted = {.run = ignore_grant, .loop = loop}};
    scheduler_request(scheduler, turn);
    return turn;
}

static int set_up(void **state)
{
    loop = loop_new();
    scheduler = scheduler_new(loop);
    turn_count = 0;
    return 0;
}

static int tear_down(void **state)
{
    while (turn_count > 0)
        scheduler_end(scheduler, &turns[--turn_count]);
    loop_run_once(loop, 0);
    scheduler_free(scheduler);
    loop_free(loop);
    return 0;
}

/* The first turn is a warm's, so that no other of its kind is let through for being starved. */
static void fill_link(void)
{
    while (turn_count < scheduler_advise(scheduler).streams)
        assert_int_equal(request(PRIORITY_BACKGROUND, "data/a", 0)->state, TURN_RUNNING);
}

static void on_a_full_link_demands_start_at_once_and_the_rest_by_need(void **state)
{
    fill_link();
    Turn *warm = request(PRIORITY_BACKGROUND, "data/a", 0), *guess = request(PRIORITY_GUESS, "data/a", 0);
    Turn *far = request(PRIORITY_AHEAD, "data/a", GIB), *near = request(PRIORITY_AHEAD, "data/a", MIB);
    assert_int_equal(request(PRIORITY_DEMAND, "data/a", 0)->state, TURN_RUNNING);

    Turn *order[] = {near, far, guess, warm}, *ending = &turns[1];
    for (size_t i = 0; i < ELEMENTSOF(order); ending = order[i++]) {
        assert_int_equal(order[i]->state, TURN_QUEUED);
        scheduler_end(scheduler, ending);
        assert_int_equal(order[i]->state, TURN_RUNNING);
    }
}

static void a_promoted_turn_starts_at_once(void **state)
{
    fill_link();
    Turn *guess = request(PRIORITY_GUESS, "data/a", 0);

    assert_int_equal(guess->state, TURN_QUEUED);
    scheduler_promote(scheduler, guess);
    assert_int_equal(guess->state, TURN_RUNNING);
}

static void a_warm_is_never_starved_altogether(void **state)
{
    while (request(PRIORITY_AHEAD, "data/a", 0)->state == TURN_RUNNING)
        ;
    assert_int_equal(request(PRIORITY_BACKGROUND, "data/a", 0)->state, TURN_RUNNING);
    assert_int_equal(request(PRIORITY_BACKGROUND, "data/a", 0)->state, TURN_QUEUED);
}

static void retry_after_holds_back_one_bucket_only(void **state)
{
    scheduler_note_reply(scheduler, request(PRIORITY_DEMAND, "data/a", 0), 429, 0, MINUTE);
    Turn *retry = request(PRIORITY_DEMAND, "data/b", 0);

    assert_int_equal(retry->state, TURN_QUEUED);
    assert_int_equal(request(PRIORITY_GUESS, "models/a", 0)->state, TURN_RUNNING);
    clock_skip(MINUTE);
    scheduler_end(scheduler, &turns[0]);
    assert_int_equal(retry->state, TURN_RUNNING);
}

#define scheduler_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        scheduler_test(on_a_full_link_demands_start_at_once_and_the_rest_by_need),
        scheduler_test(a_promoted_turn_starts_at_once),
        scheduler_test(a_warm_is_never_starved_altogether),
        scheduler_test(retry_after_holds_back_one_bucket_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
