/* The commands of the program, and what they share. Results go to standard output, and the rest to the log. */
#pragma once
#include "base/buffer.h"
#include "daemon/settings/flags.h"

#define EXIT_USAGE 2

/* From a step after which the command carries on, in place of an exit status. */
#define PROCEED (-1)

#define DAEMON_FLAG_HELP                                                                 \
    "  --daemon URL      Where the daemon is. Default: STORAGE_EMULATOR_HOST, or else\n" \
    "                    http://127.0.0.1:" DEFAULT_PORT "\n"

typedef struct Command {
    const char *name;
    const char *summary;
    void (*describe)(Buffer *out); /* For --help. */
    int (*run)(char **arguments);  /* Takes what follows the name, ending in NULL. Returns the exit status. */
} Command;

extern const Command command_doctor, command_env, command_evict, command_mount, command_reference, command_run,
    command_serve, command_status, command_top, command_warm;

bool is_help_flag(const char *argument);
bool is_version_flag(const char *argument);

/* These return an exit status, which is a failure if the output could not be written. */
int print_buffer(const Buffer *text);
int print_text(void (*format)(Buffer *out));
int print_version(void);

/* Answers --help or --version, if either is among the arguments. */
bool command_answer_basics(const Command *command, char **arguments, int *ret_status);

/* Calls flags_parse(), answers --help and --version, and logs mistakes. Returns PROCEED or an exit status. */
int command_parse(const Command *command, const CommandFlag *flags, char **arguments, Arguments *parsed);
