/* Whether to try again, and after how long. A zeroed Retry has seen no failure. */
#pragma once
#include "base/clock.h"
#include "base/util.h"

typedef struct Retry {
    unsigned failures; /* In a row. */
    nsec_t first_failed_at;
    bool has_renewed_token;
} Retry;

static inline bool status_is_transient(int status)
{
    return status == 408 || status == 429 || (status >= 500 && status != 501);
}

/* Counts a failure. Returns false if it is time to give up, which comes sooner when nobody waits. */
bool retry_after_failure(Retry *retry, bool is_awaited, nsec_t *ret_pause);

/* After a 401 to the daemon's token: true the first time only. */
bool retry_with_new_token(Retry *retry);
