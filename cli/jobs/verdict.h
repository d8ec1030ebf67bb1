/* Whether storage held a job up, and the change that would help most: for `doctor`, and the end of `run --serve`. */
#pragma once
#include "base/clock.h"
#include "cli/jobs/activity.h"

/* Control characters are spelled out. */
typedef struct Verdict {
    bool is_held_up;
    Buffer finding; /* Follows the job's name: "waited ...". */
    Buffer advice;  /* Whole sentences, or empty. */
} Verdict;

Verdict verdict_on(const json_t *status, const json_t *job);
void verdict_clear(Verdict *verdict); /* Fits _cleanup_(). */

/* Logs what the job has read, and the verdict on it, if the daemon answers. */
void verdict_log(const char *url, const char *name, const char *user, nsec_t started_at);
