/* Trust: TTLs, writes, expiry and restarts, on a clock that the test sets. */
#include "cache/names/trust.h"
#include "tests/unit/fakes/clock.h"
#include "tests/unit/unit.h"

#define KEY "data/train/labels"

static Trust *trust;

static void start(const TrustRecord *earlier, const char *identity)
{
    trust = trust_new(earlier);
    trust_set_identity(trust, identity);
    clock_skip(MILLISECOND);
}

static int set_up(void **state)
{
    start(NULL, "one");
    return 0;
}

static int tear_down(void **state)
{
    trust_free(trust);
    return 0;
}

static void restart(const char *identity)
{
    TrustRecord record = trust_free(trust);

    start(&record, identity);
}

static Ticket take_ticket(void)
{
    clock_skip(MILLISECOND);
    Ticket ticket = trust_now(trust);
    clock_skip(MILLISECOND);
    return ticket;
}

static bool is_recent(Ticket ticket, nsec_t ttl)
{
    return trust_is_recent(trust, ticket, ttl, trust_now(trust));
}

static void write_through(const char *key, bool is_prefix, bool is_outcome_known)
{
    trust_begin_write(trust, key, is_prefix);
    trust_stamp_write(trust, key, is_prefix, is_outcome_known);
    trust_end_write(trust, key, is_prefix);
}

static void a_ticket_lasts_for_its_ttl(void **state)
{
    Ticket ticket = take_ticket();

    assert_false(is_recent(ticket, 0));
    clock_skip(50 * MINUTE);
    assert_true(is_recent(ticket, 60 * MINUTE));
    clock_skip(10 * MINUTE);
    assert_false(is_recent(ticket, 60 * MINUTE));
    assert_true(is_recent(ticket, FOREVER));
}

static void expiry_spares_only_forever(void **state)
{
    Ticket ticket = take_ticket();

    trust_expire(trust);
    assert_false(is_recent(ticket, 60 * MINUTE));
    assert_true(is_recent(ticket, FOREVER));
    assert_true(is_recent(take_ticket(), 60 * MINUTE));
}

static void a_write_outdates_the_tickets_from_before_its_end(void **state)
{
    trust_begin_write(trust, KEY, false);
    Ticket during = take_ticket();
    assert_false(trust_is_unwritten(trust, KEY, during));
    trust_stamp_write(trust, KEY, false, true);
    trust_end_write(trust, KEY, false);

    assert_false(trust_is_unwritten(trust, KEY, during));
    assert_false(trust_is_unwritten_below(trust, "data/tr", during));
    assert_true(trust_is_unwritten(trust, "data/train/images", during));
    assert_true(trust_is_unwritten_below(trust, "data/val/", during));
    assert_true(trust_is_unwritten(trust, KEY, take_ticket()));
}

static void a_write_to_a_folder_outdates_all_below_it(void **state)
{
    Ticket before = take_ticket();

    write_through("data/train/", true, true);
    assert_false(trust_is_unwritten(trust, "data/train/a/b", before));
    assert_true(trust_is_unwritten(trust, "data/val/a", before));
}

static void a_lost_reply_leaves_doubt_for_five_minutes(void **state)
{
    write_through(KEY, false, false);
    clock_skip(4 * MINUTE);
    assert_false(trust_is_unwritten(trust, KEY, take_ticket()));
    clock_skip(MINUTE);
    assert_true(trust_is_unwritten(trust, KEY, take_ticket()));
}

static void only_forever_outlives_a_restart_and_only_for_the_same_identity(void **state)
{
    Ticket ticket = take_ticket();

    restart("one");
    assert_true(is_recent(ticket, FOREVER));
    assert_false(is_recent(ticket, 60 * MINUTE));
    restart("another");
    assert_false(is_recent(ticket, FOREVER));
}

static void doubt_at_the_stop_ends_forever_too(void **state)
{
    Ticket ticket = take_ticket();

    write_through("data/other", false, false);
    restart("one");
    assert_false(is_recent(ticket, FOREVER));
}

#define trust_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        trust_test(a_ticket_lasts_for_its_ttl),
        trust_test(expiry_spares_only_forever),
        trust_test(a_write_outdates_the_tickets_from_before_its_end),
        trust_test(a_write_to_a_folder_outdates_all_below_it),
        trust_test(a_lost_reply_leaves_doubt_for_five_minutes),
        trust_test(only_forever_outlives_a_restart_and_only_for_the_same_identity),
        trust_test(doubt_at_the_stop_ends_forever_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
