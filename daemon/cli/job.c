/* `run` and `env`: set a job up to use the daemon, or leave it on GCS if there is none. */
#include <unistd.h>

#include "base/log.h"
#include "daemon/cli/command.h"
#include "daemon/cli/remote.h"
#include "daemon/cli/variables.h"
#include "daemon/settings/kinds.h"
#include "daemon/settings/spelling.h"

/* As a shell has them. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* From a step after which the command carries on, in place of an exit status. */
#define PROCEED (-1)

typedef enum Format {
    FORMAT_SHELL,
    FORMAT_SYSTEMD,
    FORMAT_DOCKER,
} Format;

typedef struct Options {
    const char *daemon;
    nsec_t wait;
    bool require;
    Libraries except;
    Format format;
    char **job; /* What follows the flags. */
} Options;

static const char common_help[] = "  --daemon URL      Where the daemon is. Default: STORAGE_EMULATOR_HOST, or else\n"
                                  "                    http://127.0.0.1:" DEFAULT_PORT "\n"
                                  "  --wait DURATION   Wait this long for the daemon to come up, such as 60s\n"
                                  "  --require         Fail if the daemon is down, instead of leaving the job on GCS\n"
                                  "  --except LIBRARY  Leave one library on GCS: google-cloud-storage (Python, Go\n"
                                  "                    and Node), gcsfs, pyarrow, tensorstore, object_store, gcloud\n"
                                  "                    or rclone. May be repeated\n";

static bool parse_format(const char *text, Format *ret)
{
    static const char *const names[] = {
        [FORMAT_SHELL] = "shell", [FORMAT_SYSTEMD] = "systemd", [FORMAT_DOCKER] = "docker"};

    for (Format format = 0; format < ELEMENTSOF(names); format++)
        if (spelled_alike(text, names[format])) {
            *ret = format;
            return true;
        }
    log_error("--format: \"%.200s\" is not a format; write shell, systemd or docker", text);
    return false;
}

static bool set_option(Options *options, const char *flag, const char *text)
{
    _cleanup_free_ char *problem = NULL;

    if (isempty(text) || startswith(text, "--"))
        problem = xstrdup("the value is missing");
    else if (streq(flag, "--except"))
        return libraries_parse(text, &options->except);
    else if (streq(flag, "--format"))
        return parse_format(text, &options->format);
    else if (streq(flag, "--wait"))
        problem = kind_read(&kind_wait, (Value){.text = text}, &options->wait);
    else if (streq(flag, "--require"))
        problem = kind_read(&kind_boolean, (Value){.text = text}, &options->require);
    else
        options->daemon = text;

    if (problem)
        log_error("%s: %s", flag, problem);
    return !problem;
}

/* Stops at the first word that is not a flag, since the job's own flags follow it. */
static int parse_options(const Command *command, char **arguments, Options *options)
{
    static const char *const flags[] = {"--daemon", "--wait", "--require", "--except", "--format"};

    while (*arguments && **arguments == '-') {
        char *argument = *arguments++;
        _cleanup_free_ char *name = xstrndup(argument, strcspn(argument, "="));
        const char *text = argument[strlen(name)] ? argument + strlen(name) + 1 : NULL;
        Guess guess = {.typed = name};
        int status;

        if (streq(argument, "--"))
            break;
        if (command_answer_basics(command, (char *[]){argument, NULL}, &status))
            return status;
        for (size_t i = 0; i < ELEMENTSOF(flags); i++)
            if (command == &command_env || !streq(flags[i], "--format"))
                guess_offer(&guess, flags[i]);
        if (guess.distance > 0) {
            if (guess_is_close(&guess))
                log_error("unknown flag %.200s; did you mean %s?", name, guess.best);
            else
                log_error("unknown flag %.200s; gcscache %s --help lists the flags", name, command->name);
            return EXIT_USAGE;
        }

        if (!text)
            text = streq(guess.best, "--require") ? "yes" : *arguments ? *arguments++ : NULL;
        if (!set_option(options, guess.best, text))
            return EXIT_USAGE;
    }
    options->job = arguments;
    return PROCEED;
}

static int plan(const Options *options, bool expire, Variables *changes)
{
    _cleanup_free_ char *url = remote_find(options->daemon);
    _cleanup_free_ char *reason = NULL;

    if (!url)
        return EXIT_USAGE;

    RemoteState state = remote_wait(url, options->wait, expire, &reason);
    if (state == REMOTE_UP) {
        variables_plan(url, options->except, changes);
    } else if (options->require) {
        log_error("%s; start one with gcscache serve, or name another with --daemon", reason);
        return EXIT_FAILURE;
    } else if (state == REMOTE_DOWN) {
        log_warning("%s; clients will use GCS directly, without the cache", reason);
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
                            "it started, except where metadata-ttl is forever.\n\n");
    buffer_append_text(out, common_help);
}

static int run_job(char **arguments)
{
    _cleanup_(variables_clear) Variables changes = {0};
    Options options = {.job = arguments};
    int status = parse_options(&command_run, arguments, &options);

    if (status != PROCEED)
        return status;
    if (!options.job[0]) {
        log_error("the job is missing: write gcscache run -- COMMAND");
        return EXIT_USAGE;
    }
    status = plan(&options, true, &changes);
    if (status != PROCEED)
        return status;

    for (const Variable *variable = changes.items; variable < changes.items + changes.count; variable++)
        if ((variable->value ? setenv(variable->name, variable->value, true) : unsetenv(variable->name)) < 0) {
            log_error("cannot set %s: %s", variable->name, strerror(errno));
            return EXIT_FAILURE;
        }

    /* The job takes this process over, so its signals, terminal and exit status need no relaying. */
    execvp(options.job[0], options.job);
    status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    log_error("cannot run %s: %s", options.job[0], strerror(errno));
    return status;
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
    _cleanup_(variables_clear) Variables changes = {0};
    _cleanup_(buffer_clear) Buffer text = {0};
    Options options = {.job = arguments};
    int status = parse_options(&command_env, arguments, &options);

    if (status != PROCEED)
        return status;
    if (options.job[0]) {
        log_error("unexpected argument \"%.200s\"; to start a job, use gcscache run", options.job[0]);
        return EXIT_USAGE;
    }
    status = plan(&options, false, &changes);
    if (status != PROCEED)
        return status;

    for (size_t i = 0; i < changes.count; i++)
        format_variable(&text, options.format, &changes.items[i]);
    return print_buffer(&text);
}

const Command command_run = {"run", "Run a job whose GCS clients use the daemon", describe_run, run_job};
const Command command_env = {"env", "Print the variables that make clients use the daemon", describe_env, print_env};
