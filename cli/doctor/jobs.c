/* The verdict on each of the latest jobs. */
#include "cli/doctor/checks.h"
#include "cli/jobs/verdict.h"
#include "cli/report.h"
#include "daemon/service/usage/usage.h"

#define JOBS_SHOWN 8

/* Those that `run` started and that still run, and then by their start. */
static int latest_first(const void *a, const void *b)
{
    const json_t *first = *(const json_t *const *)a, *second = *(const json_t *const *)b;
    double later = number_in(second, "started") - number_in(first, "started");

    return (number_in(second, "pid") > 0) - (number_in(first, "pid") > 0) ?: (later > 0) - (later < 0);
}

static void check_job(Report *report, const json_t *status, const json_t *job)
{
    _cleanup_(verdict_clear) Verdict verdict = verdict_on(status, job);
    const char *name = text_in(job, "name"), *user = text_in(job, "user");
    bool is_named = !streq(name, LABEL_NONE), has_user = !streq(user, LABEL_NONE);
    Severity severity = verdict.advice.size == 0         ? SEVERITY_OK
                        : verdict.is_held_up && is_named ? SEVERITY_WARNING
                                                         : SEVERITY_NOTE;

    report_add(report, severity, verdict.advice.data, "%s%s%s%s %s", is_named ? "the job " : "the unnamed work",
               is_named ? name : "", has_user ? " of " : "", has_user ? user : "", verdict.finding.data);
}

void check_jobs(Report *report, const char *url)
{
    _cleanup_free_ char *reason = NULL;
    json_auto_t *status = report_fetch(url, "/_gcscache/status", &reason);
    const json_t *all = json_object_get(status, "jobs"), *job;
    _cleanup_free_ const json_t **jobs = xcalloc(json_array_size(all) + 1, sizeof(json_t *));
    size_t index, count = 0;

    json_array_foreach (all, index, job) {
        Activity activity = activity_of(job, NULL, 0);

        /* The commands' own requests are no job. */
        if ((activity.totals.requests > 0 || activity.waited > 0) && !streq(text_in(job, "client"), "gcscache"))
            jobs[count++] = job;
    }
    qsort(jobs, count, sizeof(json_t *), latest_first);
    for (size_t i = 0; i < MIN(count, JOBS_SHOWN); i++)
        check_job(report, status, jobs[i]);
}
