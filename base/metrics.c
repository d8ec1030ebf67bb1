#include "base/metrics.h"

#include <inttypes.h>
#include <stdatomic.h>

#define TYPE_COUNTER "counter"
#define TYPE_GAUGE "gauge"

static const struct {
    const char *name;
    const char *type;
    const char *help;
} descriptions[] = {
#define X(name, type, help) {"gcscache_" #name, TYPE_##type, help},
    METRICS(X)
#undef X
};

/* Never freed: what a thread has counted outlives it. */
typedef struct Tally {
    _Atomic int64_t values[METRIC_COUNT];
    struct Tally *next;
} Tally;

static Tally *_Atomic tallies;
static _Thread_local Tally *own_tally;

void metric_add_to(Metric metric, int64_t amount)
{
    if (!own_tally) {
        own_tally = xnew(Tally);
        while (!atomic_compare_exchange_weak(&tallies, &own_tally->next, own_tally))
            ;
    }

    _Atomic int64_t *value = &own_tally->values[metric];
    atomic_store_explicit(value, atomic_load_explicit(value, memory_order_relaxed) + amount, memory_order_release);
}

int64_t metric_read(Metric metric)
{
    int64_t sum = 0;

    for (const Tally *tally = tallies; tally; tally = tally->next)
        sum += tally->values[metric];
    return sum;
}

void metrics_format(Buffer *out)
{
    for (Metric metric = 0; metric < METRIC_COUNT; metric++) {
        const char *name = descriptions[metric].name;

        buffer_printf(out, "# HELP %s %s\n", name, descriptions[metric].help);
        buffer_printf(out, "# TYPE %s %s\n", name, descriptions[metric].type);
        buffer_printf(out, "%s %" PRId64 "\n", name, metric_read(metric));
    }
}

void metrics_format_reference(Buffer *out)
{
    buffer_append_text(out, "| Metric | Type | Meaning |\n|---|---|---|\n");
    for (Metric metric = 0; metric < METRIC_COUNT; metric++)
        buffer_printf(out, "| `%s` | %s | %s |\n", descriptions[metric].name, descriptions[metric].type,
                      descriptions[metric].help);
}
