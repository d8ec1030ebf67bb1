#include "cli/run/launchers.h"

#include "base/log.h"

static const char *const parallel_launchers[] = {"srun", "mpirun", "mpiexec", "mpiexec.hydra", "horovodrun"};

static bool is_program(char *const *command, const char *name)
{
    return streq(basename(command[0]), name);
}

bool launcher_spans_nodes(char *const *command)
{
    for (size_t i = 0; i < ELEMENTSOF(parallel_launchers); i++)
        if (is_program(command, parallel_launchers[i]))
            return true;
    return is_program(command, "sbatch");
}

/* `ray start` is the command that should be wrapped, and RAY_ADDRESS=local makes a driver start a cluster of its own.
 */
static bool joins_ray_cluster(char *const *command)
{
    const char *address = getenv("RAY_ADDRESS");

    if (is_program(command, "ray"))
        return command[1] && command[2] && streq(command[1], "job") && streq(command[2], "submit");
    return !isempty(address) && !streq(address, "local");
}

void launcher_warn(char *const *command, bool serves)
{
    const char *flag = serves ? " --serve" : "", *program = basename(command[0]);

    if (is_program(command, "sbatch"))
        log_warning("sbatch runs the job later, on nodes that cannot reach this daemon. Run sbatch by itself, and "
                    "write in its script: srun gcscache run%s -- COMMAND",
                    flag);
    else if (launcher_spans_nodes(command))
        log_warning("the tasks that %s starts on other nodes cannot reach this daemon. Write instead: "
                    "%s [FLAG...] gcscache run%s -- COMMAND",
                    program, program, flag);
    else if (joins_ray_cluster(command))
        log_warning("the workers of a Ray cluster that is already up do not get this job's variables. Start each of "
                    "its nodes with: gcscache run%s -- ray start --block [FLAG...]",
                    flag);
}
