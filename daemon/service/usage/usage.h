/* Who used the daemon for what: counters by bucket, rule and client library, and how long first bytes took.
 *
 * Each worker counts in a Ledger of its own, without a lock; reading sums the ledgers, from any thread. */
#pragma once
#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"

/* Beyond this many sets of labels, all is counted under LABEL_OTHER. */
#define USAGE_ROWS_MAX 256
#define LABEL_OTHER "(other)"
#define LABEL_NONE "(none)"

typedef enum Outcome {
    OUTCOME_HIT,
    OUTCOME_REVALIDATED,
    OUTCOME_MISS,
    OUTCOME_FORWARDED,
    OUTCOME_WRITE,
    OUTCOME_ERROR,
    OUTCOME_COUNT,
} Outcome;

/* The outcomes before this one are those of reads, and are timed. */
#define TIMED_OUTCOMES OUTCOME_WRITE

typedef enum Tier {
    TIER_RAM,
    TIER_DISK,
    TIER_PEER,
    TIER_UPSTREAM,
    TIER_FORWARDED,
    TIER_COUNT,
} Tier;

extern const char *const outcome_names[OUTCOME_COUNT];
extern const char *const tier_names[TIER_COUNT];

/* A row's counters. */
typedef enum Column {
    COLUMN_REQUESTS,                                 /* Plus an Outcome. */
    COLUMN_SERVED = COLUMN_REQUESTS + OUTCOME_COUNT, /* Plus a Tier. */
    COLUMN_UPLOADED = COLUMN_SERVED + TIER_COUNT,
    COLUMN_WAITED, /* By reads, in nanoseconds. */
    COLUMN_UPLOAD_WAITED,
    COLUMN_COUNT,
} Column;

/* None has a character that needs escaping. */
typedef struct Labels {
    const char *bucket, *rule, *client;
} Labels;

typedef struct UsageRow {
    Labels labels;
    uint64_t values[COLUMN_COUNT];
} UsageRow;

#define LATENCY_BOUNDS 16
extern const nsec_t latency_bounds[LATENCY_BOUNDS];

typedef struct Latencies {
    uint64_t counts[LATENCY_BOUNDS + 1]; /* Above the bound before, and up to their own. */
    nsec_t sum;
} Latencies;

typedef _Atomic uint64_t Counter;

/* A counter has one writer, so this needs no locked instruction. */
static inline void counter_add(Counter *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount, memory_order_relaxed);
}

typedef struct Usage Usage;
typedef struct Ledger Ledger;

Usage *usage_new(size_t worker_count);
void usage_free(Usage *usage); /* Accepts NULL. */
Ledger *usage_ledger(Usage *usage, size_t worker_number);

/* The guess is any earlier result, or 0. Labels that are in doubt, like the bucket of a request that failed, may take
 * only half of the rows, so that mistyped names cannot crowd out real ones. */
size_t usage_find_row(Usage *usage, const Labels *labels, size_t guess, bool is_in_doubt);

void ledger_add(Ledger *ledger, size_t row, Column column, uint64_t amount);
void ledger_add_latency(Ledger *ledger, Outcome outcome, nsec_t latency);

size_t usage_row_count(const Usage *usage);
UsageRow usage_read_row(const Usage *usage, size_t row);
Latencies usage_read_latencies(const Usage *usage, Outcome outcome);
