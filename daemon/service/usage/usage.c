#include "daemon/service/usage/usage.h"

#include "base/lock.h"

#define MICROSECOND (MILLISECOND / 1000)

const char *const outcome_names[OUTCOME_COUNT] = {"hit", "revalidated", "miss", "forwarded", "write", "error"};
const char *const tier_names[TIER_COUNT] = {"ram", "disk", "peer", "upstream", "forwarded"};

const nsec_t latency_bounds[LATENCY_BOUNDS] = {
    100 * MICROSECOND,
    250 * MICROSECOND,
    500 * MICROSECOND,
    MILLISECOND,
    2500 * MICROSECOND,
    5 * MILLISECOND,
    10 * MILLISECOND,
    25 * MILLISECOND,
    50 * MILLISECOND,
    100 * MILLISECOND,
    250 * MILLISECOND,
    500 * MILLISECOND,
    SECOND,
    2500 * MILLISECOND,
    5 * SECOND,
    10 * SECOND,
};

struct Ledger {
    Counter latency_counts[TIMED_OUTCOMES][LATENCY_BOUNDS + 1];
    Counter latency_sums[TIMED_OUTCOMES];
    Counter rows[USAGE_ROWS_MAX][COLUMN_COUNT];
};

struct Usage {
    Lock adding_lock;
    Labels labels[USAGE_ROWS_MAX]; /* Those below row_count never change. */
    _Atomic size_t row_count;
    size_t ledger_count;
    Ledger ledgers[];
};

static size_t add_row(Usage *usage, const Labels *labels)
{
    usage->labels[usage->row_count] = (Labels){xstrdup(labels->bucket), xstrdup(labels->rule), xstrdup(labels->client)};
    return usage->row_count++;
}

Usage *usage_new(size_t worker_count)
{
    Usage *usage = xcalloc(1, sizeof(Usage) + worker_count * sizeof(Ledger));

    usage->ledger_count = worker_count;
    add_row(usage, &(Labels){LABEL_OTHER, LABEL_OTHER, LABEL_OTHER});
    return usage;
}

void usage_free(Usage *usage)
{
    for (size_t row = 0; usage && row < usage->row_count; row++) {
        free((void *)usage->labels[row].bucket);
        free((void *)usage->labels[row].rule);
        free((void *)usage->labels[row].client);
    }
    free(usage);
}

Ledger *usage_ledger(Usage *usage, size_t worker_number)
{
    assert(worker_number < usage->ledger_count);
    return &usage->ledgers[worker_number];
}

static bool labels_equal(const Labels *a, const Labels *b)
{
    return streq(a->bucket, b->bucket) && streq(a->rule, b->rule) && streq(a->client, b->client);
}

/* Returns 0 if there is none. */
static size_t search(const Usage *usage, const Labels *labels)
{
    size_t row = usage->row_count - 1;

    while (row > 0 && !labels_equal(&usage->labels[row], labels))
        row--;
    return row;
}

size_t usage_find_row(Usage *usage, const Labels *labels, size_t guess, bool is_in_doubt)
{
    size_t most = is_in_doubt ? USAGE_ROWS_MAX / 2 : USAGE_ROWS_MAX;
    size_t row = labels_equal(&usage->labels[guess], labels) ? guess : search(usage, labels);

    if (row > 0 || usage->row_count >= most)
        return row;

    LOCK_SCOPE(&usage->adding_lock);
    row = search(usage, labels);
    return row > 0 || usage->row_count >= most ? row : add_row(usage, labels);
}

void ledger_add(Ledger *ledger, size_t row, Column column, uint64_t amount)
{
    counter_add(&ledger->rows[row][column], amount);
}

void ledger_add_latency(Ledger *ledger, Outcome outcome, nsec_t latency)
{
    size_t bound = 0;

    assert(outcome < TIMED_OUTCOMES);
    while (bound < LATENCY_BOUNDS && latency > latency_bounds[bound])
        bound++;
    counter_add(&ledger->latency_counts[outcome][bound], 1);
    counter_add(&ledger->latency_sums[outcome], latency);
}

size_t usage_row_count(const Usage *usage)
{
    return usage->row_count;
}

UsageRow usage_read_row(const Usage *usage, size_t row)
{
    UsageRow sum = {.labels = usage->labels[row]};

    for (const Ledger *ledger = usage->ledgers; ledger < usage->ledgers + usage->ledger_count; ledger++)
        for (Column column = 0; column < COLUMN_COUNT; column++)
            sum.values[column] += ledger->rows[row][column];
    return sum;
}

Latencies usage_read_latencies(const Usage *usage, Outcome outcome)
{
    Latencies sum = {0};

    for (const Ledger *ledger = usage->ledgers; ledger < usage->ledgers + usage->ledger_count; ledger++) {
        for (size_t bound = 0; bound <= LATENCY_BOUNDS; bound++)
            sum.counts[bound] += ledger->latency_counts[outcome][bound];
        sum.sum += ledger->latency_sums[outcome];
    }
    return sum;
}
