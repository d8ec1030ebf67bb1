/* The retrier: holds the objects and listings of one warm that GCS has failed, and decides whose fault that was.
 *
 * After a failure it probes GCS with a request of the same kind, for a name that does not exist. While probes fail too,
 * GCS is down or throttling, and the warm waits. When one is answered, what is held is tried again; what keeps failing
 * between answered probes fails alone, and is given up. Runs on one worker. */
#pragma once
#include "daemon/service/service.h"

/* Embedded in its owner, who zeroes it and fills in the first part. One of the callbacks ends each hold. */
typedef struct Retriable {
    const char *key;
    bool is_listing;
    void (*retry)(struct Retriable *retriable);
    void (*give_up)(struct Retriable *retriable);

    bool has_failed;
    unsigned own_failures;
    uint64_t recoveries; /* The retrier's, when it was last retried. */
    TAILQ_ENTRY(Retriable) link;
} Retriable;

typedef struct Retrier Retrier;

/* The callback follows every probe. It must not free the retrier. */
Retrier *retrier_new(Worker *worker, void (*changed)(void *context), void *context);
void retrier_free(Retrier *retrier); /* Must be idle. */

/* Returns false, and holds nothing, once the retrier has stopped. */
bool retrier_hold(Retrier *retrier, Retriable *retriable);
void retrier_note_success(Retrier *retrier, Retriable *retriable);

/* Gives up what is held. It stops by itself when an outage lasts too long. */
void retrier_stop(Retrier *retrier);

bool retrier_is_idle(const Retrier *retrier);
bool retrier_admits_more(const Retrier *retrier); /* Whether to start more objects. */
bool retrier_is_waiting(const Retrier *retrier);  /* The last probe failed. */
bool retrier_has_timed_out(const Retrier *retrier);
