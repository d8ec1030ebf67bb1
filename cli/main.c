#include "base/log.h"
#include "cli/command.h"
#include "daemon/settings/spelling.h"

static const Command *const commands[] = {&command_serve,  &command_run,      &command_env,    &command_mount,
                                          &command_warm,   &command_evict,    &command_status, &command_top,
                                          &command_doctor, &command_reference};

static void describe_program(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache COMMAND [ARGUMENT...]\n\n"
                            "A caching proxy for Google Cloud Storage.\n\n"
                            "Commands:\n");
    for (size_t i = 0; i < ELEMENTSOF(commands); i++)
        buffer_printf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    buffer_append_text(out, "\nEach command takes --help and --version.\n"
                            "Exit status: 0 for success, 1 for failure, 2 for wrong usage.\n");
}

static const Command *find_command(const char *name)
{
    Guess guess = {.typed = name};

    for (size_t i = 0; i < ELEMENTSOF(commands); i++) {
        if (streq(name, commands[i]->name))
            return commands[i];
        guess_offer(&guess, commands[i]->name);
    }
    if (guess_is_close(&guess))
        log_error("unknown command \"%.200s\"; did you mean %s?", name, guess.best);
    else
        log_error("unknown command \"%.200s\"; gcscache --help lists the commands", name);
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        log_error("a command is missing: try gcscache serve, or gcscache --help");
        return EXIT_USAGE;
    }

    bool wants_help = streq(argv[1], "help");
    if (is_help_flag(argv[1]) || (wants_help && argc == 2))
        return print_text(describe_program);
    if (is_version_flag(argv[1]))
        return print_version();

    const Command *command = find_command(argv[wants_help ? 2 : 1]);
    if (!command)
        return EXIT_USAGE;
    return wants_help ? print_text(command->describe) : command->run(argv + 2);
}
