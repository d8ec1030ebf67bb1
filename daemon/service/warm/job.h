/* One warm: its sources, the objects that wait their turn, and how far it has got. Runs on one worker.
 *
 * Only a few pages of names are held. When there are more, a second walk runs on ahead just to count them. In a group,
 * a job counts the bytes of this node's share and the objects whose names it owns, so that the members' counts add up.
 * One that follows its readers takes everything. */
#pragma once
#include <jansson.h>

#include "cache/prefetch/preload.h"
#include "daemon/service/service.h"
#include "daemon/service/warm/source_list.h"

/* A list can have millions of lines, and the worker has clients too. */
#define SOURCES_PER_TURN 2000

#define JOB_ID_MAX 1000000000
#define JOB_FAILURES_NAMED 100

typedef struct Job Job;

typedef enum JobKind {
    JOB_ASKED,
    JOB_FOLLOWING,
    JOB_PINNING,
    JOB_PINS,  /* Started by the daemon, to refill what is pinned. */
    JOB_RULES, /* The same for the rules with `warm`. */
} JobKind;

typedef struct JobOptions {
    Worker *worker;
    Preloader *preloader;
    JobKind kind;
    void (*changed)(void *context); /* It may have more to start, or have ended. Must not free the job. */
    void *context;
    uint64_t shared_id; /* That all members of the group know it by, or 0 for a job of this node alone. */
} JobOptions;

/* Takes the list over, which must not be empty. */
Job *job_new(const JobOptions *options, SourceList *list);
void job_free(Job *job); /* Must have ended. */

/* Keeps its listings going, and starts one object if the preloader has room. Returns whether it did. */
bool job_advance(Job *job);

/* Returns whether there is more that it could count at once. */
bool job_count_some(Job *job);

/* Tells a job that follows its readers of a read. Others ignore it. */
void job_note_read(Job *job, uint64_t hash);

/* Starts nothing more, and ends once what is under way has. */
void job_cancel(Job *job);

/* The same, only for the names that begin so. Returns whether any of them is still under way. */
bool job_leave_out(Job *job, const char *prefix);

bool job_has_ended(const Job *job);

/* Once it has ended: frees all but what job_describe() shows, and logs the outcome. */
void job_retire(Job *job);

uint64_t job_id(const Job *job);
bool job_can_be_joined(const Job *job); /* It will still warm all that it was ordered to. */
bool job_is_refill(const Job *job);
bool job_is_worth_repeating(const Job *job); /* Something failed that may work later. */
json_t *job_describe(const Job *job);
