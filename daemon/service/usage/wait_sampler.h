/* Measures how long jobs wait, by looking at the requests that are waiting many times a second.
 *
 * So a wait shows while it lasts, and a moment counts once however many of a job's requests wait in it. A wait costs
 * its worker a lock that no other worker takes. The sampler runs on the main loop, and rests while nothing waits. */
#pragma once
#include "base/loop.h"
#include "daemon/service/usage/jobs.h"

typedef struct WaitSampler WaitSampler;
struct Scheduler;

/* Embedded in its owner. Nothing that it has or points to may change between wait_begin() and wait_end(). */
typedef struct Wait {
    JobUsage *job;
    WaitCause cause;
    const char *bucket; /* Or NULL. */
    const char *name;   /* An object's, or a prefix. */
    uint64_t offset;    /* In the object. */
    nsec_t since;
    LIST_ENTRY(Wait) link;
} Wait;

/* The loop must not run again once the sampler is freed. */
WaitSampler *wait_sampler_new(Loop *loop, const struct Scheduler *scheduler, size_t worker_count);
void wait_sampler_free(WaitSampler *sampler); /* Accepts NULL. */

void wait_begin(WaitSampler *sampler, size_t worker_number, Wait *wait);
void wait_end(WaitSampler *sampler, size_t worker_number, Wait *wait);

/* The wait's own cause, unless GCS has throttled its bucket meanwhile. */
WaitCause wait_cause(const WaitSampler *sampler, const Wait *wait);
