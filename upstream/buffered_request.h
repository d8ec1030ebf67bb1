/* A request whose body is all at hand and whose reply is small, repeated as far as that is safe. */
#pragma once
#include "base/buffer.h"
#include "upstream/retry.h"
#include "upstream/transfer.h"

/* Embedded in its owner, who zeroes it and fills in the first part. */
typedef struct BufferedRequest {
    const char *method;
    Buffer target;
    Headers headers;
    const char *authorization; /* A client's, or NULL for the daemon's. Copied. */
    const Slice *body;         /* Kept until the end. */
    size_t body_pieces;
    bool is_repeatable;     /* Otherwise it is sent again only if it never left. */
    bool is_slow;           /* GCS may take minutes to answer it. */
    bool may_become_daemon; /* When the client's token turns out to have expired. */

    /* With a status of 0 if there was no whole reply, after all tries. May clear, reuse or free the request. */
    void (*done)(struct BufferedRequest *call);

    int status;
    Headers reply_headers;
    Buffer reply;

    Upstream *upstream; /* NULL unless under way. */
    char *own_authorization;
    Transfer *transfer;
    size_t piece, offset;
    Retry retry;
    Timer backoff;
} BufferedRequest;

void buffered_request_start(BufferedRequest *call, Upstream *upstream);

static inline bool buffered_request_is_under_way(const BufferedRequest *call)
{
    return call->upstream;
}

/* Breaks it off if it is under way, frees everything and leaves it zeroed. */
void buffered_request_clear(BufferedRequest *call);
