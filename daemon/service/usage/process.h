/* What Linux tells anyone about a process, and the name of the job that follows from it. These read files of /proc and
 * /sys, but none that waits for the process, so a file system may ask about its own readers. */
#pragma once
#include <sys/types.h>

#include "base/util.h"

#define JOB_NAME_MAX 64
#define JOB_NAME_RULE "from 1 to 64 bytes of UTF-8, without control characters or a ( at the start"
#define SLURM_JOB_PREFIX "slurm-"
#define USER_UNKNOWN ((uid_t)-1)
#define LINEAGE_MAX 16

typedef struct Process {
    uid_t user;
    pid_t lineage[LINEAGE_MAX]; /* Itself, its parent and so on, and then zeros. */
    char job[JOB_NAME_MAX + 1]; /* By its cgroup, or empty. */
} Process;

/* Finds what it can, and nothing of a process that has ended. */
Process process_find(pid_t pid);
bool process_is_running(pid_t pid); /* False for 0. */

/* The process as the value of READER_HEADER, for the caller to free; and back, unless it says nothing of use. */
char *process_describe(pid_t pid, uid_t user);
bool process_parse(const char *text, Process *ret);

/* Tells this process's PID namespace from others, in which a number means another process. */
uint64_t pid_namespace(void);

/* A Slurm job, a pod, a container or a service, or an empty name for any other cgroup, such as a login session. */
void cgroup_name_job(const char *path, char ret[JOB_NAME_MAX + 1]);

bool job_name_is_valid(const char *name);

/* The login name, or else the number, for the caller to free. Waits briefly for a directory service. */
char *user_name(uid_t user);
