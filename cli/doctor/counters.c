/* What the counters suggest. They run from the daemon's start. */
#include "cli/doctor/checks.h"
#include "upstream/probe.h"

/* Fewer events than this are not a pattern. */
#define MANY 100

/* Summed over its labels. */
static double counter(const char *metrics, const char *name)
{
    _cleanup_free_ char *start = xasprintf("\ngcscache_%s", name);
    double sum = 0;

    for (const char *line = metrics; (line = strstr(line, start));) {
        line += strlen(start);
        if (*line == ' ' || *line == '{')
            sum += strtod((const char *)memrchr(line, ' ', strcspn(line, "\n")) ?: "", NULL);
    }
    return sum;
}

static void check_faults(Report *report, const char *metrics)
{
    static const struct {
        const char *counter, *finding, *remedy;
    } faults[] = {
        {"connections_tls_total", "connections that spoke TLS to the daemon's plain port",
         "Start jobs with `gcscache run`: without its variables, gcsfs tries gRPC there and stalls. Give other clients "
         "an http:// address."},
        {"tls_handshakes_failed_total", "TLS handshakes that failed",
         "A job trusts only the daemon that its `gcscache run` or `gcscache env` found. Use those on each node."},
        {"connections_refused_total", "connections closed by allow-from or allow-user",
         "The daemon's log names them. If they are yours, widen that setting."},
        {"requests_refused_total", "requests refused by a limit or an access setting",
         "Each client was told why. See allow-bucket, allow-host and read-only."},
        {"reads_cut_total", "responses cut short", "The daemon's log has the causes. Most clients resume or retry."},
        {"upstream_checksum_errors_total", "downloads that did not match their CRC32C",
         "Suspect a proxy between the daemon and GCS, or this machine's memory."},
        {"disk_errors_total", "disk operations that failed or were too slow",
         "Each cost only a miss. Look for the cause in the daemon's log and in dmesg."},
        {"disk_checksum_errors_total", "disk reads that returned damaged data",
         "Each cost only a miss. If the number grows, replace the disk."},
    };

    for (size_t i = 0; i < ELEMENTSOF(faults); i++) {
        double count = counter(metrics, faults[i].counter);

        if (count > 0)
            report_add(report, SEVERITY_WARNING, faults[i].remedy, "%s: %.0f", faults[i].finding, count);
    }
}

static void check_sizes(Report *report, const char *metrics, double capacity)
{
    double fetched = counter(metrics, "served_upstream_bytes_total");
    double served = fetched + counter(metrics, "served_ram_bytes_total") + counter(metrics, "served_disk_bytes_total");
    double skipped = counter(metrics, "disk_skipped_bytes_total");
    double offered = skipped + counter(metrics, "disk_written_bytes_total");

    if (counter(metrics, "disk_evictions_total") > 0 && fetched > 2 * capacity && fetched > served / 4)
        report_add(report, SEVERITY_WARNING,
                   "If jobs read it more than once, raise cache-size, add a disk, or give each node the same shards in "
                   "every epoch. Data that is read only once belongs under a rule with `cache = no`.",
                   "the data is larger than the cache: %.0f%% of the bytes served came from GCS, which is %.1f times "
                   "what the cache holds",
                   100 * fetched / served, fetched / capacity);
    if (skipped > offered / 10)
        report_add(report, SEVERITY_WARNING, "Run `gcscache warm`, which waits for the disks, or add a disk.",
                   "%.0f%% of the bytes to be cached were not, because the disks were behind", 100 * skipped / offered);
}

static void check_waits(Report *report, const char *metrics, double hits, double reads)
{
    double memory_waits = counter(metrics, "memory_waits_total"), retries = counter(metrics, "upstream_retries_total");
    double requests = counter(metrics, "upstream_requests_total");
    double checks = counter(metrics, "lookups_total") - (reads - hits);

    if (memory_waits >= MANY && memory_waits > reads / 100)
        report_add(report, SEVERITY_WARNING, "Raise the memory setting.", "reads had to wait for memory %.0f times",
                   memory_waits);
    if (checks >= MANY && hits >= MANY && checks > hits / 4)
        report_add(report, SEVERITY_WARNING, "Put data that never changes under a rule with `metadata-ttl = forever`.",
                   "GCS was asked about names %.0f times for %.0f reads of cached bytes, and each is a round trip",
                   checks, hits);
    if (retries >= MANY / 10.0 && retries > requests / 20)
        report_add(report, SEVERITY_WARNING,
                   "The daemon's log has the causes. Status 429 means that a quota or the bucket's rate is exceeded.",
                   "%.0f of %.0f requests to GCS were retries", retries, requests);
}

void check_counters(Report *report, const char *url, const json_t *checkup)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_free_ char *target = xasprintf("%s/_gcscache/metrics", url);
    const json_t *disks = json_object_get(checkup, "disks");
    double capacity = 1;

    if (probe_call("GET", target, DAEMON_TIMEOUT, &reply) < 0 || reply.status != 200) {
        report_add(report, SEVERITY_PROBLEM, "Read its log.", "the daemon did not send its counters");
        return;
    }
    for (size_t i = 0; i < json_array_size(disks); i++)
        capacity += json_number_value(json_object_get(json_array_get(disks, i), "capacity_bytes"));

    const char *metrics = reply.body.data ?: "";
    double hits = counter(metrics, "read_hits_total"), reads = hits + counter(metrics, "read_misses_total");
    if (reads > 0)
        report_ok(report, "reads since it started: %.0f, of which %.0f%% were hits", reads, 100 * hits / reads);
    else
        report_add(report, SEVERITY_NOTE, "If a job has run, it went around the daemon: start it with `gcscache run`.",
                   "no client has read through the cache since the daemon started");
    check_sizes(report, metrics, capacity);
    check_waits(report, metrics, hits, reads);
    check_faults(report, metrics);
}
