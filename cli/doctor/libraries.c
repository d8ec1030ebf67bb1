/* The GCS clients that are installed, and whether this environment sends each one to the daemon. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "cli/installed.h"
#include "cli/trust.h"
#include "cli/variables.h"

typedef struct Client {
    const char *name;
    bool is_tool; /* On the PATH. The others are Python distributions. */
    const char *variable;
    const char *remedy; /* For one that no variable redirects. */
} Client;

static const char through_gcsfuse[] =
    "Its gfile and tf.data cannot be redirected. Read through a gcsfuse mount that has "
    "--custom-endpoint set to the daemon.";

static const Client clients[] = {
    {"google-cloud-storage", .variable = "STORAGE_EMULATOR_HOST"},
    {"gcsfs", .variable = "STORAGE_EMULATOR_HOST"},
    {"pyarrow", .variable = "CLOUD_STORAGE_EMULATOR_ENDPOINT"},
    {"tensorstore", .variable = "TENSORSTORE_GCS_HTTP_URL"},
    {"obstore", .variable = "GOOGLE_BASE_URL"},
    {"litdata", .variable = "LITDATA_ASYNC_CHUNK_PREFETCH"},
    {"webdataset", .variable = "GOPEN_REWRITE"},
    {"orbax-checkpoint", .variable = "EPATH_USE_TF"},
    {"tensorflow", .remedy = through_gcsfuse},
    {"tensorflow-cpu", .remedy = through_gcsfuse},
    {"polars", .remedy = "Pass storage_options={\"google_base_url\": os.environ[\"GOOGLE_BASE_URL\"]}."},
    {"duckdb", .remedy = "Run: CREATE SECRET (TYPE gcs, ENDPOINT 'HOST:PORT', USE_SSL false, URL_STYLE 'path'); with "
                         "the daemon's address, and no key."},
    {"gcloud", true, .variable = "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"},
    {"rclone", true, .variable = "RCLONE_GCS_ENDPOINT"},
    {"gsutil", true, .remedy = "Use `gcloud storage`, or set tls = yes for the daemon, and use `gcscache run`."},
    {"gcsfuse", true, .remedy = "Mount with --custom-endpoint set to the daemon's address plus /storage/v1/."},
};

/* Prints a line for each name: its version, or nothing. It imports none of them, and nothing from this directory. */
static const char find_versions[] = "import sys\n"
                                    "sys.path = [entry for entry in sys.path if entry]\n"
                                    "import signal\n"
                                    "signal.alarm(20)\n"
                                    "from importlib import metadata\n"
                                    "for name in sys.argv[1:]:\n"
                                    "    try:\n"
                                    "        print(metadata.version(name))\n"
                                    "    except Exception:\n"
                                    "        print()\n";

/* Returns false unless the program ran and succeeded. */
static bool capture(const char *const *command, Buffer *output)
{
    posix_spawn_file_actions_t actions;
    char piece[1024];
    int ends[2], status;
    pid_t child;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int r = posix_spawnp(&child, command[0], &actions, NULL, (char *const *)command, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    for (ssize_t size; (size = read(ends[0], piece, sizeof(piece))) > 0;)
        buffer_append(output, piece, (size_t)size);
    close(ends[0]);
    return r == 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* Empty if the plan leaves it alone. */
static const char *planned_value(const Variables *plan, const char *name)
{
    for (size_t i = 0; i < plan->count; i++)
        if (streq(plan->items[i].name, name))
            return plan->items[i].value ?: "";
    return "";
}

static bool is_as_planned(const Variables *plan, const char *name)
{
    const char *rest = startswith(getenv(name) ?: "", planned_value(plan, name));

    return rest && (streq(rest, "") || streq(rest, "/"));
}

/* Whether someone has set out to use the daemon here. */
static bool is_set_up(const Variables *plan)
{
    for (const Client *client = clients; client < clients + ELEMENTSOF(clients); client++)
        if (client->variable && startswith(planned_value(plan, client->variable), "http") &&
            is_as_planned(plan, client->variable))
            return true;
    return !isempty(getenv("STORAGE_EMULATOR_HOST"));
}

/* The probe goes to the endpoint from 2026.6, and 2026.12 is known to skip a plain HTTP one. */
static bool gcsfs_may_stall(const char *version)
{
    return strverscmp(version, "2026.6") >= 0 && strverscmp(version, "2026.12") < 0 && variables_let_gcsfs_use_grpc();
}

/* Returns whether there was nothing to say. */
static bool check_client(Report *report, const Client *client, const char *version, const Variables *plan)
{
    static const char use_run[] = "Start the job with `gcscache run`, or run: eval \"$(gcscache env)\"";
    const char *endpoint = streq(client->name, "gcsfs") ? getenv("FSSPEC_GCS_ENDPOINT_URL") : NULL;

    if (!client->remedy && !is_set_up(plan))
        return true;
    if ((endpoint && variables_use_tls()) || (streq(client->name, "gsutil") && trust_made(getenv("BOTO_PATH"))))
        return true;

    if (client->remedy)
        report_add(report, SEVERITY_NOTE, client->remedy, "%s is installed, and no variable sends it to the cache",
                   client->name);
    else if (streq(client->name, "litdata") && isempty(getenv("STORAGE_EMULATOR_HOST")) &&
             is_as_planned(plan, "GOOGLE_BASE_URL"))
        report_add(report, SEVERITY_NOTE, "For chunked datasets, leave out --except google-cloud-storage.",
                   "only litdata's raw datasets are sure to use the cache, because STORAGE_EMULATOR_HOST is not set");
    else if (!isempty(endpoint) && !streq(endpoint, planned_value(plan, client->variable)))
        report_add(report, SEVERITY_NOTE, "Unless --except gcsfs was meant, unset it.",
                   "gcsfs bypasses the cache, because FSSPEC_GCS_ENDPOINT_URL is %s", endpoint);
    else if (isempty(endpoint) && !is_as_planned(plan, client->variable))
        report_add(report, SEVERITY_WARNING, use_run, "%s would bypass the cache, because %s is not %s", client->name,
                   client->variable, planned_value(plan, client->variable));
    else if (streq(client->name, "gcsfs") && gcsfs_may_stall(version))
        report_add(report, SEVERITY_PROBLEM, use_run,
                   "gcsfs %s would stall in every call, because GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT is not false",
                   version);
    else
        return true;
    return false;
}

/* For a client that the environment sends to the daemon. */
static void check_failing_uses(Report *report, const Client *client)
{
    if (streq(client->name, "gcsfs"))
        report_add(report, SEVERITY_NOTE, GCSFS_REMEDY, GCSFS_FAILURE);
    if (streq(client->name, "litdata"))
        report_add(report, SEVERITY_NOTE, LITDATA_REMEDY, LITDATA_FAILURE);
}

/* The plan adds the daemon's host at the end. */
static void check_proxy(Report *report, const Variables *plan)
{
    const char *hosts = planned_value(plan, "no_proxy"), *comma = strrchr(hosts, ',');
    const char *host = comma ? comma + 1 : hosts;

    if (!strstr(getenv("no_proxy") ?: getenv("NO_PROXY") ?: "", host))
        report_add(report, SEVERITY_PROBLEM, "Start the job with `gcscache run`, which adds it.",
                   "clients would ask the HTTP proxy for the daemon, because no_proxy lacks %s", host);
}

void check_libraries(Report *report, const char *url)
{
    const char *command[3 + ELEMENTSOF(clients) + 1] = {"python3", "-c", find_versions};
    _cleanup_(buffer_clear) Buffer versions = {0}, ready = {0};
    _cleanup_(variables_clear) Variables plan = {0};

    for (size_t i = 0; i < ELEMENTSOF(clients); i++)
        command[3 + i] = clients[i].name;
    if (!capture(command, &versions))
        report_add(report, SEVERITY_NOTE, "Run doctor in the job's environment.",
                   "python3 could not be run, so no Python library was checked");
    variables_plan(url, 0, &plan);

    char *cursor = versions.data;
    for (const Client *client = clients; client < clients + ELEMENTSOF(clients); client++) {
        const char *version = strsep(&cursor, "\n") ?: "";

        if ((client->is_tool ? program_is_installed(client->name) : *version) &&
            check_client(report, client, version, &plan)) {
            buffer_printf(&ready, "%s%s", ready.size > 0 ? ", " : "", client->name);
            if (is_set_up(&plan))
                check_failing_uses(report, client);
        }
    }

    if (!is_set_up(&plan)) {
        report_add(report, SEVERITY_NOTE,
                   "Start jobs with `gcscache run -- COMMAND`. To check that, use `gcscache run -- gcscache doctor`.",
                   "this environment sends no client to the cache%s%s", ready.data ? ". Installed: " : "",
                   ready.data ?: "");
        return;
    }
    check_proxy(report, &plan);
    if (ready.data)
        report_ok(report, "this environment sends these to the daemon: %s", ready.data);
}
