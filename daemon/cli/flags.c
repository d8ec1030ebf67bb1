#include "daemon/cli/flags.h"

#include "base/log.h"
#include "daemon/settings/table.h"

static char *parse_text(Value value, void *field)
{
    free(*(char **)field);
    *(char **)field = xstrdup(value.text);
    return NULL;
}

const Kind kind_text = {.placeholder = "TEXT", .parse = parse_text};

static void append(TextList *list, char *word)
{
    list->items = xrealloc(list->items, (list->count + 2) * sizeof(char *));
    list->items[list->count++] = word;
    list->items[list->count] = NULL;
}

static const CommandFlag *find_flag(const CommandFlag *flags, const char *name)
{
    for (; flags->name; flags++)
        if (spelled_alike(name, flags->name))
            return flags;
    return NULL;
}

static void report_unknown(const Command *command, const CommandFlag *flags, const char *name, bool takes_settings)
{
    Guess guess = {.typed = name}, setting = setting_guess(name + strspn(name, "-"), "config");

    for (; flags->name; flags++)
        guess_offer(&guess, flags->name);
    if (guess_is_close(&guess))
        log_error("unknown flag %.200s; did you mean %s?", name, guess.best);
    else if (takes_settings && guess_is_close(&setting))
        log_error("unknown flag %.200s; did you mean --%s?", name, setting_name(setting.best).text);
    else
        log_error("unknown flag %.200s; gcscache %s --help lists the flags", name, command->name);
}

/* Moves the cursor past the flag and its value. */
static bool take_flag(const Command *command, const CommandFlag *flags, char ***cursor, Arguments *parsed)
{
    char *argument = *(*cursor)++;
    _cleanup_free_ char *name = xstrndup(argument, strcspn(argument, "="));
    char *text = argument[strlen(name)] ? argument + strlen(name) + 1 : NULL, *next = NULL;
    const CommandFlag *flag = find_flag(flags, name);
    const Setting *setting = setting_find(name + strspn(name, "-"));

    if (!flag && !(parsed->has_job && (setting || streq(name, "--config")))) {
        report_unknown(command, flags, name, parsed->has_job);
        return false;
    }

    bool is_boolean = (flag ? flag->kind : setting ? setting->kind : NULL) == &kind_boolean;
    if (!text && !is_boolean && **cursor && !startswith(**cursor, "--"))
        text = next = *(*cursor)++;
    if (!flag) {
        append(&parsed->for_daemon, argument);
        if (next)
            append(&parsed->for_daemon, next);
        return true;
    }

    _cleanup_free_ char *problem = kind_read(flag->kind,
                                             (Value){.text = text
                                                                 ?: is_boolean ? "yes"
                                                                               : ""},
                                             flag->target);
    if (problem)
        log_error("%s: %s", flag->name, problem);
    return !problem;
}

int flags_parse(const Command *command, const CommandFlag *flags, char **arguments, Arguments *parsed)
{
    bool has_ended = false;
    int status;

    parsed->words.items = xcalloc(1, sizeof(char *));
    parsed->for_daemon.items = xcalloc(1, sizeof(char *));
    while (*arguments) {
        if (has_ended || **arguments != '-' || streq(*arguments, "-")) {
            append(&parsed->words, *arguments++);
            has_ended |= parsed->has_job;
        } else if (streq(*arguments, "--")) {
            has_ended = true;
            arguments++;
        } else if (command_answer_basics(command, (char *[]){*arguments, NULL}, &status)) {
            return status;
        } else if (!take_flag(command, flags, &arguments, parsed)) {
            return EXIT_USAGE;
        }
    }
    return PROCEED;
}

void arguments_clear(Arguments *parsed)
{
    free(parsed->words.items);
    free(parsed->for_daemon.items);
}
