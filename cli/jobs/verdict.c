#include "cli/jobs/verdict.h"

#include "base/log.h"
#include "cli/format.h"
#include "cli/report.h"
#include "protocol/text.h"

/* Less than this is not worth any change. */
#define WAITED_SECONDS_MIN 1

/* A job that has read its data this many times over will read it again. */
#define REPEATS_MIN 1.5

/* About the CPU time that a Python client spends on a request. For a small read, it is most of the cost. */
#define PYTHON_REQUEST_SECONDS 1e-3
#define SMALL_READ_BYTES_MAX (256 * KIB)

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/:._-=+,@%"

typedef struct Evidence {
    const json_t *status;
    Activity activity;
    const char *url;      /* Under which it waited, as in a settings file. */
    const char *argument; /* The same for a shell. */
    double data;          /* Bytes of all that it has read, each counted once. */
    double capacity;
} Evidence;

static bool is_long(double seconds, const Activity *activity)
{
    return seconds >= MAX(WAITED_SECONDS_MIN, WAITING_SHARE_MIN * activity->seconds);
}

static char *quote_for_shell(const char *text)
{
    Buffer out = {0};

    if (!text[strspn(text, SHELL_SAFE)])
        return xstrdup(text);
    buffer_append_char(&out, '\'');
    for (; *text; text++)
        buffer_printf(&out, "%s%c", *text == '\'' ? "'\\'" : "", *text);
    buffer_append_char(&out, '\'');
    return buffer_take(&out);
}

/* Without a disk, the block pool is all the cache there is. The members of a group are taken to be alike. */
static double cache_capacity(const json_t *status)
{
    const json_t *disk;
    double capacity = 0;
    size_t index;

    json_array_foreach (json_object_get(status, "disks"), index, disk)
        capacity += json_is_true(json_object_get(disk, "degraded")) ? 0 : number_in(disk, "capacity_bytes");
    return MAX(capacity, number_in(status, "memory_bytes") * 2 / 3) *
           MAX(number_in(json_object_get(status, "metrics"), "peer_members_up"), 1);
}

static bool lacks_peers(const Evidence *evidence)
{
    return number_in(evidence->activity.job, "nodes") > 1 &&
           number_in(json_object_get(evidence->status, "metrics"), "peer_members") == 0;
}

static void advise_on_misses(const Evidence *evidence, Buffer *out)
{
    const Totals *totals = &evidence->activity.totals;
    bool fits = evidence->data <= evidence->capacity;

    if (lacks_peers(evidence))
        buffer_printf(out,
                      "Each of its %.0f nodes fetches and caches for itself: with the setting `peers`, they would "
                      "fetch each byte once and pool their disks.",
                      number_in(evidence->activity.job, "nodes"));
    else if (!fits && served(totals) >= REPEATS_MIN * evidence->data)
        buffer_printf(out,
                      "It reads about %s again and again, and the cache holds %s: with a `cache-size` or disks that "
                      "hold it all, its hit ratio would have been about %.0f%% instead of %.0f%%.",
                      figure_bytes(evidence->data).text, figure_bytes(evidence->capacity).text,
                      100 * (1 - evidence->data / served(totals)), 100 * (1 - totals->gcs / served(totals)));
    else if (!fits)
        buffer_printf(out,
                      "Its %s do not fit in the cache, so give the names in the order in which it reads them to "
                      "`gcscache warm --follow --from-file LIST`, which keeps ahead of it.",
                      figure_bytes(evidence->data).text);
    else
        buffer_printf(out, "Fetch the data ahead of the job: `gcscache warm %s`, or `run --warm` with that URL.",
                      evidence->argument);
}

static void advise_on_peers(const Evidence *evidence, Buffer *out)
{
    buffer_printf(out,
                  "A peer first fetches what it lacks, so run `gcscache warm %s` before the job. If the group has it "
                  "all, look for a slow member or network with `gcscache status`.",
                  evidence->argument);
}

static void advise_on_uploads(const Evidence *evidence, Buffer *out)
{
    const Activity *activity = &evidence->activity;
    bool are_large = activity->totals.uploaded >= MAX(16, activity->totals.writes) * (double)MIB;

    if (are_large && !json_is_true(json_object_get(activity->longest, "parallel_upload")))
        buffer_printf(out,
                      "Set `parallel-upload = yes`, or give %s a rule with it, to send large files as parallel parts.",
                      evidence->url);
    else
        buffer_append_text(out, "Have the job save in the background, or write several files at once.");
}

static void advise_on_waits(const Evidence *evidence, Buffer *out)
{
    switch (evidence->activity.cause) {
    case WAIT_GCS:
    case WAIT_THROTTLING:
        return advise_on_misses(evidence, out);
    case WAIT_PEER:
        return advise_on_peers(evidence, out);
    case WAIT_UPLOAD:
        return advise_on_uploads(evidence, out);
    case WAIT_RECHECK:
        return buffer_printf(out, "If those objects never change, give %s a rule with `metadata-ttl = forever`.",
                             evidence->url);
    case WAIT_LISTING:
        return buffer_printf(out, "If it lists the same names again, give %s a rule with a `list-ttl`.", evidence->url);
    case WAIT_FORWARDED:
        return buffer_append_text(out, json_is_true(json_object_get(evidence->activity.longest, "cache"))
                                           ? "The cache cannot answer signed URLs, reads with an encryption key, or "
                                             "what GCS refuses to the daemon: let the daemon's own identity read them."
                                           : "The rule for them has `cache = no`: change that, if they may be cached.");
    case WAIT_DISK:
        return buffer_append_text(out,
                                  "Add a faster disk to `cache-dir`, or raise `memory` so that more stays in RAM.");
    default:
        return buffer_append_text(out, "Raise the setting `memory`.");
    }
}

/* The daemon does not see that time, but can reckon it. */
static bool is_held_up_by_client(const Activity *activity)
{
    double reads = activity->totals.requests - activity->totals.writes, bytes = served(&activity->totals);

    return is_one_of(text_in(activity->job, "client"), "python gcsfs") && bytes > 0 &&
           bytes <= reads * SMALL_READ_BYTES_MAX && is_long(reads * PYTHON_REQUEST_SECONDS, activity);
}

static void judge_client(const Activity *activity, Verdict *verdict)
{
    buffer_printf(&verdict->finding, ": the cache kept up, but it made %s small requests from Python",
                  figure_count(activity->totals.requests).text);
    buffer_append_text(&verdict->advice, "If its loaders are short of CPU, have them open files in `gcscache mount`, "
                                         "which costs far less than a request does.");
}

Verdict verdict_on(const json_t *status, const json_t *job)
{
    Activity activity = activity_of(job, NULL, 0);
    Verdict verdict = {.is_held_up = is_long(activity.waited, &activity)};

    buffer_printf(&verdict.finding, "waited %s of its %s", figure_seconds(activity.waited).text,
                  figure_seconds(activity.seconds).text);
    if (!verdict.is_held_up) {
        if (is_held_up_by_client(&activity))
            judge_client(&activity, &verdict);
        else
            buffer_append_text(&verdict.finding, ": storage is not your limit");
        return verdict;
    }

    _cleanup_free_ char *url = activity_url(&activity) ?: xstrdup("gs://BUCKET/PREFIX");
    _cleanup_free_ char *argument = quote_for_shell(url);
    Evidence evidence = {status,
                         activity,
                         url,
                         argument,
                         MIN(number_in(job, "distinct_bytes"), served(&activity.totals)),
                         cache_capacity(status)};

    buffer_printf(&verdict.finding, " (%.0f%%), most of all ", 100 * activity.waited / activity.seconds);
    activity_append_cause(&activity, &verdict.finding);
    advise_on_waits(&evidence, &verdict.advice);
    return verdict;
}

void verdict_clear(Verdict *verdict)
{
    buffer_clear(&verdict->finding);
    buffer_clear(&verdict->advice);
}

void verdict_log(const char *url, const char *name, const char *user, nsec_t started_at)
{
    double seconds = (double)(clock_now() - started_at) / SECOND;
    _cleanup_free_ char *reason = NULL;
    json_auto_t *status = report_fetch(url, "/_gcscache/status", &reason);
    const json_t *job = status_find_job(status, name, user);
    Activity activity = activity_of(job, NULL, 0);
    const Totals *all = &activity.totals;

    if (!status)
        return;

    bool has_restarted = number_in(status, "uptime_seconds") < seconds;
    const char *when = has_restarted ? "since the daemon's restart, " : "";
    if (all->requests == 0 && activity.waited == 0) {
        if (!has_restarted)
            log_info("the job sent no request to the cache; gcscache doctor names libraries that bypass it");
        return;
    }
    if (served(all) == 0)
        log_info("%sthe job read no object and uploaded %s", when, figure_bytes(all->uploaded).text);
    else
        log_info("%sthe job read %s, %s of it from the cache", when, figure_bytes(served(all)).text,
                 figure_percent(served(all) - all->gcs, served(all)).text);

    _cleanup_(verdict_clear) Verdict verdict = verdict_on(status, job);
    log_info("it %s", verdict.finding.data);
    if (verdict.advice.size > 0)
        log_info("%s", verdict.advice.data);
}
