/* The flag parser of all commands: --name VALUE or --name=VALUE, and a bare --name for yes. It prints nothing. */
#pragma once
#include "daemon/settings/table.h"

typedef enum Syntax {
    SYNTAX_WORDS,    /* The command's own flags, among other words. "--" ends the flags. */
    SYNTAX_JOB,      /* Its own flags and the settings. The first word ends the flags too. */
    SYNTAX_SETTINGS, /* Only settings. No word can follow a boolean flag, so one that does is its value. */
} Syntax;

typedef struct CommandFlag {
    const char *name; /* With its dashes. */
    const Kind *kind; /* Such as kind_boolean, kind_wait or kind_text. */
    void *target;
} CommandFlag;

typedef struct SettingFlag {
    const Setting *setting; /* NULL for --config. */
    const char *text;       /* Not checked yet. */
} SettingFlag;

/* The arrays are owned, and their strings are the program's arguments. The TextLists end in an uncounted NULL. */
typedef struct Arguments {
    Syntax syntax; /* Set by the caller, who zeroes the rest. */
    TextList words;
    ARRAY_OF(SettingFlag) settings;
    TextList for_daemon; /* The same settings, as they were typed. */
    char *unknown;       /* The argument that was not understood, if any. */
} Arguments;

/* Any text, as a `char *` that the caller frees. */
extern const Kind kind_text;

/* Reads the command's own flags, whose table ends in a NULL name, into their targets. Stops with -ENOENT at an unknown
 * argument, and with -EINVAL and a message at a bad value. *parsed holds what came before. */
int flags_parse(const CommandFlag *flags, char *const *arguments, Arguments *parsed, char **ret_error);
void arguments_clear(Arguments *parsed); /* Fits _cleanup_(). */

/* A copy of the argument without its "=VALUE". */
char *flag_name(const char *argument);
