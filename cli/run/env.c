/* `env`: prints the variables that `run` would set. */
#include "base/log.h"
#include "cli/run/options.h"
#include "daemon/settings/spelling.h"

typedef enum Format {
    FORMAT_SHELL,
    FORMAT_SYSTEMD,
    FORMAT_DOCKER,
} Format;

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

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: eval \"$(gcscache env [FLAG...])\"\n\n"
                            "Prints the variables that send GCS clients to the daemon.\n\n"
                            "  --format FORMAT   shell (the default), systemd for EnvironmentFile=, or docker\n"
                            "                    for --env-file\n" JOB_FLAGS_HELP);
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
    _cleanup_(job_options_clear) JobOptions options = {0};
    _cleanup_(variables_clear) Variables changes = {0};
    _cleanup_(buffer_clear) Buffer text = {0};
    _cleanup_free_ char *url = NULL;
    Format format = FORMAT_SHELL;
    const CommandFlag flags[] = {JOB_FLAGS(&options), {"--format", &kind_format, &format}, {0}};
    int status = command_parse(&command_env, flags, arguments, &options.arguments);

    if (status != PROCEED)
        return status;
    if (options.arguments.words.count > 0) {
        log_error("unexpected argument \"%.200s\"; to start a job, use gcscache run", options.arguments.words.items[0]);
        return EXIT_USAGE;
    }
    status = job_find_daemon(&options, false, &url, &changes);
    if (status != PROCEED)
        return status;

    /* A unit or a container may not see this user's files, and would then trust nothing at all. */
    if (url)
        job_plan_variables(&options, url, format == FORMAT_SHELL, &changes);
    for (size_t i = 0; i < changes.count; i++)
        format_variable(&text, format, &changes.items[i]);
    return print_buffer(&text);
}

const Command command_env = {"env", "Print the variables that make clients use the daemon", describe, print_env};
