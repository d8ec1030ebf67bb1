#include "upstream/buffered_get.h"

/* A page of 1,000 objects is about 1 MiB, and 10 MiB if each has all the custom metadata that it may. */
#define REPLY_BYTES_MAX (16 * MIB)

static BufferedGet *get_of(Fetch *fetch)
{
    return CONTAINER_OF(fetch, BufferedGet, fetch);
}

static void describe(Fetch *fetch, FetchRequest *request)
{
    buffer_append_text(&request->target, get_of(fetch)->target);
}

static int on_replied(Fetch *fetch, const TransferState *reply)
{
    BufferedGet *get = get_of(fetch);

    get->status = reply->status;
    charged_buffer_clear(&get->body);
    if (reply->reply_size == TRANSFER_SIZE_UNKNOWN)
        return FETCH_MORE;
    if (reply->reply_size > REPLY_BYTES_MAX)
        return ERROR_NOT_CACHEABLE;
    return charged_buffer_reserve(&get->body, reply->reply_size) ? FETCH_MORE : ERROR_NO_MEMORY;
}

static int on_received(Fetch *fetch, const char *data, size_t size)
{
    ChargedBuffer *body = &get_of(fetch)->body;

    if (body->size + size > REPLY_BYTES_MAX)
        return ERROR_NOT_CACHEABLE;
    return charged_buffer_append(body, data, size) ? FETCH_MORE : ERROR_NO_MEMORY;
}

static int on_ended(Fetch *fetch)
{
    BufferedGet *get = get_of(fetch);

    return get->arrived(get, get->status, get->body.data ?: "", get->body.size) ?: FETCH_COMPLETE;
}

static void on_done(Fetch *fetch, ReadError error)
{
    BufferedGet *get = get_of(fetch);

    charged_buffer_clear(&get->body);
    get->done(get, error);
}

void buffered_get_start(BufferedGet *get, Upstream *upstream, const FetchOptions *options, Budget *budget)
{
    static const FetchHandler handler = {describe, on_replied, on_received, on_ended, on_done};

    get->body.budget = budget;
    fetch_start(&get->fetch, upstream, options, &handler);
}
