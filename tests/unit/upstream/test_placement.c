/* Which member owns a stripe. */
#include "tests/unit/unit.h"
#include "upstream/peer/placement.h"

#define MEMBERS 64

static uint64_t members[MEMBERS];

static int name_members(void **state)
{
    for (size_t i = 0; i < MEMBERS; i++) {
        _cleanup_free_ char *name = xasprintf("node-%zu", i);

        members[i] = placement_hash_member(name);
    }
    return 0;
}

static size_t owner_among(size_t count, uint64_t stripe)
{
    size_t owner;

    assert_int_equal(placement_rank(placement_hash_stripe("data/large", stripe), members, count, &owner, 1), 1);
    return owner;
}

/* These come from tests/support/placement.py. If they changed, an upgrade would empty every group's cache. */
static void placement_is_frozen(void **state)
{
    static const struct {
        const char *key;
        uint64_t stripe, first_members_score;
        size_t best[4];
    } vectors[] = {
        {"data/a", 0, 0x691e856aabf33f4f, {23, 56, 31, 45}},
        {"data/a", 1, 0xd3eaa59e878ceba9, {58, 29, 34, 35}},
        {"models/llama/model-00001-of-00030.safetensors", 305, 0x4dc6d3220a6900eb, {59, 48, 32, 30}},
        {"data/größe", 0, 0x3bf97d75d39a6c29, {47, 25, 42, 33}},
    };

    for (size_t i = 0; i < ELEMENTSOF(vectors); i++) {
        uint64_t stripe = placement_hash_stripe(vectors[i].key, vectors[i].stripe);
        size_t best[4];

        assert_int_equal(placement_score(stripe, members[0]), vectors[i].first_members_score);
        assert_int_equal(placement_rank(stripe, members, MEMBERS, best, 4), 4);
        assert_memory_equal(best, vectors[i].best, sizeof(best));
        assert_int_equal(placement_rank(stripe, members, 3, best, 4), 3);
    }
    assert_int_equal(stripe_at(16 * MIB - 1), 0);
    assert_int_equal(stripe_at(16 * MIB), 1);
}

static void shares_are_even_and_a_newcomer_moves_only_its_own(void **state)
{
    unsigned owned[MEMBERS] = {0};

    for (uint64_t stripe = 0; stripe < (uint64_t)MEMBERS * 1000; stripe++) {
        size_t owner = owner_among(MEMBERS, stripe);

        owned[owner]++;
        assert_true(owner == MEMBERS - 1 || owner == owner_among(MEMBERS - 1, stripe));
    }
    for (size_t i = 0; i < MEMBERS; i++)
        assert_in_range(owned[i], 880, 1120);
}

static void askers_spread_over_the_relays(void **state)
{
    unsigned askers[9] = {0};

    for (uint64_t stripe = 0; stripe < 100; stripe++)
        for (size_t i = 0; i < MEMBERS; i++) {
            size_t rank = placement_relay_rank(placement_hash_stripe("data/hot", stripe), members[i], MEMBERS);

            assert_in_range(rank, 1, 8);
            askers[rank]++;
            assert_int_equal(placement_relay_rank(stripe, members[i], 2), 1);
        }
    for (size_t rank = 1; rank <= 8; rank++)
        assert_in_range(askers[rank], 700, 900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(placement_is_frozen),
        cmocka_unit_test(shares_are_even_and_a_newcomer_moves_only_its_own),
        cmocka_unit_test(askers_spread_over_the_relays),
    };
    return cmocka_run_group_tests(tests, name_members, NULL);
}
