#include "base/log.h"
#include "base/metrics.h"
#include "cli/command.h"
#include "daemon/service/usage/exposition.h"
#include "daemon/settings/settings.h"

static void format_metrics(Buffer *out)
{
    metrics_format_reference(out);
    usage_format_reference(out);
}

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache reference settings|metrics\n\n"
                            "Prints this version's settings or metrics as a Markdown table.\n");
}

static int run(char **arguments)
{
    const char *topic = arguments[0] && !arguments[1] ? arguments[0] : "";
    int status;

    if (command_answer_basics(&command_reference, arguments, &status))
        return status;
    if (streq(topic, "settings"))
        return print_text(settings_format_reference);
    if (streq(topic, "metrics"))
        return print_text(format_metrics);
    log_error("reference takes one word: settings or metrics");
    return EXIT_USAGE;
}

const Command command_reference = {"reference", "Print the table of settings or of metrics", describe, run};
