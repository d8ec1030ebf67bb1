#include "cli/run/launchers.h"

#include <glob.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/installed.h"

typedef enum RayNode {
    RAY_NODE_NONE,
    RAY_NODE_ON_GCS,
    RAY_NODE_REDIRECTED,
} RayNode;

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

static bool process_file_holds(const char *process, const char *name, const char *text, size_t size)
{
    _cleanup_free_ char *path = xasprintf("%s/%s", process, name);
    _cleanup_(buffer_clear) Buffer contents = {0};

    return file_read(path, &contents) == 0 && contents.size > 0 && memmem(contents.data, contents.size, text, size);
}

/* The raylet is the process that starts a node's workers, which inherit its variables. */
static RayNode find_ray_node(const char *directory)
{
    _cleanup_free_ char *flag = xasprintf("--temp_dir=%s", directory);
    _cleanup_(globfree) glob_t processes = {0};

    glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        const char *process = processes.gl_pathv[i];

        if (process_file_holds(process, "comm", "raylet\n", strlen("raylet\n")) &&
            process_file_holds(process, "cmdline", flag, strlen(flag) + 1))
            return process_file_holds(process, "environ", "STORAGE_EMULATOR_", strlen("STORAGE_EMULATOR_"))
                       ? RAY_NODE_REDIRECTED
                       : RAY_NODE_ON_GCS;
    }
    return RAY_NODE_NONE;
}

/* A driver joins the cluster in RAY_ADDRESS, or else the one that `ray start` has noted on this node. With
 * RAY_ADDRESS=local, it starts one of its own. */
static bool joins_ray_cluster_on_gcs(char *const *command)
{
    const char *address = getenv("RAY_ADDRESS") ?: "";
    _cleanup_free_ char *directory = xasprintf("%s/ray", getenv("RAY_TMPDIR") ?: getenv("TMPDIR") ?: "/tmp");
    _cleanup_free_ char *note = xasprintf("%s/ray_current_cluster", directory);
    bool submits = command[1] && command[2] && streq(command[1], "job") && streq(command[2], "submit");

    if (is_program(command, "ray") ? !submits : streq(address, "local"))
        return false;
    if (is_program(command, "ray") || *address)
        return find_ray_node(directory) != RAY_NODE_REDIRECTED;
    return access(note, F_OK) == 0 && python_package_is_beside("ray", command[0]) &&
           find_ray_node(directory) == RAY_NODE_ON_GCS;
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
    else if (joins_ray_cluster_on_gcs(command))
        log_warning("the workers of a Ray cluster that is already up do not get this job's variables. Start each of "
                    "its nodes with: gcscache run%s -- ray start --block [FLAG...]",
                    flag);
}
