#include "upstream/fetch.h"

#include <stdio.h>

#include "base/log.h"
#include "base/metrics.h"
#include "upstream/internal.h"

/* A stream crawls if it is this much slower than the others, or below the least rate, at several looks in a row. */
#define CRAWL_DIVISOR 16
#define STREAM_RATE_MIN (32 * KIB)
#define CRAWLING_LOOKS 3U
#define LOOKS_PER_SECOND 2

#define RIVALS_MAX 5 /* In one round of a slow request. */

static const TransferHandler try_handler;

static Scheduler *scheduler_of(const Fetch *fetch)
{
    return fetch->upstream->options.scheduler;
}

static Try *rival_of(Try *try)
{
    Try *tries = try->fetch->tries;

    return try == tries ? tries + 1 : tries;
}

static void start_try(Fetch *fetch, bool on_new_connection)
{
    Try *try = fetch->tries[0].transfer ? &fetch->tries[1] : &fetch->tries[0];
    FetchRequest request = {0};

    fetch->handler->describe(fetch, &request);
    if (fetch->options.project)
        headers_add(&request.headers, "x-goog-user-project", fetch->options.project);

    TransferRequest transfer = {
        .method = request.is_head ? "HEAD" : "GET",
        .target = request.target.data,
        .headers = &request.headers,
        .as_daemon = true,
        .names_payer = fetch->options.project,
        .expected_bytes = request.expected_bytes,
        .has_long_timeout = fetch->options.is_slow,
        .on_new_connection = on_new_connection,
    };
    *try = (Try){.fetch = fetch, .started_at = clock_now()};
    try->transfer = transfer_start(fetch->upstream, &transfer, &try_handler, try);
    buffer_clear(&request.target);
    headers_clear(&request.headers);
}

static void plan_hedge(Fetch *fetch);

static void on_hedge_due(Timer *timer)
{
    Fetch *fetch = CONTAINER_OF(timer, Fetch, timer);

    if (scheduler_advise(scheduler_of(fetch)).requests_are_scarce || !hedging_spend(&fetch->upstream->hedging)) {
        plan_hedge(fetch);
        return;
    }
    metric_count(upstream_hedges_total);
    start_try(fetch, true); /* A new connection is likely to reach another server. */
}

static void plan_hedge(Fetch *fetch)
{
    Upstream *upstream = fetch->upstream;

    if (upstream->options.hedge && upstream->hedging.delay > 0 && priority_is_awaited(fetch->options.priority) &&
        !fetch->options.is_slow && !fetch->tries[0].has_won && !fetch->tries[1].has_won)
        timer_start(upstream->loop, &fetch->timer, upstream->hedging.delay, on_hedge_due);
}

static void plan_rival(Fetch *fetch);

/* A slow request's silence may be GCS at work, or a dead connection. So it keeps its oldest try, and gets a new one
 * beside that after pauses that double. */
static void on_long_silence(Timer *timer)
{
    Fetch *fetch = CONTAINER_OF(timer, Fetch, timer);
    Try *younger = &fetch->tries[fetch->tries[1].started_at >= fetch->tries[0].started_at];

    if (rival_of(younger)->transfer)
        younger->transfer = transfer_release(younger->transfer);
    metric_count(upstream_retries_total);
    start_try(fetch, true);
    fetch->rivals++;
    plan_rival(fetch);
}

static void plan_rival(Fetch *fetch)
{
    Upstream *upstream = fetch->upstream;

    if (!fetch->options.is_slow)
        plan_hedge(fetch);
    else if (fetch->rivals < RIVALS_MAX)
        timer_start(upstream->loop, &fetch->timer, upstream->options.stall_timeout << fetch->rivals, on_long_silence);
}

static void start_round(Fetch *fetch)
{
    fetch->round = ROUND_RUNNING;
    fetch->rivals = 0;
    start_try(fetch, fetch->distrusts_connections);
    plan_rival(fetch);
}

static void release_tries(Fetch *fetch)
{
    for (size_t i = 0; i < ELEMENTSOF(fetch->tries); i++)
        fetch->tries[i].transfer = transfer_release(fetch->tries[i].transfer);
}

static void finish(Fetch *fetch, ReadError error)
{
    timer_stop(fetch->upstream->loop, &fetch->timer);
    release_tries(fetch);
    scheduler_end(scheduler_of(fetch), &fetch->turn);
    fetch->handler->done(fetch, error);
}

static void on_granted(Task *task)
{
    Fetch *fetch = CONTAINER_OF(task, Fetch, turn.granted);

    if (fetch->is_cancelled)
        finish(fetch, ERROR_CANCELLED);
    else
        start_round(fetch);
}

static void request_round(Fetch *fetch, bool is_clients_own)
{
    const FetchOptions *options = &fetch->options;

    fetch->round = ROUND_AWAITED;
    fetch->turn = (Turn){.priority = options->priority,
                         .key = options->subject,
                         .expected_bytes = options->expected_bytes,
                         .lead_bytes = options->lead_bytes,
                         .is_clients_own = is_clients_own,
                         .granted = {.run = on_granted, .loop = fetch->upstream->loop}};
    if (scheduler_request(scheduler_of(fetch), &fetch->turn))
        start_round(fetch);
}

static void on_pause_over(Timer *timer)
{
    request_round(CONTAINER_OF(timer, Fetch, timer), false);
}

static bool is_retry_due(const Try *try, int error, nsec_t *ret_pause)
{
    Fetch *fetch = try->fetch;
    const TransferState *reply = transfer_state(try->transfer);
    TryResult result = {error, reply, REPEATABLE_ALWAYS, priority_is_awaited(fetch->options.priority),
                        status_is_throttling(reply->status) &&
                            scheduler_is_congested(scheduler_of(fetch), &fetch->turn)};

    return retry_is_due(&fetch->retry, &result, ret_pause);
}

/* The cause is NULL if it is the reply's status. */
static void fail_try(Try *try, const char *cause)
{
    Fetch *fetch = try->fetch;
    char status[32];
    nsec_t pause;
    bool has_rival = rival_of(try)->transfer, goes_on = has_rival || is_retry_due(try, cause ? -EIO : 0, &pause);

    snprintf(status, sizeof(status), "status %d", transfer_state(try->transfer)->status);
    fetch->distrusts_connections = cause;
    try->has_won = false;
    try->transfer = transfer_release(try->transfer);

    if (has_rival) {
        plan_hedge(fetch);
    } else if (goes_on) {
        log_warning_limited("reading gs://%s: %s; trying again", fetch->options.subject, cause ?: status);
        fetch->round = ROUND_NONE;
        scheduler_end(scheduler_of(fetch), &fetch->turn);
        timer_start(fetch->upstream->loop, &fetch->timer, pause, on_pause_over);
    } else {
        log_warning_limited("cannot read gs://%s: %s", fetch->options.subject, cause ?: status);
        finish(fetch, ERROR_UNAVAILABLE);
    }
}

/* Returns whether the try goes on. If not, the fetch may be gone. */
static bool obey(Try *try, int verdict)
{
    if (verdict == ERROR_UNAVAILABLE)
        fail_try(try, "the reply was not what was asked for");
    else if (verdict != FETCH_MORE)
        finish(try->fetch, MIN(verdict, 0));
    return verdict == FETCH_MORE;
}

static void drop_rival(Try *try)
{
    Try *rival = rival_of(try);

    rival->transfer = transfer_release(rival->transfer);
    timer_stop(try->fetch->upstream->loop, &try->fetch->timer);
}

/* Replaces a stream that crawls. Silence is left to stall-timeout. Each replacement doubles the patience, in case it is
 * the link that is slow. */
static void look_at_speed(Timer *timer)
{
    Fetch *fetch = CONTAINER_OF(timer, Fetch, timer);
    uint64_t rate = fetch->bytes_since_look * LOOKS_PER_SECOND;

    fetch->bytes_since_look = 0;
    if (rate >= MAX(scheduler_stream_rate(scheduler_of(fetch)) / CRAWL_DIVISOR, STREAM_RATE_MIN))
        fetch->crawling_looks = 0;
    else if (rate > 0)
        fetch->crawling_looks++;

    if (fetch->crawling_looks < CRAWLING_LOOKS << MIN(fetch->replacements, 16)) {
        timer_start(fetch->upstream->loop, timer, SECOND / LOOKS_PER_SECOND, look_at_speed);
        return;
    }
    fetch->crawling_looks = 0;
    fetch->replacements++;
    fail_try(&fetch->tries[!fetch->tries[0].transfer], "its stream is far slower than it should be");
}

/* Returns as obey() does. */
static bool win(Try *try)
{
    Fetch *fetch = try->fetch;

    if (try->has_won)
        return true;
    try->has_won = true;
    drop_rival(try);
    if (fetch->options.expected_bytes > 0)
        timer_start(fetch->upstream->loop, &fetch->timer, SECOND / LOOKS_PER_SECOND, look_at_speed);
    if (!fetch->options.is_slow)
        hedging_record(&fetch->upstream->hedging, clock_now() - try->started_at);
    return obey(try, fetch->handler->replied(fetch, transfer_state(try->transfer)));
}

static void on_replied(void *owner)
{
    Try *try = owner;
    Fetch *fetch = try->fetch;
    const TransferState *reply = transfer_state(try->transfer);

    scheduler_note_reply(scheduler_of(fetch), &fetch->turn, reply->status, reply->reply_size, retry_after_of(reply));
    if (status_is_transient(reply->status)) {
        fail_try(try, NULL);
    } else if (reply->token_was_rejected && is_retry_due(try, 0, &(nsec_t){0})) {
        drop_rival(try);
        try->transfer = transfer_release(try->transfer);
        start_round(fetch);
    }
}

static bool on_received(void *owner, const char *data, size_t size)
{
    Try *try = owner;

    scheduler_note_bytes(scheduler_of(try->fetch), size);
    try->fetch->bytes_since_look += size;
    if (win(try))
        obey(try, try->fetch->handler->received(try->fetch, data, size));
    return true;
}

static void on_done(void *owner, int error)
{
    Try *try = owner;

    if (error == -ECANCELED)
        finish(try->fetch, ERROR_CANCELLED);
    else if (error < 0)
        fail_try(try, transfer_state(try->transfer)->failure);
    else if (win(try))
        obey(try, try->fetch->handler->ended(try->fetch) ?: ERROR_UNAVAILABLE);
}

static const TransferHandler try_handler = {.replied = on_replied, .received = on_received, .done = on_done};

void fetch_start(Fetch *fetch, Upstream *upstream, const FetchOptions *options, const FetchHandler *handler)
{
    fetch->upstream = upstream;
    fetch->handler = handler;
    fetch->options = *options;
    hedging_earn(&upstream->hedging);
    request_round(fetch, options->priority == PRIORITY_DEMAND);
}

void fetch_promote(Fetch *fetch)
{
    if (fetch->options.priority == PRIORITY_DEMAND || fetch->is_cancelled)
        return;
    fetch->options.priority = PRIORITY_DEMAND;
    fetch->retry = (Retry){0};
    scheduler_promote(scheduler_of(fetch), &fetch->turn);

    bool is_alone = !fetch->tries[0].transfer || !fetch->tries[1].transfer;
    if (fetch->round == ROUND_RUNNING && is_alone && !timer_is_running(&fetch->timer))
        plan_hedge(fetch);
}

static void end_cancelled(Timer *timer)
{
    finish(CONTAINER_OF(timer, Fetch, timer), ERROR_CANCELLED);
}

void fetch_cancel(Fetch *fetch)
{
    if (fetch->is_cancelled)
        return;
    fetch->is_cancelled = true;
    release_tries(fetch);

    /* A turn that has been granted cannot be called back, so its task ends the fetch. */
    bool was_queued = scheduler_end(scheduler_of(fetch), &fetch->turn);
    if (was_queued || fetch->round != ROUND_AWAITED)
        timer_start(fetch->upstream->loop, &fetch->timer, 0, end_cancelled);
}

void fetch_note_progress(Fetch *fetch)
{
    fetch->retry = (Retry){0};
}
