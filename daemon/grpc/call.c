#include "daemon/grpc/call.h"

#include "base/metrics.h"

void call_begin(RpcCall *call, const char *name)
{
    const Headers *headers = &call->stream->headers;
    Request *request = call->request = request_parse(name, "/", headers->items, headers->count);
    RpcKind kind = call->method ? call->method->kind : RPC_OTHER;

    request->only_reads = !call->method || call->method->only_reads;
    request->kind = kind == RPC_READ || kind == RPC_BIDI_READ ? REQUEST_MEDIA : REQUEST_OTHER;
    metric_count(requests_total);
    metric_count(grpc_requests_total);
    metric_add(requests_active, 1);
    account_begin(&call->account, request);
}

void call_end(RpcCall *call)
{
    call_hand_over(call, NULL, NULL);
    call_set_waiting(call, false);
    /* Clients reset a BidiReadObject that they are done with. */
    bool is_whole = call->is_finished ? call->code == RPC_OK || call->account.entry.status != 200
                                      : call->has_responded && call->method->kind == RPC_BIDI_READ;
    account_end(&call->account, is_whole && stream_pending(call->stream) == 0);
    metric_subtract(requests_active, 1);
    call->request = request_free(call->request);
    free(call->bucket);
    free(call->key);
}

void call_hand_over(RpcCall *call, const RpcHandler *handler, void *state)
{
    if (call->handler)
        call->handler->free(call);
    call->handler = handler;
    call->state = state;
    stream_wake(call->stream);
}

void call_set_subject(RpcCall *call, const char *bucket, const char *key)
{
    Request *request = call->request;

    if (call->bucket)
        return;
    request->bucket = call->bucket = xstrndup(bucket, strcspn(bucket, "/"));
    if (key) {
        request->key = call->key = xstrdup(key);
        request->name = strchr(call->key, '/') + 1;
    }
}

void call_set_waiting(RpcCall *call, bool is_waiting)
{
    if (is_waiting != call->is_waiting)
        (is_waiting ? account_wait : account_resume)(&call->account);
    call->is_waiting = is_waiting;
}

static void account_for_status(RpcCall *call, RpcCode code)
{
    if (call->account.entry.status == 0)
        account_respond(&call->account, rpc_code_to_http(code));
}

static void add_usual_headers(Headers *headers)
{
    headers_add(headers, ":status", "200");
    headers_add(headers, "content-type", "application/grpc");
}

void call_respond(RpcCall *call, const Headers *headers)
{
    _cleanup_(headers_clear) Headers usual = {0};

    if (call->has_responded)
        return;
    if (!headers)
        add_usual_headers(&usual);
    call->has_responded = true;
    stream_respond(call->stream, headers ?: &usual);
}

void call_send(RpcCall *call, Buffer *bytes, size_t lent_at, Slice lent)
{
    call_set_waiting(call, false);
    call_respond(call, NULL);
    account_for_status(call, RPC_OK);
    account_send(&call->account, bytes->size + lent.size);
    stream_send(call->stream, bytes, lent_at, lent);
}

void call_finish_with(RpcCall *call, RpcCode code, const Headers *trailers)
{
    Headers last = {0};

    if (!call->has_responded)
        add_usual_headers(&last);
    for (size_t i = 0; i < trailers->count; i++)
        if (trailers->items[i].name[0] != ':' && !streq(trailers->items[i].name, "content-type"))
            headers_add(&last, trailers->items[i].name, trailers->items[i].value);
    call_set_waiting(call, false);
    account_for_status(call, code);
    call->is_finished = true;
    call->code = code;
    stream_finish(call->stream, &last);
}

void call_finish(RpcCall *call, RpcCode code, const char *message)
{
    _cleanup_(headers_clear) Headers trailers = {0};

    rpc_status_put(&trailers, code, message);
    call_finish_with(call, code, &trailers);
}

void call_refuse(RpcCall *call, RpcCode code, const char *message)
{
    metric_count(requests_refused_total);
    call_finish(call, code, message);
}
