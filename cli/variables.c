#include "cli/variables.h"

#include "base/log.h"
#include "cli/remote.h"
#include "cli/trust.h"
#include "daemon/settings/spelling.h"
#include "protocol/text.h"

#define GCS_URL "https://storage.googleapis.com"
#define GCSFS_ENDPOINT "FSSPEC_GCS_ENDPOINT_URL"
#define GCSFS_GRPC_SWITCH "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"
#define GO_ENDPOINT "STORAGE_EMULATOR_HOST_GRPC"
#define CPP_ENDPOINT "CLOUD_STORAGE_EXPERIMENTAL_GRPC_TESTBENCH_ENDPOINT"
#define DEFAULT_BOTO_PATH "/etc/boto.cfg:~/.boto"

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
    GSUTIL = 1 << 8,
};

static const struct {
    const char *name;
    Libraries library;
} library_names[] = {
    {"google-cloud-storage", GOOGLE_SDK},
    {"gcsfs", GCSFS},
    {"pyarrow", PYARROW},
    {"tensorstore", TENSORSTORE},
    {"object_store", OBJECT_STORE},
    {"gcloud", GCLOUD},
    {"rclone", RCLONE},
    {"webdataset", WEBDATASET},
    {"gsutil", GSUTIL},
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
    {GCSFS_GRPC_SWITCH, GCSFS, false, "false"},
    /* Or Orbax's paths use TensorFlow's gfile, which cannot be redirected. */
    {"EPATH_USE_TF", GCSFS, false, "0"},
    {"CLOUD_STORAGE_EMULATOR_ENDPOINT", PYARROW, true, ""},
    {"TENSORSTORE_GCS_HTTP_URL", TENSORSTORE, true, ""},
    {"GOOGLE_BASE_URL", OBJECT_STORE, true, ""},
    {"CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", GCLOUD, true, "/storage/v1/"},
    {"RCLONE_GCS_ENDPOINT", RCLONE, true, "/storage/v1/"},
};

/* These take HOST:PORT. */
static const char *const grpc_endpoints[] = {GO_ENDPOINT, CPP_ENDPOINT};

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

/* The change that is planned for this name, or else a new one that takes it away. */
static Variable *find_change(Variables *changes, const char *name)
{
    for (size_t i = 0; i < changes->count; i++)
        if (streq(changes->items[i].name, name))
            return &changes->items[i];
    assert(changes->count < VARIABLES_MAX);
    changes->items[changes->count] = (Variable){name, NULL};
    return &changes->items[changes->count++];
}

static void change(Variables *changes, const char *name, const char *value)
{
    Variable *variable = find_change(changes, name);

    free(variable->value);
    variable->value = value ? xstrdup(value) : NULL;
}

static const char *authority_of(const char *url)
{
    return strstr(url, "://") + strlen("://");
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
    if (!(except & GCSFS) != !(except & GOOGLE_SDK))
        change(changes, GCSFS_ENDPOINT, except & GCSFS ? GCS_URL : url);
    else if (holds(GCSFS_ENDPOINT, except & GCSFS ? url : GCS_URL) || variables_use_tls())
        change(changes, GCSFS_ENDPOINT, NULL);
}

/* Puts a file, if any, in the place of the one that an earlier `env` or `run` has added. */
static void plan_boto_path(const char *file, Variables *changes)
{
    _cleanup_free_ char *present = xstrdup(isempty(getenv("BOTO_PATH")) ? DEFAULT_BOTO_PATH : getenv("BOTO_PATH"));
    _cleanup_(buffer_clear) Buffer path = {0};

    if (!file && !trust_made(present))
        return;
    for (char *cursor = present, *entry; (entry = strsep(&cursor, ":"));)
        if (*entry && !has_control_bytes(entry) && !trust_made(entry))
            buffer_printf(&path, "%s%s", path.size > 0 ? ":" : "", entry);
    if (file)
        buffer_printf(&path, "%s%s", path.size > 0 ? ":" : "", file);
    change(changes, "BOTO_PATH", streq(path.data ?: "", DEFAULT_BOTO_PATH) ? NULL : path.data);
}

/* With is_secure, also for TLS and gRPC. */
static bool has_proxy(bool is_secure)
{
    static const char *const plain[] = {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"};
    static const char *const secure[] = {"https_proxy", "HTTPS_PROXY", "grpc_proxy"};

    for (size_t i = 0; i < ELEMENTSOF(plain); i++)
        if (!isempty(getenv(plain[i])))
            return true;
    for (size_t i = 0; i < ELEMENTSOF(secure) && is_secure; i++)
        if (!isempty(getenv(secure[i])))
            return true;
    return false;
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
static void plan_no_proxy(const char *url, bool is_secure, Variables *changes)
{
    const char *start = authority_of(url), *inherited = getenv("no_proxy") ?: getenv("NO_PROXY") ?: "";
    _cleanup_(buffer_clear) Buffer hosts = {0};
    size_t length;

    if (!has_proxy(is_secure) || streq(inherited, "*") || !authority_scan(start, &length))
        return;

    _cleanup_free_ char *present = xstrdup(find_change(changes, "no_proxy")->value ?: inherited);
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
    plan_boto_path(NULL, changes);
    if (except != LIBRARIES_ALL)
        plan_no_proxy(url, false, changes);
    for (size_t i = 0; i < ELEMENTSOF(grpc_endpoints) && except == LIBRARIES_ALL; i++)
        if (holds(grpc_endpoints[i], url))
            change(changes, grpc_endpoints[i], NULL);
}

bool variables_let_gcsfs_use_grpc(void)
{
    const char *value = getenv(GCSFS_GRPC_SWITCH) ?: "true";

    return strcaseeq(value, "true") || streq(value, "1");
}

void variables_plan_tls(const char *url, Libraries except, Variables *changes)
{
    _cleanup_(trust_clear) Trust trust = {0};

    if (((except & GCSFS) && (except & GSUTIL)) || !trust_prepare(url, &trust))
        return;
    /* gcsfs hangs in a process that was forked after it used gRPC, so a job that has turned gRPC off may need that. */
    if (!(except & GCSFS) && !variables_let_gcsfs_use_grpc()) {
        log_info("gcsfs stays on plain HTTP, because " GCSFS_GRPC_SWITCH " is off; unset it to write to Rapid buckets");
    } else if (!(except & GCSFS)) {
        change(changes, GCSFS_ENDPOINT, trust.secure_url);
        change(changes, GCSFS_GRPC_SWITCH, "true");
        change(changes, ROOTS_VARIABLE, trust.roots);
        change(changes, GRPC_ROOTS_VARIABLE, trust.grpc_roots);
    }
    if (!(except & GSUTIL))
        plan_boto_path(trust.boto, changes);
    plan_no_proxy(trust.secure_url, true, changes);
}

void variables_plan_grpc(const char *url, Variables *changes)
{
    for (size_t i = 0; i < ELEMENTSOF(grpc_endpoints); i++)
        change(changes, grpc_endpoints[i], authority_of(url));
    plan_no_proxy(url, true, changes);
}

bool variables_use_tls(void)
{
    return startswith(getenv(GCSFS_ENDPOINT) ?: "", SECURE_URL_PREFIX) && trust_made(getenv(GRPC_ROOTS_VARIABLE));
}

void variables_take_away(const char *url)
{
    _cleanup_(variables_clear) Variables changes = {0};

    variables_plan(url, LIBRARIES_ALL, &changes);
    for (size_t i = 0; i < changes.count; i++)
        if (!changes.items[i].value && !streq(changes.items[i].name, GCSFS_GRPC_SWITCH) &&
            !is_one_of(changes.items[i].name, GO_ENDPOINT " " CPP_ENDPOINT))
            unsetenv(changes.items[i].name);
}

void variables_clear(Variables *changes)
{
    while (changes->count > 0)
        free(changes->items[--changes->count].value);
}
