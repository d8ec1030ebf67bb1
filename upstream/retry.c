#include "upstream/retry.h"

#include "base/metrics.h"

/* If one reply in five fails, nine do in a row once in two million times. Their pauses add up to about 4 s. */
#define TRIES_AWAITED 9
#define TRIES_UNAWAITED 4
#define PAUSE_FIRST (25 * MILLISECOND)
#define PAUSE_LONGEST (2 * SECOND)
/* Stalls are slow failures, and most clients have left after a minute. */
#define FAILING_LONGEST (45 * SECOND)

bool retry_after_failure(Retry *retry, bool is_awaited, nsec_t *ret_pause)
{
    nsec_t now = clock_now();

    if (retry->failures++ == 0)
        retry->first_failed_at = now;
    if (retry->failures >= (is_awaited ? TRIES_AWAITED : TRIES_UNAWAITED) ||
        now - retry->first_failed_at > FAILING_LONGEST)
        return false;

    nsec_t pause = MIN(PAUSE_FIRST << (retry->failures - 1), PAUSE_LONGEST);
    *ret_pause = pause - random_u64() % (pause / 2);
    metric_count(upstream_retries_total);
    return true;
}

bool retry_with_new_token(Retry *retry)
{
    if (retry->has_renewed_token)
        return false;
    retry->has_renewed_token = true;
    metric_count(upstream_retries_total);
    return true;
}
