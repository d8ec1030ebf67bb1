#include "daemon/handlers/forward_reply.h"

#include "daemon/worker.h"
#include "protocol/links.h"
#include "protocol/object.h"
#include "protocol/text.h"

#define JSON_GATHERED_MOST (2 * MIB)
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
                        bool is_roomy)
{
    Budget *buffers = &exchange->worker->service->buffers;

    *reply = (ForwardReply){
        .exchange = exchange,
        .status = from->status,
        .base_url = xasprintf("http://%s", exchange->host),
        .links = find_link_place(exchange->request, &from->headers),
        .size = find_size(exchange->request, from),
        .body.budget = buffers,
        .rewritten.budget = buffers,
    };
    copy_headers(reply, &from->headers, changes);

    if (reply->links == LINKS_IN_BATCH)
        reply->window = LIMIT_BATCH_BYTES;
    else if (reply->links == LINKS_IN_JSON)
        reply->window = JSON_GATHERED_MOST;
    else if (is_roomy && spool_reserve(&reply->body, MIN(reply->size, 2 * TRANSFER_BUFFER_MOST)))
        reply->window = 2 * TRANSFER_BUFFER_MOST;
    else
        reply->window = TRANSFER_BUFFER_LEAST;
}

bool forward_reply_add(ForwardReply *reply, const char *data, size_t size)
{
    reply->is_full = reply->body.size + size > reply->window || !spool_append(&reply->body, data, size);
    if (!reply->is_full)
        reply->received += size;
    return !reply->is_full;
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
    Spool *body = &reply->body;

    if (reply->links == LINKS_IN_BATCH)
        links_rewrite_batch_reply(headers_get(&reply->headers, "Content-Type"), body->data, body->size, reply->base_url,
                                  &out);
    else
        links_rewrite_json(body->data, body->size, reply->base_url, &out);
    if (!spool_reserve(body, out.size))
        return false;
    body->size = 0;
    reply->links = LINKS_NOWHERE;
    return spool_append(body, out.data, out.size);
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
    else if (reply->body.size > SPOOL_FREE_BYTES)
        exchange_body_stream(exchange, reply->body.size);
    else
        exchange_body_copy(exchange, reply->body.data ?: "", reply->body.size);

    for (size_t i = 0; i < reply->headers.count; i++)
        exchange_add_header(exchange, reply->headers.items[i].name, reply->headers.items[i].value);
    headers_clear(&reply->headers);
    return true;
}

/* Returns the length of some whole elements of an array in the outermost object, with what precedes them; or 0.
 * What follows such a cut can be rewritten without knowing what came before it. */
static size_t measure_items(const char *json, size_t size, bool is_among_items)
{
    size_t depth = is_among_items ? 2 : 0, length = 0;
    bool in_array = is_among_items, in_string = false;

    for (size_t i = 0; i < size && length < REWRITTEN_AT_ONCE; i++) {
        if (in_string && json[i] == '\\')
            i++;
        else if (json[i] == '"')
            in_string = !in_string;
        else if (in_string)
            continue;
        else if ((json[i] == '{' || json[i] == '[') && ++depth == 2)
            in_array = json[i] == '[';
        else if (json[i] == '}' || json[i] == ']')
            depth--;
        else if (json[i] == ',' && depth == 2 && in_array)
            length = i + 1;
    }
    return length;
}

/* Returns false if an item is too large for the memory that is to be had. */
static bool rewrite_some_items(ForwardReply *reply)
{
    _cleanup_(buffer_clear) Buffer out = {0};
    Spool *body = &reply->body;
    size_t pending = spool_pending(body);

    if (pending == 0)
        return true;

    size_t length = measure_items(body->data + body->taken, pending, reply->is_among_items);
    if (length == 0 && !reply->is_whole)
        return !reply->is_full || body->taken > 0;

    length = length ?: pending;
    links_rewrite_json(body->data + body->taken, length, reply->base_url, &out);
    body->taken += length;
    reply->is_among_items = true;
    spool_forget_taken(&reply->rewritten);
    return spool_append(&reply->rewritten, out.data, out.size);
}

ssize_t forward_reply_read(ForwardReply *reply, char *buffer, size_t size)
{
    Spool *source = reply->links == LINKS_NOWHERE ? &reply->body : &reply->rewritten;

    if (source == &reply->rewritten && spool_pending(source) == 0 && !rewrite_some_items(reply))
        return BODY_CUT;

    size_t count = spool_take(source, buffer, size);
    if (count == 0 || spool_pending(&reply->body) == 0) {
        spool_forget_taken(&reply->body);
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
    spool_clear(&reply->body);
    spool_clear(&reply->rewritten);
    free(reply->base_url);
    *reply = (ForwardReply){0};
}
