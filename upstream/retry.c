#include "upstream/retry.h"

#include "base/metrics.h"

/* If one reply in five fails, nine do in a row once in two million times. Their pauses add up to about 4 s. */
#define TRIES_AWAITED 9
#define TRIES_UNAWAITED 4
#define PAUSE_FIRST (25 * MILLISECOND)
#define PAUSE_MAX (2 * SECOND)
#define RETRY_AFTER_SECONDS_MAX 30
/* Stalls are slow failures, and most clients have left after a minute. */
#define FAILING_MAX (45 * SECOND)

nsec_t retry_after_of(const TransferState *reply)
{
    uint64_t seconds = 0;

    parse_u64(headers_get(&reply->headers, "Retry-After"), &seconds);
    return MIN(seconds, RETRY_AFTER_SECONDS_MAX) * SECOND;
}

bool retry_decide(Retry *retry, const TryResult *result, nsec_t now, nsec_t *ret_pause)
{
    const TransferState *state = result->state;

    *ret_pause = 0;
    if (result->error == -ECANCELED || result->repeatable == REPEATABLE_NEVER)
        return false;

    /* GCS does nothing for a token that it rejects, so even a write may be repeated. */
    if (state->token_was_rejected && !retry->has_renewed_token)
        return retry->has_renewed_token = true;

    bool has_failed = result->error < 0 || status_is_transient(state->status);
    if (!has_failed || (result->repeatable == REPEATABLE_IF_UNSEEN && state->was_sent))
        return false;

    if (retry->failures == 0)
        retry->first_failed_at = now;
    if (retry->failures == 0 || !result->is_congested)
        retry->failures++;
    if (retry->failures >= (result->is_awaited ? TRIES_AWAITED : TRIES_UNAWAITED) ||
        now - retry->first_failed_at > FAILING_MAX)
        return false;
    *ret_pause = MIN(PAUSE_FIRST << (retry->failures - 1), PAUSE_MAX);
    return true;
}

bool retry_is_due(Retry *retry, const TryResult *result, nsec_t *ret_pause)
{
    if (!retry_decide(retry, result, clock_now(), ret_pause))
        return false;
    if (*ret_pause > 0)
        *ret_pause = MAX(*ret_pause - random_u64() % (*ret_pause / 2), retry_after_of(result->state));
    metric_count(upstream_retries_total);
    return true;
}
