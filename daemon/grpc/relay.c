/*     INSPECTING --> ASKING --> ANSWERING
 *
 * ASKING sends the request, more than once if that is safe and all of it is still at hand. It never pauses between
 * tries: gRPC's clients back off and repeat by themselves after UNAVAILABLE. */
#include "daemon/grpc/relay.h"

#include "base/metrics.h"
#include "daemon/grpc/channels.h"
#include "daemon/grpc/inspection.h"
#include "daemon/service/policy.h"
#include "protocol/text.h"
#include "upstream/peer/notices.h"

#define REPEATABLE_BYTES_MAX (64 * KIB)
#define BROKEN_TRIES_MAX 3

/* Clients keep streams for reading open when they want nothing, which must not hold up the daemon's stop. */
#define SILENCE_WHILE_DRAINING SECOND

typedef enum Phase {
    PHASE_INSPECTING, /* Holding the request back until the policy has seen it. */
    PHASE_ASKING,
    PHASE_ANSWERING, /* The client has got a part of the response. */
} Phase;

typedef struct Relay {
    RpcCall *call;
    Phase phase;
    Inspection *inspection;
    Buffer request; /* All of it so far, unless its start is lost. */
    bool has_lost_start, has_whole_request;

    Stream *upstream; /* The present try, or NULL. */
    Caller caller;
    char *token; /* The daemon's, if the try has it. */
    TokenWaiter token_waiter;
    bool has_renewed_token;
    unsigned broken_tries;
    Timer silence;

    Buffer response;     /* Inspected, and held back while peers are told of the write. */
    NoticeWait *notices; /* Meanwhile. */
    bool has_told_peers;
} Relay;

static void drop_try(Relay *relay)
{
    relay->upstream = stream_release(relay->upstream);
    free(TAKE_PTR(relay->token));
    token_waiter_withdraw(&relay->token_waiter);
}

/* Only the last try counts, since a write is repeated only if the earlier ones had no effect. */
static void break_off(Relay *relay)
{
    inspection_end(relay->inspection, !relay->upstream || relay->upstream->was_unseen ? WRITE_UNSEEN : WRITE_IN_DOUBT);
    drop_try(relay);
}

static void fail(Relay *relay, RpcCode code, const char *message)
{
    break_off(relay);
    call_finish(relay->call, code, message);
}

static void refuse(Relay *relay, RpcStatus status)
{
    break_off(relay);
    call_refuse(relay->call, status.code, status.message);
}

/* Returns whether the caller should start another try. */
static bool switch_to_client(Relay *relay)
{
    if (relay->caller != CALLER_DAEMON_THEN_CLIENT || relay->has_lost_start)
        return false;
    relay->caller = CALLER_CLIENT;
    return true;
}

/* Without grpc-accept-encoding, GCS compresses nothing, so its messages can be read. */
static void choose_headers(const Relay *relay, Headers *headers)
{
    const Headers *given = &relay->call->stream->headers;
    const char *quota_project = credentials_quota_project(relay->call->worker->service->credentials);

    channels_begin_headers(relay->call->channels, headers_get(given, ":path"), headers);
    headers_add(headers, "content-type", "application/grpc");
    for (const Header *header = given->items; header < given->items + given->count; header++)
        if (header->name[0] != ':' &&
            !is_one_of(header->name, "host content-length content-type grpc-accept-encoding") &&
            (relay->caller == CALLER_CLIENT || !streq(header->name, "authorization")))
            headers_add(headers, header->name, header->value);
    if (relay->token)
        headers_addf(headers, "authorization", "Bearer %s", relay->token);
    if (relay->token && quota_project && !headers_get(given, "x-goog-user-project"))
        headers_add(headers, "x-goog-user-project", quota_project);
}

static void wake_call(void *call)
{
    stream_wake(((RpcCall *)call)->stream);
}

/* Takes over the bytes. */
static void send_request(Relay *relay, Buffer *bytes)
{
    stream_send(relay->upstream, bytes, 0, (Slice){0});
    if (relay->has_whole_request)
        stream_finish(relay->upstream, &(Headers){0});
}

static void limit_what_is_kept(Relay *relay, size_t more)
{
    relay->has_lost_start |= relay->phase == PHASE_ANSWERING || relay->request.size + more > REPEATABLE_BYTES_MAX;
    if (relay->has_lost_start)
        buffer_clear(&relay->request);
}

static void start_try(Relay *relay)
{
    RpcCall *call = relay->call;
    _cleanup_(headers_clear) Headers headers = {0};
    Buffer copy = {0};

    int r = relay->caller == CALLER_CLIENT
                ? 1
                : channels_get_token(call->channels, &relay->token_waiter, call->stream, &relay->token);
    if (r == 0)
        return;
    if (r < 0 && !switch_to_client(relay)) {
        fail(relay, RPC_UNAVAILABLE, "gcscache has no access token. See its log.");
        return;
    }

    metric_count(upstream_requests_total);
    choose_headers(relay, &headers);
    relay->upstream = stream_open(channels_choose(call->channels), &headers, wake_call, call);
    buffer_append(&copy, relay->request.data, relay->request.size);
    send_request(relay, &copy);
    limit_what_is_kept(relay, 0);
}

static void try_again(Relay *relay)
{
    metric_count(upstream_retries_total);
    drop_try(relay);
    start_try(relay);
}

static bool can_take_request(const Relay *relay)
{
    const Stream *client = relay->call->stream;

    if (relay->has_whole_request || (client->input.size == 0 && !client->has_ended))
        return false;
    return relay->phase == PHASE_INSPECTING ||
           (relay->upstream && !relay->upstream->is_closed && stream_pending(relay->upstream) == 0);
}

static void take_request(Relay *relay)
{
    RpcCall *call = relay->call;
    _cleanup_(buffer_clear) Buffer bytes = stream_take_input(call->stream);

    relay->has_whole_request = call->stream->has_ended;
    RpcStatus verdict = inspect_request(relay->inspection, slice_of_buffer(&bytes), relay->has_whole_request);
    if (verdict.code != RPC_OK) {
        refuse(relay, verdict);
        return;
    }

    account_receive(&call->account, bytes.size);
    if (relay->upstream)
        limit_what_is_kept(relay, bytes.size);
    if (!relay->has_lost_start)
        buffer_append(&relay->request, bytes.data, bytes.size);

    if (relay->upstream) {
        send_request(relay, &bytes);
    } else if (inspection_lets_request_leave(relay->inspection)) {
        metric_count(requests_forwarded_total);
        relay->phase = PHASE_ASKING;
    }
}

static void pass_on_headers(Relay *relay)
{
    relay->phase = PHASE_ANSWERING;
    limit_what_is_kept(relay, 0);
    call_respond(relay->call, &relay->upstream->headers);
}

static void on_peers_told(void *context)
{
    Relay *relay = context;

    relay->notices = NULL;
    stream_wake(relay->call->stream);
}

static bool awaits_peers(Relay *relay)
{
    Worker *worker = relay->call->worker;

    if (worker->service->notices && !relay->has_told_peers && inspection_has_ended_write(relay->inspection)) {
        relay->notices = notices_await(worker->service->notices, worker->loop, on_peers_told, relay);
        relay->has_told_peers = true;
    }
    return relay->notices;
}

static void pass_on_response(Relay *relay)
{
    if (relay->response.size == 0) {
        relay->response = stream_take_input(relay->upstream);
        if (!inspect_response(relay->inspection, slice_of_buffer(&relay->response))) {
            fail(relay, RPC_INTERNAL, "gcscache cannot read GCS's response.");
            return;
        }
    }
    if (!awaits_peers(relay)) {
        pass_on_headers(relay);
        call_send(relay->call, &relay->response, 0, (Slice){0});
    }
}

static void on_broken(Relay *relay)
{
    bool may_repeat = relay->upstream->was_unseen || relay->call->method->only_reads;

    if (may_repeat && !relay->has_lost_start && ++relay->broken_tries < BROKEN_TRIES_MAX) {
        try_again(relay);
        return;
    }
    if (relay->phase == PHASE_ANSWERING && relay->call->method->only_reads)
        metric_count(reads_cut_total);
    fail(relay, RPC_UNAVAILABLE, "gcscache got no whole response from GCS.");
}

/* The client cannot mend a refusal of the daemon's token, but it will repeat its call after UNAVAILABLE. */
static bool handle_refused_identity(Relay *relay, RpcCode code)
{
    bool renews_token = code == RPC_UNAUTHENTICATED && relay->token && !relay->has_renewed_token;

    if (renews_token)
        credentials_reject(relay->call->worker->service->credentials, relay->token);
    relay->has_renewed_token |= renews_token;
    if (renews_token && relay->has_lost_start)
        fail(relay, RPC_UNAVAILABLE, "The access token of gcscache had to be renewed. Send the request again.");
    else if (renews_token || switch_to_client(relay))
        try_again(relay);
    else
        return false;
    return true;
}

static void on_ended(Relay *relay)
{
    const Stream *upstream = relay->upstream;
    bool has_trailers = upstream->trailers.count > 0;
    const Headers *last = has_trailers ? &upstream->trailers : &upstream->headers;
    RpcCode code;

    if (!rpc_status_parse(last, &code)) {
        on_broken(relay);
        return;
    }
    if ((code == RPC_UNAUTHENTICATED || code == RPC_PERMISSION_DENIED) && handle_refused_identity(relay, code))
        return;

    inspect_status(relay->inspection, code);
    if (awaits_peers(relay))
        return;
    if (has_trailers)
        pass_on_headers(relay);
    call_finish_with(relay->call, code, last);
    drop_try(relay);
}

/* The headers wait for the first message or the status, so that a refusal which follows them can still be retried. */
static void follow_upstream(Relay *relay)
{
    RpcCall *call = relay->call;
    const Stream *upstream = relay->upstream;
    const char *status = headers_get(&upstream->headers, ":status");

    if (upstream->has_headers && !streq(status ?: "", "200")) {
        _cleanup_free_ char *message = xasprintf("gcscache got HTTP status %s, and no gRPC, from GCS.", status ?: "0");

        fail(relay, RPC_UNAVAILABLE, message);
        return;
    }
    if (upstream->input.size + relay->response.size > 0 && stream_pending(call->stream) == 0)
        pass_on_response(relay);
    if (!call->is_finished && upstream->input.size + relay->response.size == 0 &&
        (upstream->has_ended || upstream->is_closed))
        (upstream->has_ended ? on_ended : on_broken)(relay);
}

static void on_silence(Timer *timer)
{
    Relay *relay = CONTAINER_OF(timer, Relay, silence);

    if (!relay->call->is_finished && stream_pending(relay->call->stream) == 0)
        fail(relay, RPC_UNAVAILABLE, "gcscache is stopping.");
}

/* A stream that stays open may only be idle. */
static bool keeps_client_waiting(const Relay *relay)
{
    const RpcCall *call = relay->call;

    if (relay->phase == PHASE_INSPECTING)
        return false;
    if (call->method->kind == RPC_UPLOAD)
        return relay->has_whole_request || call->stream->input.size > 0 ||
               inspection_upload_awaits_answer(relay->inspection);
    return relay->phase == PHASE_ASKING || (call->method->kind == RPC_READ && stream_pending(call->stream) == 0);
}

static void advance(RpcCall *call)
{
    Relay *relay = call->state;

    if (can_take_request(relay))
        take_request(relay);
    if (!call->is_finished && relay->phase == PHASE_ASKING && !relay->upstream)
        start_try(relay);
    if (relay->upstream)
        follow_upstream(relay);

    stream_hold(call->stream, relay->request.size + relay->response.size + inspection_size(relay->inspection));
    call_set_waiting(call, !call->is_finished && keeps_client_waiting(relay));
    if (call->is_draining && call->method->kind == RPC_BIDI_READ)
        timer_start(call->worker->loop, &relay->silence, SILENCE_WHILE_DRAINING, on_silence);
}

static void relay_free(RpcCall *call)
{
    Relay *relay = call->state;

    break_off(relay);
    timer_stop(call->worker->loop, &relay->silence);
    inspection_free(relay->inspection);
    notices_withdraw(relay->notices);
    buffer_clear(&relay->request);
    buffer_clear(&relay->response);
    free(relay);
}

void relay_start(RpcCall *call)
{
    static const RpcHandler handler = {advance, relay_free};
    Intent intent = call->method->only_reads ? INTENT_READ : INTENT_WRITE;
    Relay *relay = xnew(Relay);

    relay->call = call;
    relay->inspection = inspection_new(call);
    relay->caller = policy_choose_caller(proof_of_request(call->request), intent);
    call_hand_over(call, &handler, relay);
}
