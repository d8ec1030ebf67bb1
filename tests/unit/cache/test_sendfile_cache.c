#include "base/metrics.h"
#include "cache/pool/sendfile_cache.h"
#include "tests/unit/scratch.h"

#define CAPACITY (64 * MIB)

static BlockPool *pool;
static SendfileCache *sendfile_cache;

static int set_up(void **state)
{
    pool = pool_new(CAPACITY);
    sendfile_cache = sendfile_cache_new(pool, CAPACITY);
    return 0;
}

static int tear_down(void **state)
{
    sendfile_cache_free(sendfile_cache);
    pool_free(pool);
    return metric_read(METRIC_zero_copy_bytes) == 0 ? 0 : -1;
}

static void await_copying(void)
{
    size_t all = 0;

    assert_eventually(pool_share_take(pool, SHARE_WRITES, all = pool_share_limit(pool, SHARE_WRITES)));
    pool_share_give(pool, SHARE_WRITES, all);
}

static void make_bytes(uint64_t object, uint64_t index, void *data, size_t size)
{
    fill_randomly(&(uint64_t){object << 40 | index << 20}, data, size);
}

static void send_block(uint64_t object, uint64_t object_size, uint64_t index, int times)
{
    _cleanup_(block_unrefp) Block *block = NULL;
    uint32_t size = MIN(BLOCK_BYTES, object_size - index * BLOCK_BYTES);

    if (block_acquire(pool, &(BlockKey){{.serial = object}, index}, size, SOURCE_DISK, &block) == 1) {
        make_bytes(object, index, block->data, size);
        block_finish(pool, block, 0);
    }
    for (int i = 0; i < times; i++)
        sendfile_cache_note_sent(sendfile_cache, block, object_size, size);
    await_copying();
}

/* Checks the bytes, if they are there. */
static bool is_copied(uint64_t object, uint64_t first_block, uint64_t length)
{
    static uint8_t expected[BLOCK_BYTES], found[BLOCK_BYTES];
    FileRange range;

    if (!sendfile_cache_find(sendfile_cache, &(ContentId){.serial = object}, first_block * BLOCK_BYTES, length, &range))
        return false;
    for (uint64_t done = 0; done < length; done += BLOCK_BYTES) {
        size_t size = MIN(BLOCK_BYTES, length - done);

        make_bytes(object, first_block + done / BLOCK_BYTES, expected, size);
        assert_int_equal(pread(range.fd, found, size, (off_t)(range.file_offset + done)), size);
        assert_true(memcmp(found, expected, size) == 0);
    }
    memfd_unref(range.memfd);
    return true;
}

static void only_what_is_sent_often_is_copied(void **state)
{
    send_block(1, 2 * MIB, 0, 2);
    assert_false(is_copied(1, 0, 1));
    send_block(1, 2 * MIB, 0, 6);
    assert_true(is_copied(1, 0, MIB));
    assert_false(is_copied(1, 0, MIB + 1));
}

static void neighbours_that_arrive_in_any_order_keep_their_bytes(void **state)
{
    uint64_t size = 2 * MIB + 12345;

    for (uint64_t index = 3; index-- > 0;)
        for (uint64_t object = 1; object <= 4; object++)
            send_block(object, size, index, 6);
    for (uint64_t object = 1; object <= 4; object++)
        assert_true(is_copied(object, 0, size));
}

static void memfds_borrow_at_most_half_of_the_pool(void **state)
{
    size_t whole_share = pool_share_limit(pool, SHARE_READ_AHEAD);

    for (uint64_t index = 0; index < 40; index++)
        send_block(1, GIB, index, 6);
    assert_in_range(metric_read(METRIC_zero_copy_bytes), CAPACITY / 2 - 4 * MIB, CAPACITY / 2);
    assert_true(pool_share_limit(pool, SHARE_READ_AHEAD) < whole_share * 2 / 3);
    assert_true(is_copied(1, 0, 16 * MIB));
}

static void a_fragment_is_never_copied(void **state)
{
    _cleanup_(block_unrefp) Block *part = block_new_fragment(pool, &(BlockKey){{.serial = 1}, 0}, 64 * KIB, 64 * KIB);

    block_finish(pool, part, 0);
    sendfile_cache_note_sent(sendfile_cache, part, MIB, 10 * part->size);
    await_copying();
    assert_false(is_copied(1, 0, 100));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_what_is_sent_often_is_copied, set_up, tear_down),
        cmocka_unit_test_setup_teardown(neighbours_that_arrive_in_any_order_keep_their_bytes, set_up, tear_down),
        cmocka_unit_test_setup_teardown(memfds_borrow_at_most_half_of_the_pool, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_fragment_is_never_copied, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
