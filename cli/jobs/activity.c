#include "cli/jobs/activity.h"

#define NEARLY_ALL 0.8

const json_t *status_find_job(const json_t *status, const char *name, const char *user)
{
    const json_t *job;
    size_t index;

    json_array_foreach (json_object_get(status, "jobs"), index, job)
        if (streq(text_in(job, "name"), name) && streq(text_in(job, "user"), user))
            return job;
    return NULL;
}

/* Seconds for that cause, under prefixes that begin with that much of the given one. */
static double sum_waits(const json_t *job, WaitCause cause, const char *prefix, size_t length)
{
    const json_t *item;
    double sum = 0;
    size_t index;

    json_array_foreach (json_object_get(job, "waits"), index, item)
        if (streq(text_in(item, "cause"), wait_cause_names[cause]) &&
            strncmp(text_in(item, "prefix"), prefix, length) == 0)
            sum += number_in(item, "seconds");
    return sum;
}

static double waited_under(const json_t *job, const json_t *earlier, WaitCause cause, const char *prefix, size_t length)
{
    return sum_waits(job, cause, prefix, length) - sum_waits(earlier, cause, prefix, length);
}

static void find_cause(Activity *activity, const json_t *earlier)
{
    for (WaitCause cause = 0; cause < WAIT_CAUSE_COUNT; cause++) {
        double waited = waited_under(activity->job, earlier, cause, "", 0);

        activity->waited += waited;
        if (waited > activity->cause_waited) {
            activity->cause = cause;
            activity->cause_waited = waited;
        }
    }
}

static void find_longest(Activity *activity, const json_t *earlier)
{
    const json_t *item;
    double longest = 0;
    size_t index;

    json_array_foreach (json_object_get(activity->job, "waits"), index, item) {
        const char *prefix = text_in(item, "prefix");
        double waited = waited_under(activity->job, earlier, activity->cause, prefix, strlen(prefix) + 1);

        if (waited > longest) {
            longest = waited;
            activity->longest = item;
        }
    }
}

/* A dataset may be spread over many folders, so this goes up from one of them until nearly all is covered. */
static void find_prefix(Activity *activity, const json_t *earlier)
{
    const char *prefix = activity->longest ? text_in(activity->longest, "prefix") : "";

    activity->prefix_length = strlen(prefix);
    for (size_t length = activity->prefix_length; length > 0; length--)
        if (prefix[length - 1] == '/' && waited_under(activity->job, earlier, activity->cause, prefix, length) >=
                                             NEARLY_ALL * activity->cause_waited) {
            activity->prefix_length = length;
            return;
        }
}

Activity activity_of(const json_t *job, const json_t *earlier_status, double seconds)
{
    Activity activity = {.job = job, .name = text_in(job, "name"), .user = text_in(job, "user")};
    const json_t *earlier = status_find_job(earlier_status, activity.name, activity.user);

    if (!json_equal(json_object_get(job, "started"), json_object_get(earlier, "started")))
        earlier = NULL;
    totals_add(&activity.totals, job, 1);
    totals_add(&activity.totals, earlier, -1);
    activity.requests_waited = number_in(job, "request_wait_seconds") - number_in(earlier, "request_wait_seconds");
    find_cause(&activity, earlier);
    find_longest(&activity, earlier);
    find_prefix(&activity, earlier);
    activity.seconds = MAX(earlier_status ? seconds : number_in(job, "seconds"), activity.waited);
    return activity;
}

char *activity_url(const Activity *activity)
{
    _cleanup_free_ char *prefix = xstrndup(text_in(activity->longest, "prefix"), activity->prefix_length);
    Buffer url = {0};

    if (!*prefix)
        return NULL;
    buffer_append_text(&url, "gs://");
    buffer_append_escaped(&url, prefix);
    return buffer_take(&url);
}

void activity_append_cause(const Activity *activity, Buffer *out)
{
    static const char *const phrases[WAIT_CAUSE_COUNT] = {
        [WAIT_FORWARDED] = "reads that bypass the cache",
        [WAIT_GCS] = "GCS",
        [WAIT_RECHECK] = "GCS to confirm what is cached",
        [WAIT_LISTING] = "listings",
        [WAIT_THROTTLING] = "GCS's throttling",
        [WAIT_PEER] = "peers",
        [WAIT_UPLOAD] = "uploads",
        [WAIT_DISK] = "the cache's disks",
        [WAIT_MEMORY] = "the daemon's memory",
    };
    _cleanup_free_ char *url = activity_url(activity);

    buffer_printf(out, "for %s%s%s", phrases[activity->cause], url ? ", under " : "", url ?: "");
}
