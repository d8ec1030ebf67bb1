#include "cli/variables.h"

#include "cli/remote.h"
#include "daemon/settings/spelling.h"
#include "protocol/text.h"

#define GCS_URL "https://storage.googleapis.com"

/* The start of WebDataset's rule. It passes over names that curl would take for another name, and gsutil's globs. */
#define WEBDATASET_PATTERN "gs://(?!.*([][\\s%?#*{}]|/\\.\\.?/))="

enum {
    GOOGLE_SDK = 1 << 0,
    GCSFS = 1 << 1,
    PYARROW = 1 << 2,
    TENSORSTORE = 1 << 3,
    OBJECT_STORE = 1 << 4,
    GCLOUD = 1 << 5,
    RCLONE = 1 << 6,
    WEBDATASET = 1 << 7,
};

static const struct {
    const char *name;
    Libraries library;
} library_names[] = {
    {"google-cloud-storage", GOOGLE_SDK}, {"gcsfs", GCSFS},   {"pyarrow", PYARROW}, {"tensorstore", TENSORSTORE},
    {"object_store", OBJECT_STORE},       {"gcloud", GCLOUD}, {"rclone", RCLONE},   {"webdataset", WEBDATASET},
};

static const struct {
    const char *name;
    Libraries library;
    bool follows_url;
    const char *value;
} redirections[] = {
    /* Google's Python, Go and Node clients, and gcsfs. */
    {"STORAGE_EMULATOR_HOST", GOOGLE_SDK, true, ""},
    /* Or the Python client asks for the bucket's metadata, only to label traces. */
    {"DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", GOOGLE_SDK, false, "true"},
    /* Or LitData fetches its chunks with a client of its own. */
    {"LITDATA_ASYNC_CHUNK_PREFETCH", GOOGLE_SDK, false, "0"},
    /* Or gcsfs tries gRPC on the daemon's port, for half a minute in every call. */
    {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", GCSFS, false, "false"},
    /* Or Orbax's paths use TensorFlow's gfile, which cannot be redirected. */
    {"EPATH_USE_TF", GCSFS, false, "0"},
    {"CLOUD_STORAGE_EMULATOR_ENDPOINT", PYARROW, true, ""},
    {"TENSORSTORE_GCS_HTTP_URL", TENSORSTORE, true, ""},
    {"GOOGLE_BASE_URL", OBJECT_STORE, true, ""},
    {"CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", GCLOUD, true, "/storage/v1/"},
    {"RCLONE_GCS_ENDPOINT", RCLONE, true, "/storage/v1/"},
};

static char *parse_library(Value value, void *field)
{
    _cleanup_(buffer_clear) Buffer choices = {0};

    for (size_t i = 0; i < ELEMENTSOF(library_names); i++) {
        if (spelled_alike(value.text, library_names[i].name)) {
            *(Libraries *)field |= library_names[i].library;
            return NULL;
        }
        buffer_printf(&choices, "%s%s", i ? ", " : "", library_names[i].name);
    }
    return xasprintf("unknown library \"%.200s\"; choose from %s", value.text, choices.data);
}

const Kind kind_libraries = {.separators = ",", .parse = parse_library};

static void change(Variables *changes, const char *name, const char *value)
{
    assert(changes->count < VARIABLES_MAX);
    changes->items[changes->count++] = (Variable){name, value ? xstrdup(value) : NULL};
}

static bool holds(const char *name, const char *value)
{
    const char *present = getenv(name);
    _cleanup_free_ char *url = present ? remote_url_parse(present) : NULL;

    return present && (streq(present, value) || (url && streq(url, value)));
}

/* gcsfs shares STORAGE_EMULATOR_HOST with Google's clients. fsspec's own setting overrides it, and so parts them. */
static void plan_gcsfs_endpoint(const char *url, Libraries except, Variables *changes)
{
    const char *name = "FSSPEC_GCS_ENDPOINT_URL";

    if (!(except & GCSFS) != !(except & GOOGLE_SDK))
        change(changes, name, except & GCSFS ? GCS_URL : url);
    else if (holds(name, except & GCSFS ? url : GCS_URL))
        change(changes, name, NULL);
}

/* WebDataset follows the first rule that fits, so the user's go first. An earlier rule of ours is taken out. With
 * WDS_SECURE, it refuses to open anything while there are rules. */
static void plan_webdataset(const char *url, Libraries except, Variables *changes)
{
    _cleanup_free_ char *present = xstrdup(getenv("GOPEN_REWRITE") ?: "");
    _cleanup_(buffer_clear) Buffer rules = {0};
    bool is_wanted = !(except & WEBDATASET) && streq(getenv("WDS_SECURE") ?: "0", "0");

    if (has_control_bytes(present) || (!is_wanted && !strstr(present, WEBDATASET_PATTERN)))
        return;
    for (char *cursor = present, *rule; (rule = strsep(&cursor, ";"));)
        if (*rule && !startswith(rule, WEBDATASET_PATTERN))
            buffer_printf(&rules, "%s%s", rules.size > 0 ? ";" : "", rule);
    if (is_wanted)
        buffer_printf(&rules, "%s%s%s/", rules.size > 0 ? ";" : "", WEBDATASET_PATTERN, url);
    change(changes, "GOPEN_REWRITE", rules.data);
}

/* Most clients would send even a request for 127.0.0.1 to the site's proxy. */
static void plan_no_proxy(const char *url, Variables *changes)
{
    const char *start = strstr(url, "://") + strlen("://");
    _cleanup_free_ char *present = xstrdup(getenv("no_proxy") ?: getenv("NO_PROXY") ?: "");
    _cleanup_(buffer_clear) Buffer hosts = {0};
    size_t length;

    if (isempty(getenv("http_proxy")) && isempty(getenv("HTTP_PROXY")) && isempty(getenv("all_proxy")) &&
        isempty(getenv("ALL_PROXY")))
        return;
    if (streq(present, "*") || !authority_scan(start, &length))
        return;

    _cleanup_free_ char *host = start[0] == '[' ? xstrndup(start + 1, length - 2) : xstrndup(start, length);
    for (char *cursor = present, *entry; (entry = strsep(&cursor, ", \t\r\n"));)
        if (*entry && !has_control_bytes(entry) && !streq(entry, host))
            buffer_printf(&hosts, "%s,", entry);
    buffer_append_text(&hosts, host);
    change(changes, "no_proxy", hosts.data);
    change(changes, "NO_PROXY", hosts.data);
}

void variables_plan(const char *url, Libraries except, Variables *changes)
{
    for (size_t i = 0; i < ELEMENTSOF(redirections); i++) {
        _cleanup_free_ char *value = xasprintf("%s%s", redirections[i].follows_url ? url : "", redirections[i].value);

        if (!(except & redirections[i].library))
            change(changes, redirections[i].name, value);
        else if (holds(redirections[i].name, value))
            change(changes, redirections[i].name, NULL);
    }
    plan_gcsfs_endpoint(url, except, changes);
    plan_webdataset(url, except, changes);
    if (except != LIBRARIES_ALL)
        plan_no_proxy(url, changes);
}

void variables_take_away(const char *url)
{
    _cleanup_(variables_clear) Variables changes = {0};

    variables_plan(url, LIBRARIES_ALL, &changes);
    for (size_t i = 0; i < changes.count; i++)
        if (!changes.items[i].value)
            unsetenv(changes.items[i].name);
}

void variables_clear(Variables *changes)
{
    while (changes->count > 0)
        free(changes->items[--changes->count].value);
}
