/* `run` and `env`: set a job up to use the daemon, or leave it on GCS if there is none. */
#include "base/log.h"
#include "cli/child_daemon.h"
#include "cli/command.h"
#include "cli/installed.h"
#include "cli/remote.h"
#include "cli/variables.h"
#include "cli/warm/with_job.h"
#include "daemon/settings/spelling.h"

typedef enum Format {
    FORMAT_SHELL,
    FORMAT_SYSTEMD,
    FORMAT_DOCKER,
} Format;

typedef struct Options {
    char *daemon;
    nsec_t wait;
    bool require;
    Libraries except;
    Buffer warm_sources;
    Arguments arguments;
} Options;

static const char common_help[] =
    DAEMON_FLAG_HELP "  --wait DURATION   Wait this long for the daemon to come up, such as 60s\n"
                     "  --require         Fail if the daemon is down, instead of leaving the job on GCS\n"
                     "  --except LIBRARY  Leave one library on GCS: google-cloud-storage (Python, Go\n"
                     "                    and Node), gcsfs, pyarrow, tensorstore, object_store, gcloud\n"
                     "                    or rclone. May be repeated\n";

static char *parse_format(Value value, void *field)
{
    static const char *const names[] = {
        [FORMAT_SHELL] = "shell", [FORMAT_SYSTEMD] = "systemd", [FORMAT_DOCKER] = "docker"};

    for (Format format = 0; format < ELEMENTSOF(names); format++)
        if (spelled_alike(value.text, names[format])) {
            *(Format *)field = format;
            return NULL;
        }
    return xasprintf("\"%.200s\" is not a format; write shell, systemd or docker", value.text);
}

static void options_clear(Options *options)
{
    free(options->daemon);
    buffer_clear(&options->warm_sources);
    arguments_clear(&options->arguments);
}

/* Each of the two commands has a flag of its own, and only `run` has --warm. */
static int parse_options(const Command *command, CommandFlag own, char **arguments, Options *options)
{
    const CommandFlag flags[] = {
        own,
        {"--daemon", &kind_text, &options->daemon},
        {"--wait", &kind_wait, &options->wait},
        {"--require", &kind_boolean, &options->require},
        {"--except", &kind_libraries, &options->except},
        {command == &command_run ? "--warm" : NULL, &kind_warm_url, &options->warm_sources},
        {0},
    };

    return command_parse(command, flags, arguments, &options->arguments);
}

static int plan(const Options *options, bool expire, Variables *changes)
{
    _cleanup_free_ char *url = remote_find(options->daemon);
    _cleanup_free_ char *reason = NULL;

    if (!url)
        return EXIT_USAGE;

    RemoteState state = remote_wait(url, options->wait, expire, &reason);
    if (state == REMOTE_UP) {
        warm_with_job(url, &options->warm_sources);
        variables_plan(url, options->except, changes);
    } else if (options->require) {
        log_error("%s" REMOTE_ADVICE, reason);
        return EXIT_FAILURE;
    } else if (state == REMOTE_DOWN) {
        log_warning("%s; clients will use GCS directly, without the cache (gcscache run --serve needs no daemon)",
                    reason);
        variables_plan(url, LIBRARIES_ALL, changes);
    } else {
        /* A job that was meant for an emulator must not be turned loose on GCS. */
        log_warning("%s; no variable is changed", reason);
    }
    return PROCEED;
}

static void describe_run(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache run [FLAG...] -- COMMAND [ARGUMENT...]\n\n"
                            "Runs a job with the variables that send its GCS clients to the daemon, and\n"
                            "returns the job's exit status. The job sees all that was written to GCS before\n"
                            "it started, except where metadata-ttl is forever.\n\n"
                            "  --serve           Start a daemon that lives as long as the job. The flags of\n"
                            "                    gcscache serve, such as --cache-dir, are passed on to it\n"
                            "  --warm URL        Warm gs://BUCKET/PREFIX while the job starts. May be repeated\n");
    buffer_append_text(out, common_help);
    buffer_append_text(out, "\nThese fail under those variables, and need a change:\n"
                            "  litdata's StreamingRawDataset, optimize and map\n"
                            "                    Add --except google-cloud-storage\n"
                            "  gcsfs with token=\"cloud\"\n"
                            "                    Pass token=\"google_default\" instead\n");
}

/* Sets up this process's environment for the job. */
static int apply(const Variables *changes, const char *program)
{
    for (const Variable *variable = changes->items; variable < changes->items + changes->count; variable++)
        if ((variable->value ? setenv(variable->name, variable->value, true) : unsetenv(variable->name)) < 0) {
            log_error("cannot set %s: %s", variable->name, strerror(errno));
            return EXIT_FAILURE;
        }
    if (!isempty(getenv("STORAGE_EMULATOR_HOST")) && python_package_is_beside("litdata", program))
        log_warning(LITDATA_FAILURE ". " LITDATA_REMEDY);
    return PROCEED;
}

static int run_with_own_daemon(const Options *options)
{
    _cleanup_(variables_clear) Variables changes = {0};
    _cleanup_(child_daemon_stop) ChildDaemon daemon = {0};
    int status = child_daemon_start(&daemon, options->arguments.for_daemon.items);

    if (status == EXIT_USAGE || (status != 0 && options->require))
        return status;
    if (status != 0) {
        log_warning("the daemon did not start; the job runs without it");
        return job_execute(options->arguments.words.items);
    }
    warm_with_job(daemon.url, &options->warm_sources);
    variables_plan(daemon.url, options->except, &changes);
    status = apply(&changes, options->arguments.words.items[0]);
    return status == PROCEED ? child_daemon_run_job(&daemon, options->arguments.words.items) : status;
}

static int check_run(const Options *options, bool serves)
{
    const Arguments *arguments = &options->arguments;

    if (arguments->words.count == 0)
        log_error("the job is missing: write gcscache run -- COMMAND");
    else if (!serves && arguments->for_daemon.count > 0)
        log_error("%.*s is a setting of the daemon; add --serve to start one for this job",
                  (int)strcspn(arguments->for_daemon.items[0], "="), arguments->for_daemon.items[0]);
    else if (serves && options->daemon)
        log_error("--serve starts a daemon and --daemon names another; give one of them");
    else
        return PROCEED;
    return EXIT_USAGE;
}

static int run_job(char **arguments)
{
    _cleanup_(variables_clear) Variables changes = {0};
    _cleanup_(options_clear) Options options = {.arguments.syntax = SYNTAX_JOB};
    bool serves = false;
    int status = parse_options(&command_run, (CommandFlag){"--serve", &kind_boolean, &serves}, arguments, &options);

    if (status == PROCEED)
        status = check_run(&options, serves);
    if (status == PROCEED && serves)
        return run_with_own_daemon(&options);
    if (status == PROCEED)
        status = plan(&options, true, &changes);
    if (status == PROCEED)
        status = apply(&changes, options.arguments.words.items[0]);

    /* The job takes this process over, so its signals, terminal and exit status need no relaying. */
    return status == PROCEED ? job_execute(options.arguments.words.items) : status;
}

static void describe_env(Buffer *out)
{
    buffer_append_text(out, "Usage: eval \"$(gcscache env [FLAG...])\"\n\n"
                            "Prints the variables that send GCS clients to the daemon.\n\n"
                            "  --format FORMAT   shell (the default), systemd for EnvironmentFile=, or docker\n"
                            "                    for --env-file\n");
    buffer_append_text(out, common_help);
}

static void format_variable(Buffer *out, Format format, const Variable *variable)
{
    const char *quote = format == FORMAT_SHELL ? "'" : format == FORMAT_SYSTEMD ? "\"" : "";

    /* A unit or a container does not inherit this environment, so it has nothing to take away. */
    if (!variable->value) {
        if (format == FORMAT_SHELL)
            buffer_printf(out, "unset %s\n", variable->name);
        return;
    }

    buffer_printf(out, "%s%s=%s", format == FORMAT_SHELL ? "export " : "", variable->name, quote);
    for (const char *c = variable->value; *c; c++)
        if (format == FORMAT_SHELL && *c == '\'')
            buffer_append_text(out, "'\\''");
        else
            buffer_printf(out, "%s%c", format == FORMAT_SYSTEMD && strchr("\"\\$`", *c) ? "\\" : "", *c);
    buffer_printf(out, "%s\n", quote);
}

static int print_env(char **arguments)
{
    static const Kind kind_format = {.parse = parse_format};
    _cleanup_(variables_clear) Variables changes = {0};
    _cleanup_(buffer_clear) Buffer text = {0};
    _cleanup_(options_clear) Options options = {0};
    Format format = FORMAT_SHELL;
    int status = parse_options(&command_env, (CommandFlag){"--format", &kind_format, &format}, arguments, &options);

    if (status != PROCEED)
        return status;
    if (options.arguments.words.count > 0) {
        log_error("unexpected argument \"%.200s\"; to start a job, use gcscache run", options.arguments.words.items[0]);
        return EXIT_USAGE;
    }
    status = plan(&options, false, &changes);
    if (status != PROCEED)
        return status;

    for (size_t i = 0; i < changes.count; i++)
        format_variable(&text, format, &changes.items[i]);
    return print_buffer(&text);
}

const Command command_run = {"run", "Run a job whose GCS clients use the daemon", describe_run, run_job};
const Command command_env = {"env", "Print the variables that make clients use the daemon", describe_env, print_env};
