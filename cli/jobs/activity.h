/* What a job has done and waited for, worked out from the daemon's status. */
#pragma once
#include "base/buffer.h"
#include "cli/totals.h"
#include "daemon/service/usage/waits.h"

/* A job that waits for less of its time than this is not held up by storage. */
#define WAITING_SHARE_MIN 0.1

/* Borrows from the status. */
typedef struct Activity {
    const json_t *job;
    const char *name, *user;
    Totals totals;
    double seconds;
    double waited;          /* Seconds in which at least one request was waiting. */
    double requests_waited; /* Seconds, summed over requests. */

    /* What it waited for most, if it did. */
    WaitCause cause;
    double cause_waited;
    const json_t *longest; /* The item of its waits that has most of that. */
    size_t prefix_length;  /* Of that item's prefix: the part under which nearly all of it was. */
} Activity;

/* Since the job's start; or, given an earlier status, in the seconds since that. */
Activity activity_of(const json_t *job, const json_t *earlier_status, double seconds);

/* NULL if the status has no such job. */
const json_t *status_find_job(const json_t *status, const char *name, const char *user);

/* "gs://bucket/folder/", with control characters spelled out, to be freed; or NULL if it waited in several buckets. */
char *activity_url(const Activity *activity);

/* Such as "for GCS under gs://bucket/folder/". */
void activity_append_cause(const Activity *activity, Buffer *out);
