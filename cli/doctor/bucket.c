/* A bucket, as the daemon's identity sees it. The right to list is enough to learn where it is. */
#include "cli/doctor/checks.h"
#include "protocol/text.h"
#include "protocol/url.h"
#include "upstream/probe.h"

/* Longer than the daemon tries for. */
#define GCS_TIMEOUT MINUTE
#define EMPTY_PAGES_MAX 20

typedef struct Answer {
    long status; /* 0 if there was no reply. */
    json_t *body;
    char *message; /* Why it failed. */
} Answer;

static void answer_clear(Answer *answer)
{
    json_decref(answer->body);
    free(answer->message);
}

/* The text, which is encoded here, goes between the other two. */
static Answer ask(const char *bucket_url, const char *before, const char *text, const char *after)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_(buffer_clear) Buffer url = {0};

    buffer_printf(&url, "%s%s", bucket_url, before);
    url_append_encoded(&url, text);
    buffer_append_text(&url, after);
    if (probe_call("GET", url.data, GCS_TIMEOUT, &reply) < 0)
        return (Answer){.message = xstrdup(reply.failure)};

    json_t *body = json_loadb(reply.body.data ?: "", reply.body.size, 0, NULL);
    const char *message = member_text(json_object_get(body, "error"), "message");
    return (Answer){reply.status, body, xasprintf("HTTP %ld%s%.1000s", reply.status, *message ? ", " : "", message)};
}

static bool is_empty_so_far(const json_t *page)
{
    return json_array_size(json_object_get(page, "items")) == 0 && *member_text(page, "nextPageToken");
}

/* GCS may send empty pages before the first object, as it does where many have been deleted. */
static Answer list_first_objects(const char *bucket_url, const char *prefix)
{
    static const char query[] = "/o?maxResults=1000&fields=nextPageToken,items(name,storageClass)&prefix=";
    Answer page = ask(bucket_url, query, prefix, "");

    for (unsigned count = 1; is_empty_so_far(page.body) && count < EMPTY_PAGES_MAX; count++) {
        _cleanup_(buffer_clear) Buffer token = {0};

        buffer_append_text(&token, "&pageToken=");
        url_append_encoded(&token, member_text(page.body, "nextPageToken"));
        answer_clear(&page);
        page = ask(bucket_url, query, prefix, token.data);
    }
    return page;
}

static const char *remedy_for(const Answer *refusal)
{
    if (strstr(refusal->message, "allow-bucket"))
        return "Add the bucket to the daemon's allow-bucket setting.";
    if (strcasestr(refusal->message, "requester pays"))
        return "Give each client a project to bill, such as user_project in Python.";
    if (refusal->status == 401 || refusal->status == 403)
        return "Grant roles/storage.objectViewer on the bucket to the daemon's identity, or roles/storage.objectUser "
               "if jobs write too. A VM's access scopes must also include storage.";
    if (refusal->status == 404)
        return "Check the bucket's name.";
    return "The daemon's log has the cause. Check its credentials, its upstream and the network.";
}

static void check_reading(Report *report, const char *bucket_url, const char *path, const json_t *objects)
{
    const char *name = member_text(json_array_get(objects, 0), "name");

    if (!*name) {
        report_add(report, SEVERITY_WARNING, "Check the prefix.", "gs://%s holds no objects", path);
        return;
    }

    /* It takes the same permission as the bytes do, and has no retrieval fee. */
    _cleanup_(answer_clear) Answer stat = ask(bucket_url, "/o/", name, "");
    if (stat.status == 200)
        report_ok(report, "gs://%s can be listed and read", path);
    else
        report_add(report, SEVERITY_PROBLEM, remedy_for(&stat), "gs://%s can be listed, but not read: %s", path,
                   stat.message);
}

static void check_storage_class(Report *report, const char *path, const json_t *objects)
{
    const char *cold_class = NULL;
    size_t cold_count = 0;

    for (size_t i = 0; i < json_array_size(objects); i++) {
        const char *class = member_text(json_array_get(objects, i), "storageClass");

        if (is_one_of(class, "NEARLINE COLDLINE ARCHIVE")) {
            cold_class = class;
            cold_count++;
        }
    }
    if (cold_class)
        report_add(report, SEVERITY_WARNING,
                   "Move training data to the Standard class, or fetch it once with `gcscache warm --pin`.",
                   "%zu of the first %zu objects in gs://%s are in a cold class such as %s, so every miss pays a "
                   "retrieval fee",
                   cold_count, json_array_size(objects), path, cold_class);
}

static void check_location(Report *report, const char *bucket, const json_t *layout, const char *region)
{
    static const char move_closer[] = "Keep the data in a bucket in this region, or make the cache large enough to "
                                      "fetch it only once.";
    const char *location = member_text(layout, "location"), *type = member_text(layout, "locationType");
    const json_t *parts = json_object_get(json_object_get(layout, "customPlacementConfig"), "dataLocations");

    if (streq(type, "zone"))
        report_add(
            report, SEVERITY_NOTE,
            "If a job writes there with gcsfs, the daemon needs tls = yes, or the job `gcscache run --except gcsfs`.",
            "gs://%s is a Rapid bucket, to which most clients write only over gRPC", bucket);
    if (!region || !*location)
        return;

    bool is_here = strcaseeq(location, region);
    for (size_t i = 0; i < json_array_size(parts); i++)
        is_here = is_here || strcaseeq(json_string_value(json_array_get(parts, i)) ?: "", region);

    if (is_here)
        report_ok(report, "gs://%s is in this machine's region, %s", bucket, region);
    else if (streq(type, "dual-region") && json_array_size(parts) == 0)
        report_add(report, SEVERITY_NOTE,
                   "If this region is not one of the two, misses are slower and are charged for.",
                   "gs://%s is in the dual-region %s, and this machine is in %s", bucket, location, region);
    else
        report_add(report, SEVERITY_WARNING, move_closer,
                   "gs://%s is in %s%s, and this machine is in %s, so every miss pays for the transfer", bucket,
                   streq(type, "multi-region") ? "the multi-region " : "", location, region);
}

void check_bucket(Report *report, const char *url, const char *path, const char *region)
{
    size_t length = strcspn(path, "/");
    const char *prefix = path + length + (path[length] == '/');
    _cleanup_free_ char *bucket = xstrndup(path, length), *bucket_url = xasprintf("%s/storage/v1/b/%s", url, bucket);
    _cleanup_(answer_clear) Answer listing = list_first_objects(bucket_url, prefix);

    if (listing.status != 200) {
        report_add(report, SEVERITY_PROBLEM, remedy_for(&listing), "gs://%s cannot be listed: %s", path,
                   listing.message);
        return;
    }
    if (is_empty_so_far(listing.body))
        report_add(report, SEVERITY_NOTE, "Name a longer prefix.",
                   "gs://%s can be listed, but its first %d pages are empty, so reading was not checked", path,
                   EMPTY_PAGES_MAX);
    else
        check_reading(report, bucket_url, path, json_object_get(listing.body, "items"));
    check_storage_class(report, path, json_object_get(listing.body, "items"));

    _cleanup_(answer_clear) Answer layout = ask(bucket_url, "/storageLayout?prefix=", prefix, "");
    if (layout.status == 200)
        check_location(report, bucket, layout.body, region);
    else if (region)
        report_add(report, SEVERITY_NOTE, "Check it with `gcloud storage buckets describe`.",
                   "the region of gs://%s is not known: %s", bucket, layout.message);
}
