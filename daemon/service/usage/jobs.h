/* What each job has done, and how long it has waited. A job is a name and a Unix user.
 *
 * The table is bounded. A new job takes the place of the one that has been gone longest, and counts under LABEL_OTHER
 * if all are in use. Thread-safe. A request takes no lock here: it counts in its worker's own JobLedger. */
#pragma once
#include "base/loop.h"
#include "daemon/service/usage/footprint.h"
#include "daemon/service/usage/process.h"
#include "daemon/service/usage/usage.h"
#include "daemon/service/usage/waits.h"

#define JOBS_MAX 64

typedef struct Jobs Jobs;

typedef struct JobLedger {
    _Alignas(64) Counter columns[COLUMN_COUNT];
    _Atomic nsec_t active_at;
} JobLedger;

/* What `gcscache run` says of the job that it starts. */
typedef struct JobRun {
    char name[JOB_NAME_MAX + 1];
    uid_t user;
    pid_t pid;      /* 0 if it is in another PID namespace. */
    unsigned nodes; /* That it runs on, or 0 if that is unknown. */
} JobRun;

typedef struct JobUsage {
    /* These never change. */
    Jobs *jobs;
    size_t number; /* Below JOBS_MAX, and its own for as long as it has a reference. */
    char name[JOB_NAME_MAX + 1];
    uid_t user;
    char *user_name;

    _Atomic unsigned references;
    const char *_Atomic client;
    _Atomic nsec_t started_at, seen_at, pauses;

    /* Under the table's lock. */
    pid_t pid; /* Of `gcscache run`, until that has ended. */
    unsigned nodes;
    bool was_run;     /* By `gcscache run`. */
    bool is_replaced; /* By a later run of the same name. */
    nsec_t request_wait_time;
    Waits waits;

    Footprint footprint;
    JobLedger ledgers[]; /* One for each worker. */
} JobUsage;

/* The loop watches for the ends of jobs, and must not run again once they are freed. */
Jobs *jobs_new(Loop *loop, size_t worker_count);
void jobs_free(Jobs *jobs); /* Accepts NULL. */

/* These return a reference. A user's first job waits for user_name(). */
JobUsage *jobs_get(Jobs *jobs, const char *name, uid_t user);
/* The job of the process's nearest ancestor that `gcscache run` started, or else that of its cgroup. */
JobUsage *jobs_get_of_process(Jobs *jobs, const Process *process);
JobUsage *job_ref(JobUsage *job);
JobUsage *job_unref(JobUsage *job); /* Accepts NULL; returns NULL. */

/* If an earlier run of the job has ended, this one counts from zero. */
void jobs_start(Jobs *jobs, const JobRun *run);

/* The library's name must be a constant. */
void job_note_request(JobUsage *job, size_t worker_number, const char *client, nsec_t now);

/* For that long, so many requests of the job were waiting, of which this is one. */
void job_add_wait(JobUsage *job, WaitCause cause, const char *key, nsec_t time, size_t requests);

/* A job as it was at one moment. */
typedef struct JobReport {
    JobRun run;
    char user_name[JOB_NAME_MAX + 1];
    const char *client;
    bool is_running;
    nsec_t started_at;        /* Tells it from an earlier run. */
    nsec_t duration;          /* Until its process has ended, or else until its last request. */
    nsec_t request_wait_time; /* Summed over requests, whereas `waits` counts each moment once. */
    uint64_t distinct_bytes;
    uint64_t values[COLUMN_COUNT];
    Waits waits;
} JobReport;

typedef struct JobReports {
    JobReport *items;
    size_t count;
} JobReports;

/* Of LABEL_OTHER, and the jobs that have been started by `gcscache run`, or have made a request. */
JobReports jobs_report(Jobs *jobs);
void job_reports_clear(JobReports *reports); /* Fits _cleanup_(). */
