#include "daemon/http/handlers/status.h"

#include <jansson.h>

#include "base/metrics.h"
#include "cache/disk/pins.h"
#include "daemon/service/dataset/prefetcher.h"
#include "daemon/service/policy.h"
#include "daemon/service/roll_call.h"
#include "daemon/service/service.h"
#include "daemon/service/usage/usage.h"

typedef struct Measuring {
    Exchange *exchange; /* NULL once the client has left. */
    CacheScan scan;
    bool is_done;
    char prefix[];
} Measuring;

static json_t *count(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *seconds(nsec_t time)
{
    return json_real((double)time / SECOND);
}

static json_t *describe_disks(const Service *service)
{
    json_t *disks = json_array();

    for (size_t i = 0; i < service->settings->cache_dir.count; i++) {
        DiskStatus disk = cache_disk_status(service->cache, i);

        /* A path that is not UTF-8 is shown as null. */
        json_array_append_new(disks, json_pack("{s:o?, s:I, s:b}", "path", json_string(disk.path), "capacity_bytes",
                                               (json_int_t)disk.capacity, "degraded", disk.is_degraded));
    }
    return disks;
}

static json_t *describe_metrics(void)
{
    json_t *metrics = json_object();

#define X(name, type, help) json_object_set_new(metrics, #name, json_integer(metric_read(METRIC_##name)));
    METRICS(X)
#undef X
    return metrics;
}

static json_t *name_counts(const char *const *names, const uint64_t *values, size_t size)
{
    json_t *object = json_object();

    for (size_t i = 0; i < size; i++)
        json_object_set_new(object, names[i], count(values[i]));
    return object;
}

/* Returns the object. */
static json_t *add_columns(json_t *object, const uint64_t *values)
{
    json_object_set_new(object, "requests", name_counts(outcome_names, values + COLUMN_REQUESTS, OUTCOME_COUNT));
    json_object_set_new(object, "served_bytes", name_counts(tier_names, values + COLUMN_SERVED, TIER_COUNT));
    json_object_set_new(object, "uploaded_bytes", count(values[COLUMN_UPLOADED]));
    json_object_set_new(object, "wait_seconds", seconds(values[COLUMN_WAITED]));
    json_object_set_new(object, "upload_wait_seconds", seconds(values[COLUMN_UPLOAD_WAITED]));
    return object;
}

static json_t *describe_usage(const Usage *usage)
{
    json_t *rows = json_array();

    for (size_t i = 0; i < usage_row_count(usage); i++) {
        UsageRow row = usage_read_row(usage, i);
        json_t *labels = json_pack("{s:s, s:s, s:s}", "bucket", row.labels.bucket, "rule", row.labels.rule, "client",
                                   row.labels.client);

        json_array_append_new(rows, add_columns(labels, row.values));
    }
    return rows;
}

static json_t *describe_waits(const Settings *settings, const Waits *waits)
{
    json_t *items = json_array();

    for (WaitCause cause = 0; cause < WAIT_CAUSE_COUNT; cause++)
        for (size_t i = 0; i < WAIT_PREFIXES_MAX && waits->by_cause[cause][i].prefix; i++) {
            const WaitsUnder *under = &waits->by_cause[cause][i];
            const Policy *policy = settings_policy(settings, under->prefix);

            json_array_append_new(items, json_pack("{s:s, s:o, s:o, s:b, s:b}", "cause", wait_cause_names[cause],
                                                   "prefix", json_string(under->prefix) ?: json_string(""), "seconds",
                                                   seconds(under->time), "cache", policy->cache, "parallel_upload",
                                                   policy->parallel_upload));
        }
    return items;
}

static json_t *describe_jobs(const Service *service)
{
    _cleanup_(job_reports_clear) JobReports reports = jobs_report(service->jobs);
    json_t *items = json_array();

    for (const JobReport *job = reports.items; job < reports.items + reports.count; job++) {
        if (job->started_at == 0)
            continue;

        json_t *item =
            json_pack("{s:s, s:s, s:s, s:b, s:i, s:i}", "name", job->run.name, "user", job->user_name, "client",
                      job->client, "running", job->is_running, "pid", job->run.pid, "nodes", (int)job->run.nodes);

        json_object_set_new(item, "started", count(job->started_at));
        json_object_set_new(item, "seconds", seconds(job->duration));
        json_object_set_new(item, "distinct_bytes", count(job->distinct_bytes));
        json_object_set_new(item, "request_wait_seconds", seconds(job->request_wait_time));
        json_object_set_new(item, "waits", describe_waits(service->settings, &job->waits));
        json_array_append_new(items, add_columns(item, job->values));
    }
    return items;
}

static json_t *describe_latencies(const Usage *usage)
{
    json_t *bounds = json_array(), *all = json_pack("{s:o}", "bounds_seconds", bounds);

    for (size_t i = 0; i < LATENCY_BOUNDS; i++)
        json_array_append_new(bounds, seconds(latency_bounds[i]));
    for (Outcome outcome = 0; outcome < TIMED_OUTCOMES; outcome++) {
        Latencies latencies = usage_read_latencies(usage, outcome);
        json_t *counts = json_array();

        for (size_t i = 0; i <= LATENCY_BOUNDS; i++)
            json_array_append_new(counts, count(latencies.counts[i]));
        json_object_set_new(all, outcome_names[outcome], counts);
    }
    return all;
}

/* What clients would have asked of GCS, less what the cache asked. After warming or prefetching, that may be below 0.
 */
static json_t *describe_savings(const Settings *settings)
{
    int64_t gets = metric_read(METRIC_answered_gets_total) - metric_read(METRIC_fetched_gets_total);
    int64_t listings = metric_read(METRIC_answered_listings_total) - metric_read(METRIC_fetched_listings_total);
    int64_t bytes = metric_read(METRIC_served_ram_bytes_total) + metric_read(METRIC_served_disk_bytes_total) +
                    metric_read(METRIC_served_peer_bytes_total) + metric_read(METRIC_served_upstream_bytes_total) -
                    metric_read(METRIC_fetched_bytes_total);
    double dollars = (double)gets / 1000 * settings->price_get + (double)listings / 1000 * settings->price_list +
                     (double)bytes / GIB * settings->price_gib;

    return json_pack("{s:I, s:I, s:I, s:f}", "gets", (json_int_t)gets, "listings", (json_int_t)listings, "bytes",
                     (json_int_t)bytes, "dollars", dollars);
}

static json_t *describe(const Service *service)
{
    json_t *status = json_object();

    json_object_set_new(status, "version", json_string(GCSCACHE_VERSION));
    json_object_set_new(status, "started", count(service->started_at)); /* Tells one run from the next. */
    json_object_set_new(status, "uptime_seconds", seconds(clock_now() - service->started_at));
    json_object_set_new(status, "upstream", json_string(service->settings->upstream));
    json_object_set_new(status, "identity", json_string(credentials_describe(service->credentials)));
    json_object_set_new(status, "workers", count(service->settings->workers));
    json_object_set_new(status, "memory_bytes", count(service->settings->memory));
    json_object_set_new(status, "disks", describe_disks(service));
    json_object_set_new(status, "metrics", describe_metrics());
    json_object_set_new(status, "usage", describe_usage(service->usage));
    json_object_set_new(status, "jobs", describe_jobs(service));
    json_object_set_new(status, "first_byte", describe_latencies(service->usage));
    json_object_set_new(status, "prefetching", prefetcher_describe(service->prefetcher));
    json_object_set_new(status, "peers", roll_describe(service));
    json_object_set_new(status, "saved", describe_savings(service->settings));
    return status;
}

static void respond(Exchange *exchange)
{
    Measuring *measuring = exchange->state;
    Reply reply = {.status = 200};

    if (measuring && !measuring->is_done)
        return;

    json_auto_t *status = describe(exchange->worker->service);
    if (measuring) {
        const CacheScan *scan = &measuring->scan;

        json_object_set_new(status, "prefix",
                            json_pack("{s:o, s:o, s:o, s:o}", "objects", count(scan->objects), "whole_objects",
                                      count(scan->whole_objects), "bytes", count(scan->bytes), "pinned_bytes",
                                      count(scan->pinned_bytes)));
    }

    _cleanup_free_ char *text = json_dumps(status, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    headers_add(&reply.headers, "Content-Type", "application/json");
    buffer_printf(&reply.body, "%s\n", text);
    exchange_send_reply(exchange, &reply);
}

static void on_measured(CacheScan *scan)
{
    Measuring *measuring = CONTAINER_OF(scan, Measuring, scan);

    measuring->is_done = true;
    if (measuring->exchange)
        exchange_wake(measuring->exchange);
    else
        free(measuring);
}

static void finish(Exchange *exchange)
{
    Measuring *measuring = exchange->state;

    if (measuring && !measuring->is_done)
        measuring->exchange = NULL;
    else
        free(measuring);
}

void status_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .finish = finish};
    const char *prefix = request_query(exchange->request, "prefix");

    if (!prefix) {
        exchange_hand_over(exchange, &handler, NULL);
        return;
    }

    _cleanup_free_ char *bucket = xstrndup(prefix, strcspn(prefix, "/"));
    if (!bucket_name_is_valid(bucket) || !strchr(prefix, '/') ||
        strlen(prefix) > BUCKET_NAME_MAX + 1 + OBJECT_NAME_MAX) {
        exchange_send_error(exchange, 400, "The prefix must be a bucket's name, a slash, and how the names begin.");
    } else if (policy_check(exchange->worker->service->settings, bucket, INTENT_READ)) {
        exchange_send_error(exchange, 403, "The allow-bucket setting of gcscache does not cover this prefix.");
    } else {
        Measuring *measuring = xcalloc(1, sizeof(Measuring) + strlen(prefix) + 1);

        memcpy(measuring->prefix, prefix, strlen(prefix) + 1);
        measuring->exchange = exchange;
        measuring->scan = (CacheScan){.selection = {measuring->prefix, true}, .done = on_measured};
        cache_measure(exchange->worker->cache_worker, &measuring->scan);
        exchange_hand_over(exchange, &handler, measuring);
    }
}
