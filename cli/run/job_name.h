/* The name under which the daemon counts a job, and the address by which it tells the job from others. */
#pragma once
#include "daemon/settings/kinds.h"

#define JOB_NAME_FLAG_HELP                                                                 \
    "  --name NAME       The job's name in status, top, the metrics and the access log.\n" \
    "                    Default: Slurm's job, the pod, or the command\n"

typedef struct NamedJob {
    char *name, *user; /* As the daemon has them; NULL if it is too old to know jobs. */
    char *url;         /* For the job's clients. */
    nsec_t started_at;
} NamedJob;

extern const Kind kind_job_name;

/* Whether the job may hand its variables to tasks on other nodes. The daemons there have this one's own port, but not
 * the job's port, nor the same certificate. */
bool job_may_span_nodes(char *const *command);

/* Tells the daemon that this process is the job, or its parent. The name may be NULL. If the daemon cannot give the job
 * a port, or the job spans nodes, the job gets the daemon's own URL. */
NamedJob job_name_register(const char *url, const char *name, char *const *command, bool spans_nodes);
void named_job_clear(NamedJob *job);
