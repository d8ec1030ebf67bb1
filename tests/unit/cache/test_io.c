#include <fcntl.h>
#include <signal.h>

#include "cache/key.h"
#include "cache/store/io.h"
#include "tests/unit/scratch.h"

#define TIMEOUT (80 * MILLISECOND)
#define PIECE_COUNT 700 /* More than either engine takes at once. */

static IoEngine engine;
static Loop *loop;
static IoQueue *queue;
static IoOperation operations[PIECE_COUNT];
static int results[PIECE_COUNT];
static size_t places[PIECE_COUNT];
static size_t done_count;

static void note_result(IoOperation *operation, int result)
{
    results[operation - operations] = result;
    places[operation - operations] = done_count++;
}

static void open_queue(void)
{
    loop = loop_new();
    int r = io_queue_new(loop, engine, TIMEOUT, &queue);
    if (engine == IO_ENGINE_URING && (r == -EPERM || r == -ENOSYS)) {
        print_message("io_uring is not available here: %s\n", strerror(-r));
        loop_free(loop);
        skip();
    }
    assert_int_equal(r, 0);
}

static void close_queue(void)
{
    io_queue_free(queue);
    loop_free(loop);
}

static void submit(size_t number, bool is_write, int fd, void *buffer, uint64_t offset)
{
    operations[number] = (IoOperation){.is_write = is_write,
                                       .fd = fd,
                                       .buffer = buffer,
                                       .length = IO_ALIGNMENT,
                                       .offset = offset,
                                       .done = note_result};
    io_submit(queue, &operations[number]);
}

static void finish(size_t count)
{
    assert_int_equal(done_count, 0);
    while (done_count < count)
        loop_run_once(loop, FOREVER);
    done_count = 0;
}

static void what_is_written_is_read_back(void **state)
{
    static uint8_t written[PIECE_COUNT][IO_ALIGNMENT], found[PIECE_COUNT][IO_ALIGNMENT];
    _cleanup_(closep) int fd = open("file", O_RDWR | O_CREAT, 0600);

    open_queue();
    fill_randomly(&(uint64_t){engine}, written, sizeof(written));
    for (int is_write = 1; is_write >= 0; is_write--) {
        for (size_t i = 0; i < PIECE_COUNT; i++)
            submit(i, is_write, fd, is_write ? written[i] : found[i], 4 * GIB + i * IO_ALIGNMENT);
        finish(PIECE_COUNT);
        for (size_t i = 0; i < PIECE_COUNT; i++)
            assert_int_equal(results[i], IO_ALIGNMENT);
    }
    assert_true(memcmp(written, found, sizeof(written)) == 0);
    close_queue();
}

static void errors_and_short_reads_are_reported(void **state)
{
    static uint8_t buffers[3][IO_ALIGNMENT];
    _cleanup_(closep) int fd = open("file", O_RDONLY | O_CREAT, 0600);

    open_queue();
    assert_int_equal(truncate("file", 100), 0);
    submit(0, true, fd, buffers[0], 0);
    submit(1, false, fd, buffers[1], 0);
    submit(2, false, fd, buffers[2], MIB);
    finish(3);
    assert_int_equal(results[0], -EBADF);
    assert_int_equal(results[1], 100);
    assert_int_equal(results[2], 0);
    close_queue();
}

/* Nobody reads the pipe, so its writes hang like those of a dead disk. Only io_uring takes an offset for a pipe. */
static void a_hung_file_holds_up_neither_reads_nor_other_files(void **state)
{
    static uint8_t data[IO_ALIGNMENT], sink[IO_ALIGNMENT];
    _cleanup_(closep) int fd = open("file", O_RDWR | O_CREAT, 0600);
    int ends[2];

    open_queue();
    assert_int_equal(pipe(ends), 0);
    for (int room = fcntl(ends[1], F_GETPIPE_SZ); room > 0; room -= (int)sizeof(data))
        assert_int_equal(write(ends[1], data, sizeof(data)), sizeof(data));
    for (size_t i = 2; i < PIECE_COUNT; i++)
        submit(i, true, ends[1], data, 0);
    submit(0, true, fd, data, 0);
    submit(1, false, fd, sink, MIB);
    finish(2);
    assert_true(places[0] < 2 && places[1] < 2);

    signal(SIGPIPE, SIG_IGN);
    close(ends[0]);
    finish(PIECE_COUNT - 2);
    close(ends[1]);
    close_queue();
}

static void time_in_which_the_loop_does_not_run_makes_nothing_overdue(void **state)
{
    static uint8_t sink[IO_ALIGNMENT];
    int ends[2];

    open_queue();
    assert_int_equal(pipe(ends), 0);
    submit(0, false, ends[0], sink, 0);
    loop_run_once(loop, 0);
    usleep(3 * TIMEOUT / 1000);
    loop_run_once(loop, 0);
    assert_false(operations[0].is_overdue);

    while (!operations[0].is_overdue)
        loop_run_once(loop, FOREVER);
    close(ends[1]);
    finish(1);
    close(ends[0]);
    close_queue();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_is_written_is_read_back),
        scratch_test(errors_and_short_reads_are_reported),
    };
    const struct CMUnitTest ring_tests[] = {
        scratch_test(a_hung_file_holds_up_neither_reads_nor_other_files),
        scratch_test(time_in_which_the_loop_does_not_run_makes_nothing_overdue),
    };

    engine = IO_ENGINE_THREADS;
    int failures = cmocka_run_group_tests_name("threads", tests, NULL, NULL);
    engine = IO_ENGINE_URING;
    failures += cmocka_run_group_tests_name("io_uring", tests, NULL, NULL);
    return failures + cmocka_run_group_tests_name("io_uring only", ring_tests, NULL, NULL);
}
