/* The flags of a command: --name VALUE or --name=VALUE, and a bare --name for yes. */
#pragma once
#include "daemon/cli/command.h"
#include "daemon/settings/kinds.h"

/* From a step after which the command carries on, in place of an exit status. */
#define PROCEED (-1)

#define DAEMON_FLAG_HELP                                                                 \
    "  --daemon URL      Where the daemon is. Default: STORAGE_EMULATOR_HOST, or else\n" \
    "                    http://127.0.0.1:" DEFAULT_PORT "\n"

typedef struct CommandFlag {
    const char *name; /* With its dashes. */
    const Kind *kind; /* Such as kind_boolean, kind_wait or kind_text. */
    void *target;
} CommandFlag;

/* The arrays are owned, and their strings are the program's arguments. Each ends in a NULL that is not counted. */
typedef struct Arguments {
    bool has_job;        /* In: the first word ends the flags, and the flags of `serve` are let through. */
    TextList words;      /* Out: what is not a flag. */
    TextList for_daemon; /* Out: the flags of `serve`, with their values. */
} Arguments;

/* Any text, as a `char *` that the caller frees. */
extern const Kind kind_text;

/* The table ends in a NULL name. Answers --help and --version, and logs mistakes. Returns PROCEED or an exit status. */
int flags_parse(const Command *command, const CommandFlag *flags, char **arguments, Arguments *parsed);
void arguments_clear(Arguments *parsed); /* Fits _cleanup_(). */
