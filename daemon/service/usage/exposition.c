#include "daemon/service/usage/exposition.h"

#include <inttypes.h>

#define USAGE_GROUP "gcscache_usage_"
#define JOB_GROUP "gcscache_job_"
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
    {"requests_total", "Requests, other than to the daemon's own routes", COLUMN_REQUESTS, OUTCOME_COUNT, "result",
     outcome_names},
    {"served_bytes_total", "Bytes of objects sent to clients", COLUMN_SERVED, TIER_COUNT, "source", tier_names},
    {"uploaded_bytes_total", "Body bytes of writes", COLUMN_UPLOADED, 1, NULL, NULL},
    {"wait_seconds_total", "Time that reads spent waiting for GCS, a disk or memory", COLUMN_WAITED, 1, NULL, NULL},
    {"upload_wait_seconds_total", "Time that writes spent waiting for GCS", COLUMN_UPLOAD_WAITED, 1, NULL, NULL},
};

/* Jobs have the families that do not count time, and this one, which counts each moment once. */
static const Family job_waits = {"waited_seconds_total",
                                 "Time in which at least one request of the job was waiting",
                                 COLUMN_WAITED,
                                 WAIT_CAUSE_COUNT,
                                 "cause",
                                 wait_cause_names};

static bool counts_time(const Family *family)
{
    return family->first >= COLUMN_WAITED;
}

static void append_seconds(Buffer *out, nsec_t time)
{
    buffer_printf(out, "%" PRIu64 ".%09" PRIu64 "\n", time / SECOND, time % SECOND);
}

static void format_head(const char *group, const Family *family, Buffer *out)
{
    buffer_printf(out, "# HELP %s%s %s\n# TYPE %s%s counter\n", group, family->name, family->help, group, family->name);
}

static void format_series(const char *group, const Family *family, const char *labels, const uint64_t *values,
                          Buffer *out)
{
    for (size_t i = 0; i < family->count; i++) {
        buffer_printf(out, "%s%s{%s", group, family->name, labels);
        if (family->label)
            buffer_printf(out, ",%s=\"%s\"", family->label, family->label_values[i]);
        buffer_append_text(out, "} ");
        if (counts_time(family))
            append_seconds(out, values[i]);
        else
            buffer_printf(out, "%" PRIu64 "\n", values[i]);
    }
}

static void format_rows(const Family *family, const UsageRow *rows, size_t count, Buffer *out)
{
    format_head(USAGE_GROUP, family, out);
    for (const UsageRow *row = rows; row < rows + count; row++) {
        _cleanup_free_ char *labels = xasprintf("bucket=\"%s\",rule=\"%s\",client=\"%s\"", row->labels.bucket,
                                                row->labels.rule, row->labels.client);

        format_series(USAGE_GROUP, family, labels, row->values + family->first, out);
    }
}

static void append_label(Buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "%s%s=\"", out->size > 0 ? "," : "", name);
    for (; *value; value++)
        buffer_printf(out, "%s%c", strchr("\"\\", *value) ? "\\" : "", *value);
    buffer_append_char(out, '"');
}

static void format_jobs(const Family *family, const JobReports *jobs, Buffer *out)
{
    format_head(JOB_GROUP, family, out);
    for (const JobReport *job = jobs->items; job < jobs->items + jobs->count; job++) {
        _cleanup_(buffer_clear) Buffer labels = {0};
        nsec_t waits[WAIT_CAUSE_COUNT];

        append_label(&labels, "job_name", job->run.name); /* Prometheus keeps "job" for itself. */
        append_label(&labels, "user", job->user_name);
        for (WaitCause cause = 0; cause < WAIT_CAUSE_COUNT; cause++)
            waits[cause] = waits_sum(&job->waits, cause);
        format_series(JOB_GROUP, family, labels.data, family == &job_waits ? waits : job->values + family->first, out);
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

void usage_format_metrics(const Usage *usage, Jobs *jobs, Buffer *out)
{
    _cleanup_(job_reports_clear) JobReports reports = jobs_report(jobs);
    size_t count = usage_row_count(usage);
    _cleanup_free_ UsageRow *rows = xcalloc(count, sizeof(UsageRow));

    for (size_t i = 0; i < count; i++)
        rows[i] = usage_read_row(usage, i);
    for (const Family *family = families; family < families + ELEMENTSOF(families); family++) {
        format_rows(family, rows, count, out);
        if (!counts_time(family))
            format_jobs(family, &reports, out);
    }
    format_jobs(&job_waits, &reports, out);

    buffer_append_text(out, "# HELP " LATENCY_NAME " " LATENCY_HELP "\n# TYPE " LATENCY_NAME " histogram\n");
    for (Outcome outcome = 0; outcome < TIMED_OUTCOMES; outcome++) {
        Latencies latencies = usage_read_latencies(usage, outcome);
        format_latencies(&latencies, outcome_names[outcome], out);
    }
}

static void format_reference_row(const char *group, const Family *family, const char *labels, Buffer *out)
{
    buffer_printf(out, "| `%s%s{%s%s%s}` | counter | %s |\n", group, family->name, labels, family->label ? "," : "",
                  family->label ?: "", family->help);
}

void usage_format_reference(Buffer *out)
{
    for (const Family *family = families; family < families + ELEMENTSOF(families); family++)
        format_reference_row(USAGE_GROUP, family, "bucket,rule,client", out);
    for (const Family *family = families; !counts_time(family); family++)
        format_reference_row(JOB_GROUP, family, "job_name,user", out);
    format_reference_row(JOB_GROUP, &job_waits, "job_name,user", out);
    buffer_append_text(out, "| `" LATENCY_NAME "{result}` | histogram | " LATENCY_HELP " |\n");
}
