/* `run`: sets a job up to use the daemon, or leaves it on GCS if there is none. */
#include "base/log.h"
#include "cli/installed.h"
#include "cli/jobs/verdict.h"
#include "cli/run/job_name.h"
#include "cli/run/launchers.h"
#include "cli/run/mounts.h"
#include "cli/run/options.h"
#include "cli/run/process.h"
#include "cli/warm/with_job.h"

typedef struct Run {
    JobOptions options;
    bool serves;
    char *name;
    NamedJob job;
    Buffer warm_sources;
    JobMounts mounts;
    char *const *command;
    Variables changes;
} Run;

static void run_clear(Run *run)
{
    job_options_clear(&run->options);
    free(run->name);
    named_job_clear(&run->job);
    buffer_clear(&run->warm_sources);
    job_mounts_clear(&run->mounts);
    variables_clear(&run->changes);
}

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache run [FLAG...] -- COMMAND [ARGUMENT...]\n\n"
                            "Runs a job with the variables that send its GCS clients to the daemon, and\n"
                            "returns the job's exit status. The job sees all that was written to GCS before\n"
                            "it started, except where metadata-ttl is forever.\n\n"
                            "  --serve           Start a daemon, or share that of the jobs with the same cache\n"
                            "                    directory. It lives until the last of them has ended. The flags\n"
                            "                    of gcscache serve, such as --cache-dir, are passed on to it\n"
                            "  --warm URL        Warm gs://BUCKET/PREFIX while the job starts. May be repeated\n");
    buffer_append_text(out, JOB_MOUNT_FLAG_HELP JOB_NAME_FLAG_HELP JOB_FLAGS_HELP);
    buffer_append_text(out, "\nThese fail under those variables, and need a change:\n"
                            "  litdata's StreamingRawDataset, optimize and map\n"
                            "                    Add --except google-cloud-storage\n"
                            "  gcsfs with token=\"cloud\"\n"
                            "                    Pass token=\"google_default\" instead\n");
}

static int parse(Run *run, char **words)
{
    const Arguments *arguments = &run->options.arguments;
    const CommandFlag flags[] = {
        JOB_FLAGS(&run->options),
        {"--serve", &kind_boolean, &run->serves},
        {"--name", &kind_job_name, &run->name},
        {"--warm", &kind_warm_url, &run->warm_sources},
        {"--mount", &kind_job_mount, &run->mounts},
        {0},
    };
    int status = command_parse(&command_run, flags, words, &run->options.arguments);

    if (status != PROCEED)
        return status;
    run->command = arguments->words.items;
    if (arguments->words.count == 0)
        log_error("the job is missing: write gcscache run -- COMMAND");
    else if (!run->serves && arguments->for_daemon.count > 0)
        log_error("%.*s is a setting of the daemon; add --serve to start one for this job",
                  (int)strcspn(arguments->for_daemon.items[0], "="), arguments->for_daemon.items[0]);
    else if (run->serves && run->options.daemon)
        log_error("--serve starts a daemon and --daemon names another; give one of them");
    else
        return PROCEED;
    return EXIT_USAGE;
}

static int change_environment(const Run *run)
{
    const Variables *changes = &run->changes;

    for (const Variable *variable = changes->items; variable < changes->items + changes->count; variable++)
        if ((variable->value ? setenv(variable->name, variable->value, true) : unsetenv(variable->name)) < 0) {
            log_error("cannot set %s: %s", variable->name, strerror(errno));
            return EXIT_FAILURE;
        }
    if (!isempty(getenv("STORAGE_EMULATOR_HOST")) && python_package_is_beside("litdata", run->command[0]))
        log_warning(LITDATA_FAILURE ". " LITDATA_REMEDY);
    return PROCEED;
}

/* All that comes between finding the daemon and starting the job. url is NULL if the job runs without a daemon. */
static int prepare(Run *run, const char *url)
{
    if (job_mounts_open(&run->mounts, url) < 0)
        return EXIT_FAILURE;
    if (url) {
        bool spans_nodes = !run->serves && job_may_span_nodes(run->command);

        launcher_warn(run->command, run->serves);
        warm_with_job(url, &run->warm_sources);
        run->job = job_name_register(url, run->name, run->command, spans_nodes);
        variables_take_away(url);
        job_plan_variables(&run->options, run->job.url, !spans_nodes, &run->changes);
    }
    return change_environment(run);
}

/* The job takes this process over, so its signals, terminal and exit status need no relaying. But someone has to stay
 * behind to unmount. */
static int execute(Run *run, const char *url)
{
    int status = prepare(run, url);

    if (status != PROCEED)
        return status;
    return run->mounts.count > 0 ? job_supervise(run->command, NULL) : job_execute(run->command);
}

static int run_with_service(Run *run)
{
    _cleanup_free_ char *url = NULL;
    int status = job_find_daemon(&run->options, true, &url, &run->changes);

    return status == PROCEED ? execute(run, url) : status;
}

static int run_with_shared_daemon(Run *run)
{
    _cleanup_(shared_daemon_closep) SharedDaemon *daemon = NULL;
    int status = shared_daemon_open(&run->options.arguments, &daemon);

    if (status == EXIT_USAGE || (status != 0 && run->options.require))
        return status;
    if (status != 0) {
        log_warning("no daemon serves this job; the job runs without it, on GCS directly");
        return execute(run, NULL);
    }
    status = prepare(run, shared_daemon_url(daemon));
    if (status != PROCEED)
        return status;

    status = job_supervise(run->command, daemon);
    if (run->job.name)
        verdict_log(shared_daemon_url(daemon), run->job.name, run->job.user, run->job.started_at);
    return status;
}

static int run_job(char **arguments)
{
    _cleanup_(run_clear) Run run = {.options.arguments.syntax = SYNTAX_JOB};
    int status = parse(&run, arguments);

    if (status != PROCEED)
        return status;
    return run.serves ? run_with_shared_daemon(&run) : run_with_service(&run);
}

const Command command_run = {"run", "Run a job whose GCS clients use the daemon", describe, run_job};
