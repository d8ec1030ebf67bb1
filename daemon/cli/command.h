/* The commands of the program, and what they share. Results go to standard output, and the rest to the log. */
#pragma once
#include "base/buffer.h"

#define EXIT_USAGE 2

typedef struct Command {
    const char *name;
    const char *summary;
    void (*describe)(Buffer *out); /* For --help. */
    int (*run)(char **arguments);  /* Takes what follows the name, ending in NULL. Returns the exit status. */
} Command;

extern const Command command_doctor, command_env, command_evict, command_reference, command_run, command_serve,
    command_status, command_top, command_warm;

bool is_help_flag(const char *argument);
bool is_version_flag(const char *argument);

/* These return an exit status, which is a failure if the output could not be written. */
int print_buffer(const Buffer *text);
int print_text(void (*format)(Buffer *out));
int print_version(void);

/* Answers --help or --version, if either is among the arguments. */
bool command_answer_basics(const Command *command, char **arguments, int *ret_status);
