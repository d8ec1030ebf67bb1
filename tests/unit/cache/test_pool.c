#include "base/metrics.h"
#include "base/thread.h"
#include "cache/pool/pool.h"
#include "tests/unit/scratch.h"

#define CAPACITY (8 * MIB)
#define PAGE_COUNT 7

static BlockPool *pool;

static int set_up(void **state)
{
    pool = pool_new(CAPACITY);
    return 0;
}

static int tear_down(void **state)
{
    pool_free(pool);
    return metric_read(METRIC_pool_bytes) == 0 ? 0 : -1;
}

static Block *start_fill(uint64_t number, uint32_t size)
{
    Block *block = NULL;

    assert_int_equal(block_acquire(pool, &(BlockKey){.index = number}, size, SOURCE_UPSTREAM, &block), 1);
    return block;
}

static void add(uint64_t number, uint32_t size, int reads)
{
    _cleanup_(block_unrefp) Block *block = start_fill(number, size);

    block_finish(pool, block, 0);
    for (int i = 0; i < reads; i++)
        assert_int_equal(block_note_read(block), i == 0);
}

static bool holds(uint64_t number)
{
    _cleanup_(block_unrefp) Block *block = block_find(pool, &(BlockKey){.index = number});
    return block;
}

static void readers_join_a_fill_but_not_one_that_failed(void **state)
{
    Block *first = start_fill(1, 100), *second;

    assert_int_equal(block_acquire(pool, &first->key, 100, SOURCE_DISK, &second), 0);
    assert_ptr_equal(first, second);
    block_finish(pool, first, ERROR_DISK);
    assert_int_equal(second->state, BLOCK_FAILED);
    assert_int_equal(second->error, ERROR_DISK);
    assert_false(holds(1));

    add(1, 100, 0);
    assert_true(holds(1));
    block_unref(first);
    block_unref(second);
}

static void mark_woken(Task *task)
{
    task->run = NULL;
}

static void the_last_byte_waits_for_the_finish(void **state)
{
    _cleanup_(block_unrefp) Block *block = start_fill(1, 100);
    Loop *loop = loop_new();
    Task waiter = {.run = mark_woken, .loop = loop};

    block_await(pool, block, 50, &waiter);
    block_advance(pool, block, 49);
    loop_run_once(loop, 0);
    assert_non_null(waiter.run);
    block_advance(pool, block, 50);
    loop_run_once(loop, 0);
    assert_null(waiter.run);

    waiter.run = mark_woken;
    block_await(pool, block, 100, &waiter);
    block_advance(pool, block, 100);
    loop_run_once(loop, 0);
    assert_non_null(waiter.run);
    block_finish(pool, block, 0);
    loop_run_once(loop, 0);
    assert_null(waiter.run);
    loop_free(loop);
}

static void a_waiter_is_woken_once_its_share_has_a_page(void **state)
{
    Loop *loop = loop_new();
    Task waiter = {.run = mark_woken, .loop = loop};
    size_t all = pool_share_limit(pool, SHARE_WRITES);

    assert_true(pool_share_take(pool, SHARE_WRITES, all));
    pool_share_await(pool, SHARE_WRITES, &waiter);
    loop_run_once(loop, 0);
    assert_non_null(waiter.run);
    pool_share_give(pool, SHARE_WRITES, all);
    loop_run_once(loop, 0);
    assert_null(waiter.run);

    waiter.run = mark_woken;
    pool_share_await(pool, SHARE_WRITES, &waiter);
    loop_run_once(loop, 0);
    assert_null(waiter.run);
    loop_free(loop);
}

static void referenced_blocks_are_neither_evicted_nor_lent(void **state)
{
    Block *blocks[PAGE_COUNT], *refused;

    for (size_t i = 0; i < PAGE_COUNT; i++) {
        blocks[i] = start_fill(i, BLOCK_BYTES);
        assert_int_equal((uintptr_t)blocks[i]->data % IO_ALIGNMENT, 0);
    }
    assert_int_equal(block_acquire(pool, &(BlockKey){.index = 99}, BLOCK_BYTES, SOURCE_DISK, &refused),
                     ERROR_NO_MEMORY);
    assert_null(block_new_fragment(pool, &(BlockKey){.index = 99}, 0, 64 * KIB));
    assert_false(pool_lend(pool, 2 * MIB));

    block_unref(blocks[3]);
    blocks[3] = start_fill(99, BLOCK_BYTES);
    assert_false(holds(3));
    for (size_t i = 0; i < PAGE_COUNT; i++)
        block_unref(blocks[i]);

    assert_true(pool_lend(pool, 2 * MIB));
    for (size_t i = 100; i < 120; i++)
        add(i, BLOCK_BYTES, 0);
    assert_in_range(metric_read(METRIC_pool_bytes), 5 * MIB, 6 * MIB);
    pool_take_back(pool, 2 * MIB);
    for (size_t i = 120; i < 140; i++)
        add(i, BLOCK_BYTES, 0);
    assert_in_range(metric_read(METRIC_pool_bytes), 7 * MIB, 8 * MIB);
}

static void small_blocks_are_packed(void **state)
{
    for (size_t i = 0; i < 5000; i++)
        add(i, KIB, 1);
    for (size_t i = 0; i < 5000; i++)
        assert_true(holds(i));
}

static void a_scan_does_not_push_out_a_popular_block(void **state)
{
    add(0, BLOCK_BYTES, 3);
    for (size_t i = 1; i < 100; i++) {
        _cleanup_(block_unrefp) Block *popular = block_find(pool, &(BlockKey){.index = 0});

        assert_non_null(popular);
        if (i % 5 == 0)
            block_note_read(popular);
        popular = block_unref(popular);
        add(i, BLOCK_BYTES, 1);
    }
}

static void a_fragment_is_never_taken_for_its_block(void **state)
{
    _cleanup_(block_unrefp) Block *fragment = block_new_fragment(pool, &(BlockKey){.index = 1}, 32 * KIB, 32 * KIB);

    assert_true(fragment->is_fragment);
    assert_false(holds(1));
    add(1, BLOCK_BYTES, 0);
    block_finish(pool, fragment, ERROR_DISK);
    assert_true(holds(1));
}

static void check_shares_before(Share end)
{
    size_t total = 0;

    for (Share share = 0; share < end; share++) {
        size_t limit = pool_share_limit(pool, share);

        assert_true(limit > 0 && pool_share_take(pool, share, limit));
        assert_false(pool_share_take(pool, share, 1));
        pool_share_give(pool, share, limit);
        total += limit;
    }
    assert_true(total < PAGE_COUNT);
}

static void shares_leave_a_page_for_demand_reads(void **state)
{
    check_shares_before(SHARE_PEERS);
    pool_make_room_for_peers(pool);
    check_shares_before(SHARE_COUNT);
}

static _Atomic size_t wrong_blocks;

static void *churn(void *context)
{
    static const uint32_t sizes[] = {2, 1000, PACKED_BLOCK_LIMIT - 1, PACKED_BLOCK_LIMIT, 300001, BLOCK_BYTES};
    uint64_t seed = (uintptr_t)context << 32;
    Loop *loop = loop_new();

    for (int i = 0; i < 1500; i++) {
        BlockKey key = {.index = draw(&seed, 90)};
        uint32_t size = sizes[key.index % ELEMENTSOF(sizes)];
        _cleanup_(block_unrefp) Block *block = NULL;

        if (i % 50 == 0 && !context && pool_lend(pool, 2 * MIB))
            pool_take_back(pool, 2 * MIB);

        int r = block_acquire(pool, &key, size, SOURCE_UPSTREAM, &block);
        if (r == 1) {
            memset(block->data, (int)key.index, size / 2);
            block_advance(pool, block, size / 2);
            memset(block->data + size / 2, (int)key.index, size - size / 2);
            block_finish(pool, block, 0);
        }
        while (r >= 0 && block->state == BLOCK_FILLING) {
            Task waiter = {.run = mark_woken, .loop = loop};
            uint32_t watermark = block->watermark;

            wrong_blocks += watermark > 0 && block->data[watermark - 1] != key.index;
            for (block_await(pool, block, watermark + 1, &waiter); waiter.run;)
                loop_run_once(loop, FOREVER);
        }
        if (r >= 0) {
            wrong_blocks += block->size != size || block->data[0] != key.index || block->data[size - 1] != key.index;
            block_note_read(block);
        }
    }
    loop_free(loop);
    return NULL;
}

static void threads_that_fill_read_and_evict_see_the_right_bytes(void **state)
{
    pthread_t threads[4];

    for (uintptr_t i = 0; i < ELEMENTSOF(threads); i++)
        threads[i] = thread_start("churn", churn, (void *)i);
    for (size_t i = 0; i < ELEMENTSOF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(wrong_blocks, 0);
}

#define pool_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        pool_test(readers_join_a_fill_but_not_one_that_failed),
        pool_test(the_last_byte_waits_for_the_finish),
        pool_test(a_waiter_is_woken_once_its_share_has_a_page),
        pool_test(referenced_blocks_are_neither_evicted_nor_lent),
        pool_test(small_blocks_are_packed),
        pool_test(a_scan_does_not_push_out_a_popular_block),
        pool_test(a_fragment_is_never_taken_for_its_block),
        pool_test(shares_leave_a_page_for_demand_reads),
        pool_test(threads_that_fill_read_and_evict_see_the_right_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
