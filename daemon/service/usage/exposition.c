#include "daemon/service/usage/exposition.h"

#include <inttypes.h>

#define LATENCY_NAME "gcscache_first_byte_seconds"
#define LATENCY_HELP "From a read's arrival until its response was ready to be sent"

typedef struct Family {
    const char *name, *help;
    Column first;
    size_t count;
    const char *label; /* Tells the columns apart, if there are several. */
    const char *const *label_values;
} Family;

static const Family families[] = {
    {"gcscache_usage_requests_total", "Requests, other than to the daemon's own routes", COLUMN_REQUESTS, OUTCOME_COUNT,
     "result", outcome_names},
    {"gcscache_usage_served_bytes_total", "Bytes of objects sent to clients", COLUMN_SERVED, TIER_COUNT, "source",
     tier_names},
    {"gcscache_usage_uploaded_bytes_total", "Body bytes of writes", COLUMN_UPLOADED, 1, NULL, NULL},
    {"gcscache_usage_wait_seconds_total", "Time that reads spent waiting for GCS, a disk or memory", COLUMN_WAITED, 1,
     NULL, NULL},
};

static void append_seconds(Buffer *out, nsec_t time)
{
    buffer_printf(out, "%" PRIu64 ".%09" PRIu64 "\n", time / SECOND, time % SECOND);
}

static void format_row(const Family *family, const UsageRow *row, Buffer *out)
{
    for (size_t i = 0; i < family->count; i++) {
        uint64_t value = row->values[family->first + i];

        buffer_printf(out, "%s{bucket=\"%s\",rule=\"%s\",client=\"%s\"", family->name, row->labels.bucket,
                      row->labels.rule, row->labels.client);
        if (family->label)
            buffer_printf(out, ",%s=\"%s\"", family->label, family->label_values[i]);
        buffer_append_text(out, "} ");
        if (family->first == COLUMN_WAITED)
            append_seconds(out, value);
        else
            buffer_printf(out, "%" PRIu64 "\n", value);
    }
}

static void format_latencies(const Latencies *latencies, const char *result, Buffer *out)
{
    uint64_t count = 0;

    for (size_t i = 0; i <= LATENCY_BOUNDS; i++) {
        count += latencies->counts[i];
        buffer_printf(out, LATENCY_NAME "_bucket{result=\"%s\",le=\"", result);
        if (i < LATENCY_BOUNDS)
            buffer_printf(out, "%g", (double)latency_bounds[i] / SECOND);
        else
            buffer_append_text(out, "+Inf");
        buffer_printf(out, "\"} %" PRIu64 "\n", count);
    }
    buffer_printf(out, LATENCY_NAME "_sum{result=\"%s\"} ", result);
    append_seconds(out, latencies->sum);
    buffer_printf(out, LATENCY_NAME "_count{result=\"%s\"} %" PRIu64 "\n", result, count);
}

void usage_format_metrics(const Usage *usage, Buffer *out)
{
    size_t count = usage_row_count(usage);
    _cleanup_free_ UsageRow *rows = xcalloc(count, sizeof(UsageRow));

    for (size_t i = 0; i < count; i++)
        rows[i] = usage_read_row(usage, i);
    for (const Family *family = families; family < families + ELEMENTSOF(families); family++) {
        buffer_printf(out, "# HELP %s %s\n# TYPE %s counter\n", family->name, family->help, family->name);
        for (size_t i = 0; i < count; i++)
            format_row(family, &rows[i], out);
    }

    buffer_append_text(out, "# HELP " LATENCY_NAME " " LATENCY_HELP "\n# TYPE " LATENCY_NAME " histogram\n");
    for (Outcome outcome = 0; outcome < TIMED_OUTCOMES; outcome++) {
        Latencies latencies = usage_read_latencies(usage, outcome);
        format_latencies(&latencies, outcome_names[outcome], out);
    }
}

void usage_format_reference(Buffer *out)
{
    for (const Family *family = families; family < families + ELEMENTSOF(families); family++)
        buffer_printf(out, "| `%s{bucket,rule,client%s%s}` | counter | %s |\n", family->name, family->label ? "," : "",
                      family->label ?: "", family->help);
    buffer_append_text(out, "| `" LATENCY_NAME "{result}` | histogram | " LATENCY_HELP " |\n");
}
