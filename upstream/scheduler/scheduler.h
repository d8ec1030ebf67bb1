/* The scheduler: the one place that decides when a read of GCS starts, retries included. All workers share it.
 *
 * What a client waits for starts at once. The rest waits by Priority, within two limits that are found and never
 * configured: the streams that the link has room for (stream_limit.h), and the pace that a bucket accepts (pace.h).
 *
 *     IDLE --> QUEUED --> RUNNING --> IDLE       a Turn is one try of a request
 *       `-------------------^
 *
 * Thread-safe. Under its lock it only posts tasks. */
#pragma once

#include "base/loop.h"
#include "cache/origin.h"

typedef struct Scheduler Scheduler;

static inline bool status_is_throttling(int status)
{
    return status == 429 || status == 503;
}

/* Embedded in its owner, who zeroes it and fills in the first part while it is idle. */
typedef struct Turn {
    Priority priority;
    const char *key;         /* Begins with the bucket's name. */
    uint64_t expected_bytes; /* 0 for metadata, which does not load the link. */
    uint64_t lead_bytes;     /* PRIORITY_AHEAD: what its reader has to get through first. */
    bool is_clients_own;     /* A client would have sent it too, so it is not paced. */
    Task granted;

    /* The scheduler's own. */
    enum {
        TURN_IDLE,
        TURN_QUEUED,
        TURN_RUNNING,
    } state;
    struct Pace *pace;
    nsec_t due_at, started_at;
    TAILQ_ENTRY(Turn) link;
} Turn;

/* Its timer runs on that loop, which must not run again once the scheduler is freed. */
Scheduler *scheduler_new(Loop *loop);
void scheduler_free(Scheduler *scheduler); /* Once every turn is idle. Accepts NULL. */

/* From now on nothing waits. */
void scheduler_stop(Scheduler *scheduler);

/* Returns true if the try may start now. Otherwise `granted` is posted when it may. */
bool scheduler_request(Scheduler *scheduler, Turn *turn);
/* A client has come to wait for it. Works in any state. */
void scheduler_promote(Scheduler *scheduler, Turn *turn);
/* Makes the turn idle. Returns whether it was still queued, in which case `granted` is never posted. */
bool scheduler_end(Scheduler *scheduler, Turn *turn);

/* What a running turn has met. The pause is that of Retry-After, or 0. */
void scheduler_note_reply(Scheduler *scheduler, Turn *turn, int status, uint64_t size, nsec_t pause);
void scheduler_note_bytes(Scheduler *scheduler, size_t count);

/* Whether the turn's bucket throttles some requests and serves others. */
bool scheduler_is_congested(Scheduler *scheduler, const Turn *turn);

/* When the bucket of that key last throttled more than the odd request, or 0. Takes no lock. */
nsec_t scheduler_throttled_at(const Scheduler *scheduler, const char *key);

/* Bytes a second that a stream has lately had, or 0. Takes no lock, and neither does the advice. */
uint64_t scheduler_stream_rate(const Scheduler *scheduler);
RunAdvice scheduler_advise(const Scheduler *scheduler);
