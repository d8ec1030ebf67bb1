#include "upstream/errand.h"

#include "base/log.h"
#include "protocol/text.h"
#include "upstream/internal.h"

#define REPLY_LIMIT (256 * KIB)
/* After this many, the silence may be that of a slow link emptying its buffers. */
#define IMPATIENT_TRIES 3

static const TransferHandler handler;

static void start_try(Timer *timer)
{
    Errand *errand = CONTAINER_OF(timer, Errand, backoff);
    _cleanup_(headers_clear) Headers headers = {0};
    uint64_t size = 0;

    for (size_t i = 0; i < errand->body_pieces; i++)
        size += errand->body[i].size;
    for (size_t i = 0; i < errand->headers.count; i++)
        headers_add(&headers, errand->headers.items[i].name, errand->headers.items[i].value);
    if (errand->own_authorization)
        headers_add(&headers, "Authorization", errand->own_authorization);

    TransferRequest request = {
        .method = errand->method,
        .target = errand->target.data,
        .headers = &headers,
        .as_daemon = !errand->own_authorization,
        .names_payer = headers_get(&headers, "x-goog-user-project"),
        .has_body = is_one_of(errand->method, "POST PUT"),
        .body_size = size,
        .expected_bytes = size,
        .is_patient = errand->is_slow || !errand->is_repeatable || errand->retry.failures >= IMPATIENT_TRIES,
        .on_new_connection = errand->retry.failures > 0,
    };
    errand->piece = errand->offset = 0;
    buffer_clear(&errand->reply);
    errand->transfer = transfer_start(errand->upstream, &request, &handler, errand);
}

static ssize_t on_send(void *owner, char *buffer, size_t size)
{
    Errand *errand = owner;

    for (; errand->piece < errand->body_pieces; errand->piece++, errand->offset = 0) {
        const Slice *piece = &errand->body[errand->piece];
        size_t count = MIN(size, piece->size - errand->offset);

        if (count > 0) {
            memcpy(buffer, (const char *)piece->data + errand->offset, count);
            errand->offset += count;
            return (ssize_t)count;
        }
    }
    return SEND_END;
}

static bool on_received(void *owner, const char *data, size_t size)
{
    Errand *errand = owner;

    buffer_append(&errand->reply, data, MIN(size, REPLY_LIMIT - errand->reply.size));
    return true;
}

static bool deserves_another_try(Errand *errand, int error, nsec_t *ret_pause)
{
    const TransferState *state = transfer_state(errand->transfer);

    *ret_pause = 0;
    if (error == -ECANCELED)
        return false;
    if (state->token_was_rejected)
        return retry_with_new_token(&errand->retry);
    if (state->status == 401 && errand->own_authorization && errand->may_become_daemon) {
        free(TAKE_PTR(errand->own_authorization));
        return true;
    }
    if (error < 0)
        log_warning_limited("a %s to GCS failed: %s", errand->method, state->failure);
    return (error < 0 || status_is_transient(state->status)) && (errand->is_repeatable || !state->was_sent) &&
           retry_after_failure(&errand->retry, true, ret_pause);
}

static void on_done(void *owner, int error)
{
    Errand *errand = owner;
    const TransferState *state = transfer_state(errand->transfer);
    nsec_t pause;

    if (deserves_another_try(errand, error, &pause)) {
        errand->transfer = transfer_release(errand->transfer);
        timer_start(errand->upstream->loop, &errand->backoff, pause, start_try);
        return;
    }

    errand->status = error < 0 ? 0 : state->status;
    for (size_t i = 0; i < state->headers.count; i++)
        headers_add(&errand->reply_headers, state->headers.items[i].name, state->headers.items[i].value);
    errand->transfer = transfer_release(errand->transfer);
    errand->upstream = NULL;
    errand->done(errand);
}

static const TransferHandler handler = {.send = on_send, .received = on_received, .done = on_done};

void errand_start(Errand *errand, Upstream *upstream)
{
    errand->upstream = upstream;
    errand->own_authorization = errand->authorization ? xstrdup(errand->authorization) : NULL;
    start_try(&errand->backoff);
}

void errand_clear(Errand *errand)
{
    if (errand->upstream)
        timer_stop(errand->upstream->loop, &errand->backoff);
    transfer_release(errand->transfer);
    buffer_clear(&errand->target);
    buffer_clear(&errand->reply);
    headers_clear(&errand->headers);
    headers_clear(&errand->reply_headers);
    free(errand->own_authorization);
    *errand = (Errand){0};
}
