/* `run --mount`: one job's share in its mounts. The ranks of a job name the same directory, so the first starts a
 * keeper for it, and the others join that. */
#pragma once
#include "daemon/settings/kinds.h"

#define JOB_MOUNT_FLAG_HELP                                                                \
    "  --mount [gs://BUCKET[/PREFIX]=]DIR\n"                                               \
    "                    Show the objects as read-only files in DIR while the job runs.\n" \
    "                    May be repeated\n"

typedef struct JobMounts {
    struct JobMount *items;
    size_t count;
} JobMounts;

extern const Kind kind_job_mount; /* Adds to a JobMounts. */

/* Returns once all can be used, or logs why not. The daemon's URL is NULL if there is none. */
int job_mounts_open(JobMounts *mounts, const char *url);

/* Returns once those that no other job uses are unmounted. */
void job_mounts_clear(JobMounts *mounts);
