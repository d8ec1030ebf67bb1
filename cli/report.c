#include "cli/report.h"

#include <stdio.h>

#include "cli/format.h"
#include "cli/jobs/activity.h"
#include "cli/jobs/table.h"
#include "cli/peers.h"
#include "cli/remote.h"
#include "cli/warm/progress.h"
#include "daemon/service/usage/usage.h"
#include "upstream/probe.h"

/* Measuring a prefix scans its part of the index. */
#define CALL_TIMEOUT (10 * MINUTE)
#define STATUS_TIMEOUT (5 * SECOND)
#define LABEL_WIDTH 18

typedef struct View {
    const json_t *now;
    const json_t *earlier; /* Or NULL. */
    double seconds;        /* Between the two. */
    Buffer *out;
} View;

json_t *report_fetch(const char *url, const char *target, char **ret_reason)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_free_ char *whole = xasprintf("%s%s", url, target);

    if (probe_call("GET", whole, strchr(target, '?') ? CALL_TIMEOUT : STATUS_TIMEOUT, &reply) < 0) {
        *ret_reason = xasprintf("the daemon does not answer at %s (%s)" REMOTE_ADVICE, url, reply.failure);
        return NULL;
    }

    json_auto_t *value = json_loadb(reply.body.data ?: "", reply.body.size, 0, NULL);
    const char *message = json_string_value(json_object_get(json_object_get(value, "error"), "message"));
    if (reply.status == 200 && json_is_object(value))
        return json_incref(value);
    *ret_reason = xasprintf("%s answered HTTP %ld: %s", url, reply.status, message ?: "is it gcscache?");
    return NULL;
}

void report_add_warms(const char *url, json_t *status)
{
    _cleanup_free_ char *reason = NULL;
    json_auto_t *warms = report_fetch(url, "/_gcscache/warm", &reason);

    if (warms)
        json_object_set(status, "warms", json_object_get(warms, "jobs"));
}

static double gauge(const View *view, const char *name)
{
    return number_in(json_object_get(view->now, "metrics"), name);
}

static double counted(const View *view, const char *name)
{
    return gauge(view, name) - number_in(json_object_get(view->earlier, "metrics"), name);
}

/* A total, or a rate with its unit. */
static Figure flow(const View *view, Figure (*format)(double), double amount)
{
    Figure figure = format(view->earlier ? amount / view->seconds : amount);

    if (view->earlier)
        strncat(figure.text, "/s", sizeof(figure.text) - strlen(figure.text) - 1);
    return figure;
}

/* Over the rows that have that label, or over all of them for NULL. */
static Totals sum_rows(const View *view, const char *dimension, const char *label)
{
    const json_t *statuses[] = {view->now, view->earlier};
    Totals totals = {.label = label};

    for (size_t i = 0; i < ELEMENTSOF(statuses); i++) {
        const json_t *rows = json_object_get(statuses[i], "usage"), *row;
        size_t index;

        json_array_foreach (rows, index, row)
            if (!label || streq(text_in(row, dimension), label))
                totals_add(&totals, row, i == 0 ? 1 : -1);
    }
    return totals;
}

static double latency_count(const View *view, const char *outcome, size_t index)
{
    const json_t *now = json_object_get(json_object_get(view->now, "first_byte"), outcome);
    const json_t *earlier = json_object_get(json_object_get(view->earlier, "first_byte"), outcome);

    return json_number_value(json_array_get(now, index)) - json_number_value(json_array_get(earlier, index));
}

static void format_latency(const View *view, const char *title, const char *outcome)
{
    static const double percentiles[] = {50, 99};
    const json_t *bounds = json_object_get(json_object_get(view->now, "first_byte"), "bounds_seconds");
    size_t last = json_array_size(bounds), index = 0;
    double total = 0, reached = latency_count(view, outcome, 0);

    for (size_t i = 0; i <= last; i++)
        total += latency_count(view, outcome, i);
    buffer_printf(view->out, "%-12s%s", title, total > 0 ? "" : "-");
    for (size_t i = 0; total > 0 && i < ELEMENTSOF(percentiles); i++) {
        while (index < last && reached < total * percentiles[i] / 100)
            reached += latency_count(view, outcome, ++index);
        buffer_printf(view->out, "%s%s %s", i == 0 ? "half " : ", 99% ", index < last ? "within" : "take more than",
                      figure_seconds(json_number_value(json_array_get(bounds, MIN(index, last - 1)))).text);
    }
    buffer_append_char(view->out, '\n');
}

/* Jobs count a wait while it lasts, and the rows of usage only once it has ended. */
static double requests_waited(const View *view)
{
    const json_t *job;
    double sum = 0;
    size_t index;

    json_array_foreach (json_object_get(view->now, "jobs"), index, job)
        sum += activity_of(job, view->earlier, view->seconds).requests_waited;
    return sum;
}

static void format_traffic(const View *view)
{
    Totals all = sum_rows(view, NULL, NULL);
    double hits = counted(view, "read_hits_total"), reads = hits + counted(view, "read_misses_total");
    double ahead = counted(view, "read_ahead_bytes_total"), connections = MAX(gauge(view, "connections_open") - 1, 0);
    Buffer *out = view->out;

    buffer_printf(out, "Requests    %s", flow(view, figure_count, all.requests).text);
    if (counted(view, "grpc_requests_total") > 0)
        buffer_printf(out, " (%s by gRPC)", flow(view, figure_count, counted(view, "grpc_requests_total")).text);
    buffer_printf(out, ", errors %s; %s connection%s open\n", flow(view, figure_count, all.errors).text,
                  figure_count(connections).text, connections == 1 ? "" : "s");
    if (reads == 0 && served(&all) == 0)
        buffer_append_text(out, "Hit ratio   -\n");
    else
        buffer_printf(out, "Hit ratio   %s of reads, %s of bytes\n", figure_percent(hits, reads).text,
                      figure_percent(all.ram + all.disk, served(&all)).text);
    buffer_printf(out, "Served      %s: RAM %s, disk %s, ", flow(view, figure_bytes, served(&all)).text,
                  flow(view, figure_bytes, all.ram).text, flow(view, figure_bytes, all.disk).text);
    if (all.peer > 0)
        buffer_printf(out, "peers %s, ", flow(view, figure_bytes, all.peer).text);
    buffer_printf(out, "GCS %s\n", flow(view, figure_bytes, all.gcs).text);
    buffer_printf(out, "Fetched     %s; read ahead %s, unused %s\n",
                  flow(view, figure_bytes, counted(view, "fetched_bytes_total")).text,
                  flow(view, figure_bytes, ahead).text,
                  flow(view, figure_bytes, counted(view, "read_ahead_unused_bytes_total")).text);
    buffer_printf(out, "Uploaded    %s\n", flow(view, figure_bytes, all.uploaded).text);
    format_latency(view, "Hit delay", "hit");
    format_latency(view, "Miss delay", "miss");
    if (view->earlier)
        buffer_printf(out, "Waiting     %.2f requests on average\n", requests_waited(view) / view->seconds);
    else
        buffer_printf(out, "Waited      %s, summed over all requests\n", figure_seconds(all.waited).text);
}

static void format_room(const View *view)
{
    const json_t *disks = json_object_get(view->now, "disks"), *disk;
    double capacity = 0;
    Buffer *out = view->out;
    size_t index;

    buffer_printf(out, "Memory      %s of data in a budget of %s\n",
                  figure_bytes(gauge(view, "pool_bytes") + gauge(view, "zero_copy_bytes")).text,
                  figure_bytes(number_in(view->now, "memory_bytes")).text);
    json_array_foreach (disks, index, disk)
        capacity += number_in(disk, "capacity_bytes");
    buffer_printf(out, "Disk        %s of %s used, %s pinned\n", figure_bytes(gauge(view, "disk_bytes")).text,
                  figure_bytes(capacity).text, figure_bytes(gauge(view, "disk_pinned_bytes")).text);
    json_array_foreach (disks, index, disk) {
        bool is_degraded = json_is_true(json_object_get(disk, "degraded"));

        if (view->earlier && !is_degraded)
            continue;
        buffer_printf(out, "%12s%s", "", is_degraded ? "DEGRADED " : "");
        buffer_append_escaped(out, text_in(disk, "path"));
        buffer_printf(out, " (%s)\n", figure_bytes(number_in(disk, "capacity_bytes")).text);
    }
}

/* One line at most, so that it fits on the screen of `top`. */
static void format_warms(const View *view)
{
    const json_t *jobs = json_object_get(view->now, "warms"), *job, *first = NULL;
    size_t index, count = 0;

    json_array_foreach (jobs, index, job)
        if (streq(text_in(job, "state"), "running") && count++ == 0)
            first = job;
    if (!first)
        return;
    buffer_append_text(view->out, "Warming     ");
    progress_append_amounts(view->out, first);
    if (count > 1)
        buffer_printf(view->out, "; and %zu more", count - 1);
    buffer_append_char(view->out, '\n');
}

/* Two lines at most, and none until something has been prefetched. */
static void format_prefetching(const View *view)
{
    const json_t *folders = json_object_get(view->now, "prefetching"), *first = json_array_get(folders, 0);
    double bytes = gauge(view, "prefetch_bytes_total"), used = gauge(view, "prefetch_used_bytes_total");

    if (bytes == 0)
        return;
    buffer_printf(view->out, "Prefetched  %s; %s not read yet\n",
                  flow(view, figure_bytes, counted(view, "prefetch_bytes_total")).text,
                  figure_bytes(MAX(bytes - used, 0)).text);
    if (!first)
        return;
    buffer_append_text(view->out, "Dataset     ");
    buffer_append_escaped(view->out, text_in(first, "url"));
    if (json_is_true(json_object_get(first, "capped")))
        buffer_append_text(view->out, ", at most 1 GiB ahead");
    if (json_array_size(folders) > 1)
        buffer_printf(view->out, "; and %zu more", json_array_size(folders) - 1);
    buffer_append_char(view->out, '\n');
}

static void format_savings(const View *view)
{
    const json_t *saved = json_object_get(view->now, "saved");
    double dollars = number_in(saved, "dollars"), size = dollars < 0 ? -dollars : dollars;
    double gets = number_in(saved, "gets"), listings = number_in(saved, "listings");

    if (number_in(saved, "bytes") < 0) {
        buffer_printf(view->out, "Saved       nothing yet: %s more fetched than clients have read",
                      figure_bytes(-number_in(saved, "bytes")).text);
        if (dollars <= -0.005 && gauge(view, "prefetch_bytes_total") > 0)
            buffer_printf(view->out, "; spent $%.2f", size);
        buffer_append_char(view->out, '\n');
        return;
    }
    buffer_printf(view->out, "Saved       %s reads, %s listings and %s", figure_count(MAX(gets, 0)).text,
                  figure_count(MAX(listings, 0)).text, figure_bytes(number_in(saved, "bytes")).text);
    if (gets < 0 || listings < 0)
        buffer_printf(view->out, ", for %s extra requests", figure_count(-MIN(gets, 0) - MIN(listings, 0)).text);
    buffer_printf(view->out, ": %sabout $%.2f\n", dollars <= -0.005 ? "a cost of " : "", size);
}

static int busiest_first(const void *a, const void *b)
{
    const Totals *first = a, *second = b;
    double more = (served(second) + second->uploaded - served(first) - first->uploaded);

    if (more == 0)
        more = second->requests - first->requests;
    return more == 0 ? strcmp(first->label, second->label) : more > 0 ? 1 : -1;
}

/* Returns how many labels have been used at all. */
static size_t group_rows(const View *view, const char *dimension, Totals *groups)
{
    const json_t *rows = json_object_get(view->now, "usage"), *row;
    size_t index, count = 0;

    json_array_foreach (rows, index, row) {
        const char *label = text_in(row, dimension);
        Totals own = {0};
        size_t known = 0;

        totals_add(&own, row, 1);
        while (known < count && !streq(groups[known].label, label))
            known++;
        if (known == count && own.requests > 0)
            groups[count++] = sum_rows(view, dimension, label);
    }
    qsort(groups, count, sizeof(Totals), busiest_first);
    return count;
}

static void format_row(const View *view, const Totals *row)
{
    _cleanup_(buffer_clear) Buffer label = {0};
    double seconds = view->earlier ? view->seconds : 1;
    Figure waited = figure_seconds(row->waited);

    buffer_append_text(&label, "");
    buffer_append_escaped(&label, row->label);
    if (view->earlier)
        snprintf(waited.text, sizeof(waited.text), "%.2f", MAX(row->waited, 0) / seconds);

    /* Buckets tend to differ at their ends, so a long name is not cut. */
    if (label.size > LABEL_WIDTH)
        buffer_printf(view->out, "%s\n", label.data);
    buffer_printf(view->out, "%-*s %10s %6s %8s %8s %8s %8s %7s\n", LABEL_WIDTH,
                  label.size > LABEL_WIDTH ? "" : label.data, figure_count(row->requests / seconds).text,
                  figure_percent(row->ram + row->disk, served(row)).text, figure_bytes(row->ram / seconds).text,
                  figure_bytes(row->disk / seconds).text, figure_bytes(row->gcs / seconds).text,
                  figure_bytes(row->uploaded / seconds).text, waited.text);
}

static void format_table(const View *view, const char *dimension, const char *title, size_t most_rows)
{
    _cleanup_free_ Totals *groups = xcalloc(json_array_size(json_object_get(view->now, "usage")), sizeof(Totals));
    size_t count = group_rows(view, dimension, groups);
    bool is_rate = view->earlier;

    if (count == 0 || (count == 1 && streq(groups[0].label, LABEL_NONE)))
        return;
    buffer_printf(view->out, "\n%-*s %10s %6s %8s %8s %8s %8s %7s\n", LABEL_WIDTH, title,
                  is_rate ? "REQUESTS/s" : "REQUESTS", "CACHED", is_rate ? "RAM/s" : "RAM", is_rate ? "DISK/s" : "DISK",
                  is_rate ? "GCS/s" : "GCS", is_rate ? "UPLOAD/s" : "UPLOADED", is_rate ? "WAITING" : "WAITED");
    for (size_t i = 0; i < MIN(count, most_rows); i++)
        format_row(view, &groups[i]);
    if (count > most_rows)
        buffer_printf(view->out, "and %zu more\n", count - most_rows);
}

void report_format(const char *url, const json_t *status, const json_t *earlier, const Layout *layout, Buffer *out)
{
    size_t most_rows = layout->most_rows;
    double uptime = number_in(status, "uptime_seconds");
    View view = {status, earlier, MAX(uptime - number_in(earlier, "uptime_seconds"), 1e-3), out};

    buffer_append_text(out, "gcscache ");
    buffer_append_escaped(out, text_in(status, "version"));
    buffer_printf(out, " at %s, up %s\n", url, figure_seconds((double)(long)uptime).text);
    if (!earlier) {
        buffer_append_text(out, "Upstream    ");
        buffer_append_escaped(out, text_in(status, "upstream"));
        buffer_append_text(out, "\nIdentity    ");
        buffer_append_escaped(out, text_in(status, "identity"));
        buffer_append_char(out, '\n');
    }
    size_t size = out->size;
    job_table_format(status, earlier, view.seconds, layout, out);
    if (out->size > size)
        buffer_append_char(out, '\n');
    format_traffic(&view);
    format_room(&view);
    peers_format(status, earlier, view.seconds, out);
    format_warms(&view);
    format_prefetching(&view);
    if (!earlier)
        format_savings(&view);
    format_table(&view, "bucket", "BUCKET", most_rows);
    format_table(&view, "rule", "RULE", most_rows);
    format_table(&view, "client", "CLIENT", most_rows);
}
