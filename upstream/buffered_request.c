#include "upstream/buffered_request.h"

#include "base/log.h"
#include "protocol/text.h"
#include "upstream/internal.h"

#define REPLY_MAX (256 * KIB)
/* After this many, the silence may be that of a slow link emptying its buffers. */
#define SHORT_TIMEOUT_TRIES 3

static const TransferHandler handler;

static void start_try(Timer *timer)
{
    BufferedRequest *call = CONTAINER_OF(timer, BufferedRequest, backoff);
    _cleanup_(headers_clear) Headers headers = {0};
    uint64_t size = 0;

    for (size_t i = 0; i < call->body_pieces; i++)
        size += call->body[i].size;
    for (size_t i = 0; i < call->headers.count; i++)
        headers_add(&headers, call->headers.items[i].name, call->headers.items[i].value);
    if (call->own_authorization)
        headers_add(&headers, "Authorization", call->own_authorization);

    TransferRequest request = {
        .method = call->method,
        .target = call->target.data,
        .headers = &headers,
        .as_daemon = !call->own_authorization,
        .names_payer = headers_get(&headers, "x-goog-user-project"),
        .has_body = is_one_of(call->method, "POST PUT"),
        .body_size = size,
        .expected_bytes = size,
        .has_long_timeout = call->is_slow || !call->is_repeatable || call->retry.failures >= SHORT_TIMEOUT_TRIES,
        .on_new_connection = call->retry.failures > 0,
    };
    call->piece = call->offset = 0;
    buffer_clear(&call->reply);
    call->transfer = transfer_start(call->upstream, &request, &handler, call);
}

static ssize_t on_send(void *owner, char *buffer, size_t size)
{
    BufferedRequest *call = owner;

    for (; call->piece < call->body_pieces; call->piece++, call->offset = 0) {
        const Slice *piece = &call->body[call->piece];
        size_t count = MIN(size, piece->size - call->offset);

        if (count > 0) {
            memcpy(buffer, (const char *)piece->data + call->offset, count);
            call->offset += count;
            return (ssize_t)count;
        }
    }
    return SEND_END;
}

static bool on_received(void *owner, const char *data, size_t size)
{
    BufferedRequest *call = owner;

    buffer_append(&call->reply, data, MIN(size, REPLY_MAX - call->reply.size));
    return true;
}

static bool deserves_another_try(BufferedRequest *call, int error, nsec_t *ret_pause)
{
    const TransferState *state = transfer_state(call->transfer);
    TryResult result = {error, state, call->is_repeatable ? REPEATABLE_ALWAYS : REPEATABLE_IF_UNSEEN,
                        .is_awaited = true};

    if (state->status == 401 && call->own_authorization && call->may_become_daemon) {
        free(TAKE_PTR(call->own_authorization));
        *ret_pause = 0;
        return true;
    }
    if (error < 0 && error != -ECANCELED)
        log_warning_limited("a %s to GCS failed: %s", call->method, state->failure);
    return retry_is_due(&call->retry, &result, ret_pause);
}

static void on_done(void *owner, int error)
{
    BufferedRequest *call = owner;
    const TransferState *state = transfer_state(call->transfer);
    nsec_t pause;

    if (deserves_another_try(call, error, &pause)) {
        call->transfer = transfer_release(call->transfer);
        timer_start(call->upstream->loop, &call->backoff, pause, start_try);
        return;
    }

    call->status = error < 0 ? 0 : state->status;
    for (size_t i = 0; i < state->headers.count; i++)
        headers_add(&call->reply_headers, state->headers.items[i].name, state->headers.items[i].value);
    call->transfer = transfer_release(call->transfer);
    call->upstream = NULL;
    call->done(call);
}

static const TransferHandler handler = {.send = on_send, .received = on_received, .done = on_done};

void buffered_request_start(BufferedRequest *call, Upstream *upstream)
{
    call->upstream = upstream;
    call->own_authorization = call->authorization ? xstrdup(call->authorization) : NULL;
    start_try(&call->backoff);
}

void buffered_request_clear(BufferedRequest *call)
{
    if (call->upstream)
        timer_stop(call->upstream->loop, &call->backoff);
    transfer_release(call->transfer);
    buffer_clear(&call->target);
    buffer_clear(&call->reply);
    headers_clear(&call->headers);
    headers_clear(&call->reply_headers);
    free(call->own_authorization);
    *call = (BufferedRequest){0};
}
