/*     INSPECTING --> ASKING --> ANSWERED --> RELAYING
 *          `-----------`------> FAILED
 *
 * Only ASKING sends the request, more than once if that is safe. From then on the rest of its body is discarded. */
#include "daemon/http/handlers/forward.h"

#include "base/log.h"
#include "base/metrics.h"
#include "daemon/http/handlers/forward_body.h"
#include "daemon/http/handlers/forward_reply.h"
#include "daemon/service/policy.h"
#include "daemon/service/service.h"
#include "daemon/service/upload/tap.h"
#include "daemon/service/write_bracket.h"
#include "protocol/links.h"
#include "protocol/object.h"
#include "protocol/text.h"
#include "upstream/peer/notices.h"
#include "upstream/retry.h"

/* What libcurl holds for a fast transfer: its buffer, and a copy while paused. */
#define LARGE_TRANSFER_BYTES (2 * TRANSFER_BUFFER_MAX)
typedef enum Phase {
    PHASE_INSPECTING, /* Holding the body back until it is known what the request changes. */
    PHASE_ASKING,
    PHASE_ANSWERED,
    PHASE_RELAYING,
    PHASE_FAILED,
} Phase;

typedef struct Forward {
    Exchange *exchange;
    Service *service;
    Phase phase;
    Refusal failure;
    Changes changes;
    WriteBracket bracket;
    NoticeWait *notices; /* The reply is held back while peers are told of the write. */

    ForwardBody body;
    Tap *tap;

    Transfer *transfer;
    Caller caller;
    bool has_large_buffers; /* LARGE_TRANSFER_BYTES are charged. */
    bool distrusts_connections;
    Retry retry;
    Timer backoff;

    ForwardReply reply;
} Forward;

static const TransferHandler transfer_handler;

/* Only the last try counts, since a write is repeated only if the earlier ones had no effect. */
static WriteResult judge_write(const Forward *forward)
{
    const TransferState *state = forward->transfer ? transfer_state(forward->transfer) : NULL;

    if (!state || !state->was_sent || state->status == 401)
        return WRITE_UNSEEN;
    if (forward_reply_leaves_doubt(&forward->reply))
        return WRITE_IN_DOUBT;
    return forward->reply.status < 300 ? WRITE_DONE : WRITE_REFUSED;
}

static void end_writes(Forward *forward)
{
    if (write_bracket_is_open(&forward->bracket))
        write_bracket_close(&forward->bracket, judge_write(forward));
}

static void drop_try(Forward *forward)
{
    timer_stop(forward->exchange->worker->loop, &forward->backoff);
    forward_body_attach(&forward->body, NULL);
    forward->transfer = transfer_release(forward->transfer);
    forward_reply_clear(&forward->reply);
}

static void fail(Forward *forward, int status, const char *message)
{
    end_writes(forward);
    drop_try(forward);
    charged_buffer_clear(&forward->body.window);
    forward->phase = PHASE_FAILED;
    forward->failure = (Refusal){status, message};
    exchange_wake(forward->exchange);
}

static void refuse(Forward *forward, int status, const char *message)
{
    metric_count(requests_refused_total);
    fail(forward, status, message);
}

static void choose_headers(const Forward *forward, Headers *headers)
{
    const Request *request = forward->exchange->request;
    bool needs_plain_reply = links_may_be_in_reply(request) || mentions_may_be_in_body(request);

    for (size_t i = 0; i < request->headers.count; i++) {
        const Header *header = &request->headers.items[i];

        if (header_is_passed_on(&request->headers, header->name) &&
            !(forward->caller != CALLER_CLIENT && strcaseeq(header->name, "Authorization")) &&
            !(needs_plain_reply && strcaseeq(header->name, "Accept-Encoding")))
            headers_add(headers, header->name, header->value);
    }
}

/* GCS may be silent for minutes before a listing of a deep tree. */
static bool may_be_listing(const Request *request)
{
    bool is_about_bucket = request->api == API_JSON && request->segment_count == 0;

    return request->route == ROUTE_BATCH || (request->bucket && !request->key && !is_about_bucket);
}

static void start_try(Timer *timer)
{
    Forward *forward = CONTAINER_OF(timer, Forward, backoff);
    const Request *request = forward->exchange->request;
    _cleanup_(headers_clear) Headers headers = {0};

    choose_headers(forward, &headers);
    TransferRequest transfer = {
        .method = request->method,
        .target = request->upstream_target,
        .headers = &headers,
        .as_daemon = forward->caller != CALLER_CLIENT,
        .names_payer = request->billing_project || request_header(request, "x-goog-user-project"),
        .has_body = forward->body.size > 0 || is_one_of(request->method, "POST PUT PATCH"),
        .body_size = forward->body.size,
        .expected_bytes = forward->has_large_buffers ? TRANSFER_BUFFER_MAX : 0,
        .has_long_timeout = !forward->changes.only_reads || may_be_listing(request),
        .on_new_connection = forward->distrusts_connections,
    };
    forward->transfer = transfer_start(forward->exchange->worker->upstream, &transfer, &transfer_handler, forward);
    forward_body_attach(&forward->body, forward->transfer);
}

static void try_again(Forward *forward, nsec_t pause)
{
    drop_try(forward);
    forward->phase = PHASE_ASKING;
    timer_start(forward->exchange->worker->loop, &forward->backoff, pause, start_try);
}

/* The error is 0 for a reply. */
static bool try_again_if_due(Forward *forward, int error)
{
    Repeatable repeatable = forward->changes.only_reads ? REPEATABLE_ALWAYS : REPEATABLE_IF_UNSEEN;
    TryResult result = {error, transfer_state(forward->transfer),
                        forward->body.has_lost_start ? REPEATABLE_NEVER : repeatable, .is_awaited = true};
    nsec_t pause;

    if (!retry_is_due(&forward->retry, &result, &pause))
        return false;
    try_again(forward, pause);
    return true;
}

static bool try_again_as_client(Forward *forward)
{
    if (forward->caller != CALLER_DAEMON_THEN_CLIENT || forward->body.has_lost_start)
        return false;
    forward->caller = CALLER_CLIENT;
    try_again(forward, 0);
    return true;
}

static void on_broken(Forward *forward, int error, const char *cause)
{
    const Request *request = forward->exchange->request;

    /* The target stays out of the log, since it may hold a signature or an upload id. */
    if (error != -ECANCELED)
        log_warning_limited("forwarding %s gs://%s: %s", request->method, request->key ?: request->bucket ?: "", cause);
    forward->distrusts_connections = true;

    if (forward->phase == PHASE_RELAYING) {
        metric_count(reads_cut_total);
        forward->reply.is_broken = true;
        exchange_wake(forward->exchange);
    } else if (error == -ECANCELED) {
        fail(forward, 503, "gcscache is stopping.");
    } else if (!(error == -ENOKEY && try_again_as_client(forward)) && !try_again_if_due(forward, error)) {
        fail(forward, 503,
             error == -ENOKEY ? "gcscache has no access token. See its log." : "gcscache got no whole reply from GCS.");
    }
}

static ssize_t on_send(void *owner, char *buffer, size_t size)
{
    Forward *forward = owner;
    ssize_t count = forward_body_send(&forward->body, buffer, size);

    if (count > 0 && forward_body_awaits_client(&forward->body))
        exchange_wake(forward->exchange);
    return count;
}

/* Clients take whatever comes for the range that they asked for. */
static bool holds_wrong_range(const Request *request, const TransferState *reply)
{
    ObjectReply object;
    uint64_t offset, length;

    if (request->kind != REQUEST_MEDIA || reply->status >= 300 ||
        object_reply_parse(reply->status, &reply->headers, &object) < 0 || !object.is_stored_bytes ||
        object.facts.is_rapid)
        return false;
    range_resolve(&request->range, request->api, object.facts.size, &offset, &length);
    return object.offset != offset || object.length != length;
}

static void on_replied(void *owner)
{
    Forward *forward = owner;
    const TransferState *state = transfer_state(forward->transfer);

    forward->distrusts_connections = false;
    if ((state->status == 401 || state->status == 403) && try_again_as_client(forward))
        return;
    if (try_again_if_due(forward, 0))
        return;
    if (holds_wrong_range(forward->exchange->request, state)) {
        on_broken(forward, -EIO, "the reply was not what was asked for");
        return;
    }

    /* The client cannot mend a 401 that was meant for us, but it will repeat its request after a 503. */
    if (state->token_was_rejected && forward->body.has_lost_start)
        fail(forward, 503, "The access token of gcscache had to be renewed. Send the request again.");
    else
        forward_reply_open(&forward->reply, forward->exchange, state, &forward->changes, forward->has_large_buffers);
}

static void on_peers_told(void *context)
{
    Forward *forward = context;

    forward->notices = NULL;
    exchange_wake(forward->exchange);
}

static void notice_reply(Forward *forward)
{
    if (forward->phase == PHASE_ASKING && forward_reply_is_ready(&forward->reply)) {
        const ForwardReply *reply = &forward->reply;

        if (reply->is_whole)
            tap_settle(forward->tap, reply->status, &reply->headers, reply->body.data, reply->body.size);
        end_writes(forward);
        forward->phase = PHASE_ANSWERED;
        if (forward->service->notices && forward->changes.count > 0)
            forward->notices =
                notices_await(forward->service->notices, forward->exchange->worker->loop, on_peers_told, forward);
    }
    if (forward->phase != PHASE_ASKING)
        exchange_wake(forward->exchange);
}

static bool on_received(void *owner, const char *data, size_t size)
{
    Forward *forward = owner;
    bool is_taken = forward_reply_add(&forward->reply, data, size);

    notice_reply(forward);
    return is_taken;
}

/* Without the daemon, gcsfs would have made this write by gRPC. */
static bool is_gcsfs_refused_by_rapid_bucket(const Forward *forward)
{
    static const char refusal[] = "appendable objects";
    const ChargedBuffer *body = &forward->reply.body;

    return forward->phase == PHASE_ASKING && forward->reply.status == 400 && body->size > 0 &&
           strstr(request_header(forward->exchange->request, "User-Agent") ?: "", "gcsfs") &&
           memmem(body->data, body->size, refusal, strlen(refusal));
}

static void on_done(void *owner, int error)
{
    Forward *forward = owner;
    ForwardReply *reply = &forward->reply;

    if (error < 0) {
        on_broken(forward, error, transfer_state(forward->transfer)->failure);
    } else if (reply->size != BODY_SIZE_UNKNOWN && reply->received != reply->size && reply->status != 304 &&
               !forward->exchange->request->is_head) {
        on_broken(forward, -EIO, "the reply was not of the announced length");
    } else if (is_gcsfs_refused_by_rapid_bucket(forward)) {
        fail(forward, 400,
             "This bucket requires appendable objects, which gcsfs writes only over TLS. Set 'tls = yes' for gcscache, "
             "and start the job with 'gcscache run'. Or leave gcsfs on GCS, with 'gcscache run --except gcsfs'.");
    } else {
        reply->is_whole = true;
        notice_reply(forward);
    }
}

static const TransferHandler transfer_handler = {on_send, on_replied, on_received, on_done};

/* Speed may use half of the budget. The rest is for what cannot do without. */
static void take_buffers(Forward *forward)
{
    const Request *request = forward->exchange->request;
    Budget *buffers = &forward->service->buffers;
    bool is_download = request->only_reads && !request->is_head && !links_may_be_in_reply(request);

    forward->has_large_buffers = (is_download || forward->body.size > UNCHARGED_BYTES) &&
                                 budget_left(buffers) > buffers->limit / 2 &&
                                 budget_take(buffers, LARGE_TRANSFER_BYTES);
    forward_body_open_window(&forward->body, forward->has_large_buffers);
}

static void ask(Forward *forward)
{
    const Request *request = forward->exchange->request;

    metric_count(requests_forwarded_total);
    forward->phase = PHASE_ASKING;
    forward->caller = policy_choose_caller(proof_of_request(request), request->only_reads ? INTENT_READ : INTENT_WRITE);
    if (forward->body.is_complete)
        forward->body.size = forward->body.window.size;
    take_buffers(forward);
    write_bracket_open(&forward->bracket, forward->service->cache, forward->changes.items, forward->changes.count);
    forward->tap = tap_new(forward->exchange->worker, request, &forward->changes);
    tap_add(forward->tap, forward->body.window.data, forward->body.window.size);
    start_try(&forward->backoff);
}

static void refuse_for_want_of_memory(Forward *forward)
{
    log_warning_limited("no memory is free for a request's body; raise the memory setting");
    refuse(forward, 503, "gcscache has no memory free for the body of this request.");
}

/* The calls in a batch may name the daemon as their host. */
static bool rewrite_batch(Forward *forward)
{
    _cleanup_(buffer_clear) Buffer batch = {0};

    links_rewrite_batch_request(request_header(forward->exchange->request, "Content-Type"), forward->body.window.data,
                                forward->body.window.size, &batch);
    forward->body.window.size = 0;
    return charged_buffer_append(&forward->body.window, batch.data, batch.size);
}

static void inspect(Forward *forward)
{
    const Request *request = forward->exchange->request;
    const Settings *settings = forward->service->settings;
    Changes *changes = &forward->changes;

    ChangesResult result =
        changes_find(request, forward->body.window.data, forward->body.window.size, forward->body.is_complete, changes);
    if (result == CHANGES_NEED_BODY)
        return;

    const Refusal *refusal = result == CHANGES_REFUSED ? &changes->refusal : policy_check_changes(settings, changes);
    if (refusal)
        refuse(forward, refusal->status, refusal->message);
    else if (request->route == ROUTE_BATCH && forward->body.is_complete && !rewrite_batch(forward))
        refuse_for_want_of_memory(forward);
    else
        ask(forward);
}

static size_t pass_on(Forward *forward, const char *data, size_t size)
{
    size_t count = forward_body_add(&forward->body, data, size);

    tap_add(forward->tap, data, count);
    return count;
}

static size_t take(Exchange *exchange, const char *data, size_t size)
{
    Forward *forward = exchange->state;

    if (forward->phase == PHASE_ASKING)
        return pass_on(forward, data, size);

    if (forward->phase != PHASE_INSPECTING)
        forward->body.has_lost_start = true;
    else if (charged_buffer_append(&forward->body.window, data, size))
        inspect(forward);
    else
        refuse_for_want_of_memory(forward);
    return size;
}

static void respond(Exchange *exchange)
{
    Forward *forward = exchange->state;

    if (exchange->request->only_reads)
        exchange_set_outcome(exchange, OUTCOME_FORWARDED);
    forward->body.is_complete = true;
    if (forward->phase == PHASE_INSPECTING)
        inspect(forward);
    if (forward->phase == PHASE_ASKING)
        forward_body_flush(&forward->body);
    if (forward->notices)
        return;
    if (forward->phase == PHASE_ANSWERED && !forward_reply_begin(&forward->reply))
        fail(forward, 503, "gcscache has no memory free for the reply to this batch.");

    if (forward->phase == PHASE_ANSWERED) {
        forward->phase = PHASE_RELAYING;
        exchange_send(exchange, forward->reply.status);
    } else if (forward->phase == PHASE_FAILED) {
        Reply reply = {0};

        reply_error(exchange->request, forward->failure.status, forward->failure.message, &reply);
        exchange_send_reply(exchange, &reply);
    }
}

static ssize_t read_reply(Exchange *exchange, char *buffer, size_t size)
{
    Forward *forward = exchange->state;
    ssize_t result = forward_reply_read(&forward->reply, buffer, size);

    if (!forward->reply.is_full)
        transfer_resume(forward->transfer);
    return result;
}

static void finish(Exchange *exchange)
{
    Forward *forward = exchange->state;

    notices_withdraw(forward->notices);
    end_writes(forward);
    drop_try(forward);
    charged_buffer_clear(&forward->body.window);
    tap_free(forward->tap);
    changes_clear(&forward->changes);
    if (forward->has_large_buffers)
        budget_give(&forward->service->buffers, LARGE_TRANSFER_BYTES);
    free(forward);
}

static Forward *take_over(Exchange *exchange, ChargedBuffer *held, bool is_complete)
{
    static const Handler handler = {.take = take, .respond = respond, .read = read_reply, .finish = finish};
    Forward *forward = xnew(Forward);

    forward->exchange = exchange;
    forward->service = exchange->worker->service;
    forward->body = (ForwardBody){.loop = exchange->worker->loop, .window = *held};
    *held = (ChargedBuffer){.budget = held->budget};
    if (request_header(exchange->request, "Transfer-Encoding"))
        forward->body.size = TRANSFER_SIZE_UNKNOWN;
    else
        parse_u64(request_header(exchange->request, "Content-Length"), &forward->body.size);
    forward->body.is_complete = is_complete || forward->body.size == 0;

    exchange_hand_over(exchange, &handler, forward);
    inspect(forward);
    return forward;
}

void forward_start_with_body(Exchange *exchange, ChargedBuffer *held, bool is_complete)
{
    take_over(exchange, held, is_complete);
}

void forward_start(Exchange *exchange)
{
    const Forward *forward =
        take_over(exchange, &(ChargedBuffer){.budget = &exchange->worker->service->buffers}, false);

    /* A client that is already sending would take an early answer for a broken connection, and try again. */
    if (forward->phase == PHASE_FAILED && request_header(exchange->request, "Expect"))
        respond(exchange);
}
