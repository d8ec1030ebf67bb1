/* The one retry policy, for every request to GCS: whether to try again, and after how long.
 *
 * A request that a client waits for gets 9 tries and any other 4, within 45 s of its first failure, and one more with a
 * new token. Progress starts the count afresh. docs/faults.md says what the layers above add to that. */
#pragma once

#include "upstream/transfer.h"

/* One request's failures in a row. A zeroed Retry has seen none. */
typedef struct Retry {
    unsigned failures;
    nsec_t first_failed_at;
    bool has_renewed_token;
} Retry;

typedef enum Repeatable {
    REPEATABLE_NEVER,     /* Its body is no longer at hand. */
    REPEATABLE_IF_UNSEEN, /* A write that must not take effect twice. */
    REPEATABLE_ALWAYS,
} Repeatable;

/* How one try ended. */
typedef struct TryResult {
    int error; /* The transfer's, or 0 for a reply. */
    const TransferState *state;
    Repeatable repeatable;
    bool is_awaited;
    bool is_congested; /* The bucket throttles some requests and serves others, so only time runs out, and no tries. */
} TryResult;

static inline bool status_is_transient(int status)
{
    return status == 408 || status == 429 || (status >= 500 && status != 501);
}

/* What the reply's Retry-After asks for, within reason; or 0. */
nsec_t retry_after_of(const TransferState *reply);

/* Returns false if the result stands. Otherwise the pause is the longest back-off that suits. Pure. */
bool retry_decide(Retry *retry, const TryResult *result, nsec_t now, nsec_t *ret_pause);

/* The same at the present time. It counts the retry, shortens the pause at random so that nodes fall out of step, and
 * honours Retry-After.
 */
bool retry_is_due(Retry *retry, const TryResult *result, nsec_t *ret_pause);
