#include "upstream/buffered_get.h"

/* A page of 1,000 objects is about 1 MiB, and 10 MiB if each has all the custom metadata that it may. */
#define DOCUMENT_LIMIT (16 * MIB)

static Document *document_of(Fetch *fetch)
{
    return CONTAINER_OF(fetch, Document, fetch);
}

static void describe(Fetch *fetch, FetchRequest *request)
{
    buffer_append_text(&request->target, document_of(fetch)->target);
}

static int on_replied(Fetch *fetch, const TransferState *reply)
{
    Document *document = document_of(fetch);

    document->status = reply->status;
    spool_clear(&document->body);
    if (reply->reply_size == TRANSFER_SIZE_UNKNOWN)
        return FETCH_MORE;
    if (reply->reply_size > DOCUMENT_LIMIT)
        return ERROR_NOT_CACHEABLE;
    return spool_reserve(&document->body, reply->reply_size) ? FETCH_MORE : ERROR_NO_MEMORY;
}

static int on_received(Fetch *fetch, const char *data, size_t size)
{
    Spool *body = &document_of(fetch)->body;

    if (body->size + size > DOCUMENT_LIMIT)
        return ERROR_NOT_CACHEABLE;
    return spool_append(body, data, size) ? FETCH_MORE : ERROR_NO_MEMORY;
}

static int on_ended(Fetch *fetch)
{
    Document *document = document_of(fetch);

    return document->arrived(document, document->status, document->body.data ?: "", document->body.size)
               ?: FETCH_COMPLETE;
}

static void on_done(Fetch *fetch, ReadError error)
{
    Document *document = document_of(fetch);

    spool_clear(&document->body);
    document->done(document, error);
}

void document_start(Document *document, Upstream *upstream, const FetchOptions *options, Budget *budget)
{
    static const FetchHandler handler = {describe, on_replied, on_received, on_ended, on_done};

    document->body.budget = budget;
    fetch_start(&document->fetch, upstream, options, &handler);
}
