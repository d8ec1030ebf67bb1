/* Simulates groups that are too large to run on one machine. Who owns and who relays a stripe is decided by the
 * daemon's own code. Caches and links are ideal, and nothing fails. docs/cluster.md has the results. */
#include <stdio.h>

#include "cache/origin.h"
#include "daemon/peer/hot_stripes.h"
#include "upstream/peer/placement.h"

#define OBJECTS_PER_CACHE 1000

#define MODEL_KEY "models/weights"
#define MODEL_BYTES (32 * GIB)
#define WINDOW_BYTES (512 * MIB) /* The most that a reader fetches ahead. */
#define NODE_BYTES_PER_SECOND 5e9
#define GCS_BYTES_PER_SECOND 25e9                       /* A project's default quota in a region. */
#define GCS_STRIPE_SECONDS (0.03 + STRIPE_BYTES / 50e6) /* One stream's wait for its first byte, and then its rate. */

typedef struct Group {
    size_t count;
    uint64_t *hashes;
} Group;

static void group_clear(Group *group)
{
    free(group->hashes);
}

/* Its members are numbered from `first`, so that two groups can have some in common. */
static Group group_of(size_t first, size_t count)
{
    Group group = {count, xcalloc(count, sizeof(uint64_t))};

    for (size_t i = 0; i < count; i++) {
        _cleanup_free_ char *name = xasprintf("node-%zu", first + i);

        group.hashes[i] = placement_hash_member(name);
    }
    return group;
}

static uint64_t hash_sample(size_t number)
{
    _cleanup_free_ char *key = xasprintf("data/train/%09zu", number);

    return placement_hash_stripe(key, 0);
}

/* The percentage of an epoch that `later` finds cached, once `earlier` has kept all that it had room for. A new owner
 * also asks the second in rank. */
static double hit_percent(const Group *earlier, const Group *later, double share_of_caches)
{
    _cleanup_free_ size_t *kept = xcalloc(earlier->count, sizeof(size_t));
    size_t samples = (size_t)(share_of_caches * OBJECTS_PER_CACHE * (double)earlier->count), hits = 0;

    for (size_t number = 0; number < samples; number++) {
        uint64_t sample = hash_sample(number);
        size_t holder, asked[2];

        placement_rank(sample, earlier->hashes, earlier->count, &holder, 1);
        if (kept[holder]++ >= OBJECTS_PER_CACHE)
            continue;
        for (size_t rank = placement_rank(sample, later->hashes, later->count, asked, 2); rank-- > 0;)
            hits += later->hashes[asked[rank]] == earlier->hashes[holder];
    }
    return 100.0 * (double)hits / (double)samples;
}

static void print_epochs(size_t count)
{
    size_t few = DIV_ROUND_UP(count, 20);
    _cleanup_(group_clear) Group group = group_of(0, count), shrunk = group_of(few, count - few),
                                 replaced = group_of(few, count), grown = group_of(0, count + count / 4);

    printf("| %zu | %.1f | %.1f | %.1f | %.1f | %.1f | %.1f |\n", count, 100 / (0.8 * (double)count),
           hit_percent(&group, &group, 0.8), hit_percent(&group, &shrunk, 0.8), hit_percent(&group, &replaced, 0.8),
           hit_percent(&group, &grown, 0.8), hit_percent(&group, &group, 2));
}

/* Every member asks for the stripe at once. Adds the copies that each has to send. */
static void spread_stripe(const Group *group, HotStripes *promises, uint64_t stripe, size_t *copies_sent)
{
    uint64_t hash = placement_hash_stripe(MODEL_KEY, stripe);
    _cleanup_free_ size_t *ranking = xcalloc(group->count, sizeof(size_t));

    placement_rank(hash, group->hashes, group->count, ranking, group->count);

    /* The lowest ranks ask first, which is the worst order: the highest may have no relay that outranks them. */
    for (size_t rank = group->count - 1; rank > 0; rank--) {
        size_t relay = placement_relay_rank(hash, group->hashes[ranking[rank]], group->count);
        bool is_hot = !hot_stripes_promise(promises, MODEL_KEY, MODEL_BYTES, stripe * STRIPE_BYTES, STRIPE_BYTES);

        copies_sent[ranking[is_hot && relay < rank ? relay : 0]]++;
    }
}

static size_t largest(const size_t *values, size_t count)
{
    size_t most = 0;

    for (size_t i = 0; i < count; i++)
        most = MAX(most, values[i]);
    return most;
}

/* A window's stripes are fetched side by side, and passed on as they arrive. So the slowest part sets its time. */
static double window_seconds(uint64_t bytes_from_gcs, uint64_t bytes_on_busiest_link)
{
    double at_gcs = MAX(GCS_STRIPE_SECONDS, (double)bytes_from_gcs / GCS_BYTES_PER_SECOND);

    return MAX(at_gcs, (double)MAX(bytes_on_busiest_link, WINDOW_BYTES) / NODE_BYTES_PER_SECOND);
}

/* The members read in step, a window at a time. */
static void print_model_load(size_t count)
{
    _cleanup_(group_clear) Group group = group_of(0, count);
    _cleanup_free_ HotStripes *promises = hot_stripes_new();
    double alone = 0, with_peers = 0;

    for (uint64_t offset = 0; offset < MODEL_BYTES; offset += WINDOW_BYTES) {
        _cleanup_free_ size_t *copies_sent = xcalloc(count, sizeof(size_t));

        for (uint64_t stripe = stripe_at(offset); stripe < stripe_at(offset + WINDOW_BYTES); stripe++)
            spread_stripe(&group, promises, stripe, copies_sent);
        alone += window_seconds(count * WINDOW_BYTES, 0);
        with_peers += window_seconds(WINDOW_BYTES, largest(copies_sent, count) * STRIPE_BYTES);
    }
    printf("| %zu | %.0f | %.0f |\n", count, alone, with_peers);
}

int main(int argc, char **argv)
{
    _cleanup_free_ uint64_t *counts = xcalloc((size_t)argc, sizeof(uint64_t));

    for (int i = argc > 1; i < argc; i++)
        if (!parse_u64(argv[i], &counts[i]) || counts[i] < 4 || counts[i] > 10000) {
            fputs("usage: simulate_group NODES...    each from 4 to 10000\n", stderr);
            return EXIT_FAILURE;
        }

    puts("| Nodes | Alone | With peers | 5% of nodes lost | 5% replaced | A quarter added | Twice the disks |\n"
         "|--:|--:|--:|--:|--:|--:|--:|");
    for (int i = 1; i < argc; i++)
        print_epochs(counts[i]);
    puts("\n| Nodes | Seconds alone | Seconds with peers |\n|--:|--:|--:|");
    for (int i = 1; i < argc; i++)
        print_model_load(counts[i]);
    return EXIT_SUCCESS;
}
