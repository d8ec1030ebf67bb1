/* How long the table of upload sessions holds their memory. The daemon's own limit is too long to wait for. */
#include "cache/parts.h"
#include "daemon/service/upload/session.h"
#include "tests/unit/scratch.h"

#define IDLE_MAX (10 * MILLISECOND)

static const uint8_t half_a_block[BLOCK_BYTES / 2];
static Cache *cache;
static Loop *loop;
static CacheWorker *cache_worker;
static UploadSessions *uploads;

static int set_up(void **state)
{
    static char *const directories[] = {"cache"};
    CacheOptions options = {.directories = directories,
                            .directory_count = 1,
                            .size = 32 * MIB,
                            .memory = 96 * MIB,
                            .worker_count = 1,
                            .disk_timeout = MINUTE};

    loop = loop_new();
    uploads = sessions_new(loop, IDLE_MAX);
    if (scratch_enter(state) < 0 || cache_open(&options, &cache) < 0)
        return -1;
    return cache_worker_new(cache, 0, loop, NULL, &cache_worker);
}

static int tear_down(void **state)
{
    sessions_free(uploads);
    while (!cache_is_idle(cache))
        loop_run_once(loop, FOREVER);
    cache_worker_free(cache_worker);
    cache_close(cache);
    loop_free(loop);
    return scratch_leave(state);
}

static UploadSession *begin_session(void)
{
    UploadSession *session = session_open(uploads, "bucket/name", "id", true);
    LOCK_SCOPE(&session->lock);

    session_append(session, cache_worker, half_a_block, sizeof(half_a_block));
    assert_int_equal(cache->staged_blocks, 1);
    return session;
}

static void await_the_page(nsec_t longest)
{
    for (nsec_t end = clock_now() + longest; cache->staged_blocks > 0 && clock_now() < end;)
        loop_run_once(loop, MILLISECOND);
}

static void abandoned_session_gives_up_its_page_though_no_other_opens(void **state)
{
    session_leave(begin_session());

    await_the_page(20 * SECOND);

    assert_int_equal(cache->staged_blocks, 0);
    assert_null(session_find(uploads, "bucket", "id"));
}

static void session_is_not_idle_while_a_chunk_arrives(void **state)
{
    UploadSession *session = begin_session();

    await_the_page(5 * IDLE_MAX);

    assert_int_equal(cache->staged_blocks, 1);
    session_leave(session);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(abandoned_session_gives_up_its_page_though_no_other_opens, set_up, tear_down),
        cmocka_unit_test_setup_teardown(session_is_not_idle_while_a_chunk_arrives, set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
