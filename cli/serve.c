#include "base/log.h"
#include "cli/command.h"
#include "daemon/daemon.h"
#include "daemon/settings/state_dir.h"

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache serve [--check] [--config FILE] [SETTING...]\n\n"
                            "Runs the daemon in the foreground. SIGTERM lets requests finish and saves the\n"
                            "cache.\n\n"
                            "Each setting is a flag (--cache-size 1T), a variable (GCSCACHE_CACHE_SIZE=1T)\n"
                            "and a line in the file (cache-size = 1T); the first of those wins. Sizes are\n"
                            "binary, and durations have a unit. A list may also be given by repeating it.\n\n"
                            "  --check\n"
                            "      Only read the settings: exit with 0, or name the mistake and exit with 2.\n"
                            "  --config FILE\n"
                            "      An INI file of settings, and of rules that change them by prefix.\n");
    settings_format_help(out);
}

/* Removes it from the arguments. */
static bool take_check_flag(char **arguments)
{
    while (*arguments && !streq(*arguments, "--check"))
        arguments++;

    bool is_given = *arguments;
    for (; *arguments; arguments++)
        arguments[0] = arguments[1];
    return is_given;
}

static int run(char **arguments)
{
    _cleanup_(settings_freep) Settings *settings = NULL;
    _cleanup_free_ char *error = NULL;
    int status;

    if (command_answer_basics(&command_serve, arguments, &status))
        return status;

    bool only_checks = take_check_flag(arguments);
    if (settings_load(arguments, &settings, &error) < 0) {
        log_error("%s", error);
        return EXIT_USAGE;
    }
    if (only_checks)
        return EXIT_SUCCESS;

    StateClaim claim = settings_claim_state_dir(settings);
    if (claim == STATE_SHARED)
        log_info("another host or cache uses the same state-dir; this daemon keeps its pins and uploads in %s",
                 settings->state_dir);
    status = daemon_serve(settings);
    if (status != EXIT_SUCCESS && claim == STATE_NEWLY_OWN)
        settings_disclaim_state_dir(settings);
    return status;
}

const Command command_serve = {"serve", "Run the daemon", describe, run};
