#include "daemon/http/handlers/forward_reply.h"

#include "daemon/service/mentions.h"
#include "daemon/service/service.h"
#include "protocol/links.h"
#include "protocol/object.h"
#include "protocol/text.h"

#define JSON_GATHERED_MAX (2 * MIB)
#define REWRITTEN_AT_ONCE (8 * KIB)

static LinkPlace find_link_place(const Request *request, const Headers *headers)
{
    if (request->is_head || !links_may_be_in_reply(request) ||
        !strcaseeq(headers_get(headers, "Content-Encoding") ?: "identity", "identity"))
        return LINKS_NOWHERE;
    return request->route == ROUTE_BATCH ? LINKS_IN_BATCH : LINKS_IN_JSON;
}

/* GCS sends some downloads without a length, and most clients cannot tell that such a one was cut. */
static uint64_t find_size(const Request *request, const TransferState *from)
{
    ObjectReply object;

    if (from->reply_size != TRANSFER_SIZE_UNKNOWN)
        return from->reply_size;
    if (request->kind == REQUEST_MEDIA && from->status < 300 &&
        object_reply_parse(from->status, &from->headers, &object) >= 0 && object.is_stored_bytes &&
        !object.facts.is_rapid)
        return object.length;
    return BODY_SIZE_UNKNOWN;
}

static void copy_headers(ForwardReply *reply, const Headers *headers, const Changes *changes)
{
    const char *upstream_url = reply->exchange->worker->service->settings->upstream;

    for (size_t i = 0; i < headers->count; i++) {
        const Header *header = &headers->items[i];
        _cleanup_free_ char *location = NULL;

        if (!header_is_passed_on(headers, header->name) || strcaseeq(header->name, "Date"))
            continue;
        if (changes->opens_session && strcaseeq(header->name, "Location"))
            location = links_rewrite_location(header->value, upstream_url, reply->base_url, changes->session_name);
        headers_add(&reply->headers, header->name, location ?: header->value);
    }
}

void forward_reply_open(ForwardReply *reply, Exchange *exchange, const TransferState *from, const Changes *changes,
                        bool has_large_buffers)
{
    Budget *buffers = &exchange->worker->service->buffers;

    *reply = (ForwardReply){
        .exchange = exchange,
        .status = from->status,
        .base_url = exchange_base_url(exchange),
        .links = find_link_place(exchange->request, &from->headers),
        .size = find_size(exchange->request, from),
        .body.budget = buffers,
    };
    reply->rewriter = link_rewriter(reply->base_url);
    copy_headers(reply, &from->headers, changes);
    reply->mentions = mention_scanner_new(exchange->request, changes, from->status, &from->headers, note_mention,
                                          exchange->worker->service);

    if (reply->links == LINKS_IN_BATCH)
        reply->window = LIMIT_BATCH_BYTES;
    else if (reply->links == LINKS_IN_JSON)
        reply->window = JSON_GATHERED_MAX;
    else if (has_large_buffers && charged_buffer_reserve(&reply->body, MIN(reply->size, 2 * TRANSFER_BUFFER_MAX)))
        reply->window = 2 * TRANSFER_BUFFER_MAX;
    else
        reply->window = TRANSFER_BUFFER_MIN;
}

bool forward_reply_add(ForwardReply *reply, const char *data, size_t size)
{
    reply->is_full = reply->body.size + size > reply->window || !charged_buffer_append(&reply->body, data, size);
    if (reply->is_full)
        return false;
    reply->received += size;
    mention_scan(reply->mentions, data, size);
    return true;
}

bool forward_reply_is_ready(const ForwardReply *reply)
{
    bool flows = reply->links == LINKS_NOWHERE && reply->exchange->request->only_reads && reply->status < 300;

    return reply->is_whole || reply->is_full || (flows && reply->received > 0);
}

bool forward_reply_leaves_doubt(const ForwardReply *reply)
{
    static const char server_error[] = "\nHTTP/1.1 5";

    if (reply->status == 0 || reply->status == 408 || reply->status >= 500)
        return true;
    if (reply->exchange->request->route != ROUTE_BATCH)
        return false;
    return !reply->is_whole ||
           (reply->body.size > 0 && memmem(reply->body.data, reply->body.size, server_error, strlen(server_error)));
}

static bool rewrite_whole(ForwardReply *reply)
{
    _cleanup_(buffer_clear) Buffer out = {0};
    ChargedBuffer *body = &reply->body;

    if (reply->links == LINKS_IN_BATCH)
        links_rewrite_batch_reply(headers_get(&reply->headers, "Content-Type"), body->data, body->size, reply->base_url,
                                  &out);
    else
        links_rewrite_json(body->data, body->size, reply->base_url, &out);
    if (!charged_buffer_reserve(body, out.size))
        return false;
    body->size = 0;
    reply->links = LINKS_NOWHERE;
    return charged_buffer_append(body, out.data, out.size);
}

bool forward_reply_begin(ForwardReply *reply)
{
    Exchange *exchange = reply->exchange;

    if (reply->is_whole && reply->links != LINKS_NOWHERE)
        rewrite_whole(reply);
    if (reply->links == LINKS_IN_BATCH)
        return false;

    if (reply->links == LINKS_IN_JSON)
        exchange_body_stream(exchange, BODY_SIZE_UNKNOWN);
    else if (!reply->is_whole || exchange->request->is_head)
        exchange_body_stream(exchange, reply->size);
    else if (reply->body.size > UNCHARGED_BYTES)
        exchange_body_stream(exchange, reply->body.size);
    else
        exchange_body_copy(exchange, reply->body.data ?: "", reply->body.size);

    for (size_t i = 0; i < reply->headers.count; i++)
        exchange_add_header(exchange, reply->headers.items[i].name, reply->headers.items[i].value);
    headers_clear(&reply->headers);
    return true;
}

static size_t take_rewritten(ForwardReply *reply, char *buffer, size_t size)
{
    ChargedBuffer *body = &reply->body;
    Buffer *out = &reply->rewritten;

    while (out->size == 0 && charged_buffer_pending(body) > 0) {
        size_t length = MIN(charged_buffer_pending(body), REWRITTEN_AT_ONCE);

        json_scan(&reply->rewriter.scanner, body->data + body->taken, length, out);
        body->taken += length;
    }
    if (reply->is_whole && charged_buffer_pending(body) == 0)
        json_scan_end(&reply->rewriter.scanner, out);

    size_t count = MIN(size, out->size);
    memcpy(buffer, out->data ?: "", count);
    buffer_consume(out, count);
    return count;
}

ssize_t forward_reply_read(ForwardReply *reply, char *buffer, size_t size)
{
    size_t count = reply->links == LINKS_NOWHERE ? charged_buffer_take(&reply->body, buffer, size)
                                                 : take_rewritten(reply, buffer, size);

    if (count == 0 || charged_buffer_pending(&reply->body) == 0) {
        charged_buffer_forget_taken(&reply->body);
        reply->is_full = false;
    }
    if (count > 0)
        return (ssize_t)count;
    if (reply->is_broken)
        return BODY_CUT;
    return reply->is_whole ? BODY_END : BODY_WAIT;
}

void forward_reply_clear(ForwardReply *reply)
{
    if (reply->status == 0)
        return;
    headers_clear(&reply->headers);
    charged_buffer_clear(&reply->body);
    json_scan_end(&reply->rewriter.scanner, NULL);
    buffer_clear(&reply->rewritten);
    mention_scanner_free(reply->mentions);
    free(reply->base_url);
    *reply = (ForwardReply){0};
}
