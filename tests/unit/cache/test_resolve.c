/* Resolving names, and the look-ups behind it, against an origin that answers when the test says so. */
#include "cache/fetch/resolve.h"
#include "tests/unit/fakes/origin.h"

#define KEY "data/labels"
#define TTL (60 * MINUTE)

typedef struct Client {
    Resolve resolve;
    Wake wake;
} Client;

static Query query_for(Want want)
{
    return (Query){.want = want, .key = KEY, .freshness.ttl = TTL, .length = UINT64_MAX};
}

static int step(Client *client)
{
    return resolve_step(&client->resolve, &client->wake.task);
}

static int begin(Client *client, Query query)
{
    client->wake = wake_new();
    resolve_begin(&client->resolve, rig.worker, &query);
    return step(client);
}

/* Returns the generation, or the error. */
static int64_t finish(Client *client, int result)
{
    for (; result == 0; result = step(client))
        rig_settle();

    int64_t found = result < 0 ? result : (int64_t)client->resolve.version->info.generation;
    resolve_end(&client->resolve);
    return found;
}

static int64_t resolve_now(Query query)
{
    Client client;

    return finish(&client, begin(&client, query));
}

static void a_name_is_trusted_for_its_ttl_and_then_checked_without_its_bytes(void **state)
{
    uint64_t generation = origin_put(KEY, KIB);
    Client late;

    assert_int_equal(resolve_now(query_for(WANT_BYTES)), generation);
    clock_skip(TTL - MINUTE);
    assert_int_equal(resolve_now(query_for(WANT_BYTES)), generation);
    assert_int_equal(rig.calls_started, 1);

    clock_skip(MINUTE);
    assert_int_equal(begin(&late, query_for(WANT_BYTES)), 0);
    assert_int_equal(origin_call(0)->kind, CALL_HEAD);
    assert_int_equal(finish(&late, 0), generation);
}

static void clients_that_come_together_share_one_lookup(void **state)
{
    uint64_t generation = origin_put(KEY, KIB);
    Client clients[3];

    for (size_t i = 0; i < ELEMENTSOF(clients); i++)
        assert_int_equal(begin(&clients[i], query_for(WANT_BYTES)), 0);
    rig_settle();
    for (size_t i = 0; i < ELEMENTSOF(clients); i++) {
        assert_int_equal(clients[i].wake.count, 1);
        assert_int_equal(finish(&clients[i], 0), generation);
    }
    assert_int_equal(rig.calls_started, 1);
}

static void without_a_ttl_an_answer_from_before_the_request_will_not_do(void **state)
{
    Query query = query_for(WANT_BYTES);
    uint64_t old = origin_put(KEY, KIB);
    Client first, second;

    query.freshness.ttl = 0;
    begin(&first, query);
    origin_choose_version(0);
    uint64_t new = origin_put(KEY, KIB);
    begin(&second, query);

    assert_int_equal(finish(&first, 0), old);
    assert_int_equal(finish(&second, 0), new);
}

static void a_lookup_that_a_write_overtakes_is_neither_joined_nor_trusted(void **state)
{
    uint64_t old = origin_put(KEY, KIB);
    Client early, late;

    begin(&early, query_for(WANT_BYTES));
    origin_choose_version(0);
    cache_write_begin(rig.cache, KEY, false);
    uint64_t new = origin_put(KEY, KIB);
    cache_write_end(rig.cache, KEY, false, true);

    begin(&late, query_for(WANT_BYTES));
    assert_int_equal(origin_call_count(), 2);
    origin_send(1, UINT64_MAX);
    assert_int_equal(finish(&early, 0), old);
    assert_int_equal(finish(&late, 0), new);
    assert_int_equal(resolve_now(query_for(WANT_BYTES)), new);
}

static void a_name_that_has_changed_is_trusted_for_a_second(void **state)
{
    origin_put(KEY, KIB);
    resolve_now(query_for(WANT_BYTES));
    origin_put(KEY, KIB);
    clock_skip(TTL);
    resolve_now(query_for(WANT_BYTES));

    uint64_t third = origin_put(KEY, KIB);
    clock_skip(SECOND);
    assert_int_equal(resolve_now(query_for(WANT_BYTES)), third);
}

static void a_head_of_a_large_object_always_asks(void **state)
{
    origin_put(KEY, 2 * MIB);
    resolve_now(query_for(WANT_BYTES));

    uint64_t new = origin_put(KEY, 2 * MIB);
    assert_int_equal(resolve_now(query_for(WANT_HEAD)), new);
    assert_int_equal(resolve_now(query_for(WANT_BYTES)), new);
}

static void absence_is_remembered_only_for_the_negative_ttl(void **state)
{
    Query remembering = query_for(WANT_BYTES);

    remembering.freshness.negative_ttl = 10 * MINUTE;
    assert_int_equal(resolve_now(remembering), ERROR_NOT_FOUND);
    uint64_t generation = origin_put(KEY, KIB);
    assert_int_equal(resolve_now(remembering), ERROR_NOT_FOUND);
    clock_skip(10 * MINUTE);
    assert_int_equal(resolve_now(remembering), generation);
}

/* Returns whether the name is still trusted after a stat has failed so. */
static bool survives_failed_stat(ReadError error)
{
    Client client;

    resolve_now(query_for(WANT_BYTES));
    assert_int_equal(begin(&client, query_for(WANT_RESOURCE)), 0);
    origin_fail(0, error);
    assert_int_equal(finish(&client, 0), error);

    size_t calls = rig.calls_started;
    resolve_now(query_for(WANT_BYTES));
    return rig.calls_started == calls;
}

static void only_a_refusal_ends_trust_and_no_passing_failure(void **state)
{
    origin_put(KEY, KIB);
    assert_true(survives_failed_stat(ERROR_UNAVAILABLE));
    assert_true(survives_failed_stat(ERROR_NO_MEMORY));
    assert_false(survives_failed_stat(ERROR_DENIED));
}

static void a_failed_guess_is_not_the_failure_of_a_client_that_joined_it(void **state)
{
    uint64_t generation = origin_put(KEY, KIB);
    Query guessed = query_for(WANT_BYTES);
    Client guess, client;

    guessed.priority = PRIORITY_GUESS;
    begin(&guess, guessed);
    begin(&client, query_for(WANT_BYTES));
    origin_fail(0, ERROR_UNAVAILABLE);

    assert_int_equal(finish(&guess, 0), ERROR_UNAVAILABLE);
    assert_int_equal(finish(&client, 0), generation);
}

static void a_range_past_the_end_still_finds_the_version(void **state)
{
    uint64_t generation = origin_put(KEY, KIB);
    Query query = query_for(WANT_BYTES);

    query.offset = 5 * MIB;
    assert_int_equal(resolve_now(query), generation);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_name_is_trusted_for_its_ttl_and_then_checked_without_its_bytes),
        rig_test(clients_that_come_together_share_one_lookup),
        rig_test(without_a_ttl_an_answer_from_before_the_request_will_not_do),
        rig_test(a_lookup_that_a_write_overtakes_is_neither_joined_nor_trusted),
        rig_test(a_name_that_has_changed_is_trusted_for_a_second),
        rig_test(a_head_of_a_large_object_always_asks),
        rig_test(absence_is_remembered_only_for_the_negative_ttl),
        rig_test(only_a_refusal_ends_trust_and_no_passing_failure),
        rig_test(a_failed_guess_is_not_the_failure_of_a_client_that_joined_it),
        rig_test(a_range_past_the_end_still_finds_the_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
