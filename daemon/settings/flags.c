#include "daemon/settings/flags.h"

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

char *flag_name(const char *argument)
{
    return xstrndup(argument, strcspn(argument, "="));
}

/* Returns the value of the flag at the cursor, and moves the cursor past both. */
static const char *take_value(char *const **cursor, bool is_boolean, Syntax syntax)
{
    const char *equals = strchr(*(*cursor)++, '='), *next = **cursor;

    if (equals)
        return equals + 1;
    if (next && !startswith(next, "--") && (!is_boolean || syntax == SYNTAX_SETTINGS))
        return *(*cursor)++;
    return is_boolean ? "yes" : "";
}

static int take_setting(const char *name, char *const **cursor, Arguments *parsed)
{
    char *const *start = *cursor;
    const char *bare = name + strspn(name, "-");
    const Setting *setting = setting_find(bare);

    if (parsed->syntax == SYNTAX_WORDS || bare == name || (!setting && !streq(bare, "config"))) {
        parsed->unknown = *start;
        return -ENOENT;
    }

    const char *text = take_value(cursor, setting && setting->kind == &kind_boolean, parsed->syntax);
    ARRAY_APPEND(&parsed->settings, ((SettingFlag){setting, text}));
    while (start < *cursor)
        append(&parsed->for_daemon, *start++);
    return 0;
}

/* A command's flag that is named like a setting, as --warm is, takes only URLs. */
static bool is_for_setting(const char *name, char *const *cursor, Syntax syntax)
{
    return syntax == SYNTAX_JOB && setting_find(name + strspn(name, "-")) &&
           !strstr(take_value(&cursor, false, syntax), "://");
}

static int take_flag(const CommandFlag *flags, char *const **cursor, Arguments *parsed, char **ret_error)
{
    _cleanup_free_ char *name = flag_name(**cursor);
    const CommandFlag *flag = find_flag(flags, name);

    if (!flag || is_for_setting(name, *cursor, parsed->syntax))
        return take_setting(name, cursor, parsed);

    Value value = {.text = take_value(cursor, flag->kind == &kind_boolean, parsed->syntax)};
    _cleanup_free_ char *problem = kind_read(flag->kind, value, flag->target);
    if (!problem)
        return 0;
    *ret_error = xasprintf("%s: %s", flag->name, problem);
    return -EINVAL;
}

int flags_parse(const CommandFlag *flags, char *const *arguments, Arguments *parsed, char **ret_error)
{
    bool has_words = parsed->syntax != SYNTAX_SETTINGS, has_ended = false;
    int r = 0;

    parsed->words.items = xcalloc(1, sizeof(char *));
    parsed->for_daemon.items = xcalloc(1, sizeof(char *));
    while (*arguments && r == 0) {
        if (has_words && (has_ended || **arguments != '-' || streq(*arguments, "-"))) {
            append(&parsed->words, *arguments++);
            has_ended |= parsed->syntax == SYNTAX_JOB;
        } else if (has_words && streq(*arguments, "--")) {
            has_ended = true;
            arguments++;
        } else {
            r = take_flag(flags, &arguments, parsed, ret_error);
        }
    }
    return r;
}

void arguments_clear(Arguments *parsed)
{
    free(parsed->words.items);
    free(parsed->settings.items);
    free(parsed->for_daemon.items);
}
