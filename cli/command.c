#include "cli/command.h"

#include <stdio.h>

#include "base/log.h"
#include "version.h" /* Made by the build. It adds the commit to GCSCACHE_VERSION. */

bool is_help_flag(const char *argument)
{
    return streq(argument, "--help") || streq(argument, "-h");
}

bool is_version_flag(const char *argument)
{
    return streq(argument, "--version") || streq(argument, "-V");
}

int print_buffer(const Buffer *text)
{
    if (fputs(text->data ?: "", stdout) != EOF && fflush(stdout) == 0)
        return EXIT_SUCCESS;
    log_error("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}

int print_text(void (*format)(Buffer *out))
{
    _cleanup_(buffer_clear) Buffer text = {0};

    format(&text);
    return print_buffer(&text);
}

static void format_version(Buffer *out)
{
    buffer_append_text(out, "gcscache " GCSCACHE_VERSION "\n");
}

int print_version(void)
{
    return print_text(format_version);
}

bool command_answer_basics(const Command *command, char **arguments, int *ret_status)
{
    for (; *arguments; arguments++)
        if (is_help_flag(*arguments) || is_version_flag(*arguments)) {
            *ret_status = is_help_flag(*arguments) ? print_text(command->describe) : print_version();
            return true;
        }
    return false;
}

static void report_unknown(const Command *command, const CommandFlag *flags, const Arguments *parsed)
{
    _cleanup_free_ char *name = flag_name(parsed->unknown);
    Guess guess = {.typed = name}, setting = setting_guess(name + strspn(name, "-"), "config");

    for (; flags->name; flags++)
        guess_offer(&guess, flags->name);
    if (guess_is_close(&guess))
        log_error("unknown flag %.200s; did you mean %s?", name, guess.best);
    else if (parsed->syntax == SYNTAX_JOB && guess_is_close(&setting))
        log_error("unknown flag %.200s; did you mean --%s?", name, setting_name(setting.best).text);
    else
        log_error("unknown flag %.200s; gcscache %s --help lists the flags", name, command->name);
}

int command_parse(const Command *command, const CommandFlag *flags, char **arguments, Arguments *parsed)
{
    _cleanup_free_ char *error = NULL;
    int status = EXIT_USAGE;

    int r = flags_parse(flags, arguments, parsed, &error);
    if (r == 0)
        return PROCEED;
    if (r != -ENOENT)
        log_error("%s", error);
    else if (!command_answer_basics(command, (char *[]){parsed->unknown, NULL}, &status))
        report_unknown(command, flags, parsed);
    return status;
}
