#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/loop.h"
#include "base/thread.h"
#include "tests/unit/scratch.h"

#define POSTER_COUNT 3
#define TASKS_PER_POSTER 2000

static Loop *loop;
static size_t calls;

static int set_up(void **state)
{
    loop = loop_new();
    calls = 0;
    return 0;
}

static int tear_down(void **state)
{
    loop_free(loop);
    return 0;
}

static void expire_in_order(Timer *timer)
{
    static nsec_t latest;

    assert_false(timer_is_running(timer));
    assert_true(timer->deadline >= latest && timer->deadline <= clock_now());
    latest = timer->deadline;
    calls++;
}

static void timers_expire_in_order_unless_stopped(void **state)
{
    Timer timers[500] = {0}, never = {0};
    uint64_t seed = 0;
    size_t running = 0;

    timer_start(loop, &never, FOREVER, expire_in_order);
    for (int i = 0; i < 3000; i++) {
        Timer *timer = &timers[draw(&seed, ELEMENTSOF(timers))];

        running -= timer_is_running(timer);
        if (draw(&seed, 3) == 0)
            timer_stop(loop, timer);
        else
            timer_start(loop, timer, draw(&seed, 20 * MILLISECOND), expire_in_order);
        running += timer_is_running(timer);
    }
    while (calls < running)
        loop_run_once(loop, FOREVER);

    for (size_t i = 0; i < ELEMENTSOF(timers); i++)
        assert_false(timer_is_running(&timers[i]));
    assert_true(timer_is_running(&never));
}

static void post_again(Task *task)
{
    calls++;
    task_post(task);
}

static void a_task_that_posts_itself_runs_once_a_turn(void **state)
{
    Task task;

    loop_post(loop, &task, post_again);
    for (size_t turn = 0; turn < 3; turn++) {
        assert_int_equal(calls, turn);
        loop_run_once(loop, FOREVER);
    }
}

typedef struct Letter {
    Task task;
    _Atomic bool is_read;
} Letter;

static void read_letter(Task *task)
{
    calls++;
    CONTAINER_OF(task, Letter, task)->is_read = true;
}

/* Waiting for each letter lets the loop fall asleep, so one lost wake-up would hang the test. */
static void *post_letters(void *context)
{
    Letter letter;

    for (int i = 0; i < TASKS_PER_POSTER; i++) {
        letter.is_read = false;
        loop_post(loop, &letter.task, read_letter);
        while (!letter.is_read)
            usleep(1);
    }
    return NULL;
}

static void other_threads_always_wake_the_loop(void **state)
{
    pthread_t posters[POSTER_COUNT];

    for (size_t i = 0; i < POSTER_COUNT; i++)
        posters[i] = thread_start("poster", post_letters, NULL);
    while (calls < POSTER_COUNT * TASKS_PER_POSTER)
        loop_run_once(loop, FOREVER);
    for (size_t i = 0; i < POSTER_COUNT; i++)
        pthread_join(posters[i], NULL);
    assert_int_equal(calls, POSTER_COUNT * TASKS_PER_POSTER);
}

static Watch *rivals[2];

static void free_both(Watch *watch, uint32_t events)
{
    calls++;
    for (size_t i = 0; i < ELEMENTSOF(rivals); i++) {
        loop_unwatch(loop, rivals[i]);
        close(rivals[i]->fd);
        free(rivals[i]);
    }
}

static void a_watch_removed_in_the_same_turn_is_not_called(void **state)
{
    for (size_t i = 0; i < ELEMENTSOF(rivals); i++) {
        rivals[i] = xnew(Watch);
        *rivals[i] = (Watch){.ready = free_both, .fd = eventfd(1, 0)};
        assert_int_equal(loop_watch(loop, rivals[i], 0), 0);
        assert_int_equal(loop_watch(loop, rivals[i], EPOLLIN), 0);
    }
    loop_run_once(loop, FOREVER);
    assert_int_equal(calls, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(timers_expire_in_order_unless_stopped, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_task_that_posts_itself_runs_once_a_turn, set_up, tear_down),
        cmocka_unit_test_setup_teardown(other_threads_always_wake_the_loop, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_watch_removed_in_the_same_turn_is_not_called, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
