/* HTTP/2 on one worker's loop, towards clients and towards GCS. The only user of nghttp2.
 *
 * Streams are polled. Whatever happens to one is recorded in it, and its owner's advance() is called later, from
 * http2_run() alone. A stream's memory is charged to the budget, and one that the budget refuses is reset. */
#pragma once
#include <openssl/ssl.h>

#include "base/budget.h"
#include "base/buffer.h"
#include "base/loop.h"
#include "protocol/headers.h"

#define STREAMS_PER_CONNECTION_MAX 4096

typedef struct Http2Link Http2Link; /* One connection. */

typedef struct Stream {
    void (*advance)(void *owner);
    void *owner;

    /* From the other side. */
    Headers headers, trailers;
    Buffer input;
    bool has_headers;
    bool has_ended;  /* All has come. */
    bool is_closed;  /* Nothing more comes or goes. Unless it has ended, it broke. */
    bool was_unseen; /* With is_closed: the other side has surely done nothing about it. */

    /* The rest is private. */
    struct Http2 *http2;
    Http2Link *link; /* NULL once it is closed. */
    int32_t id;
    bool is_due, has_sent_headers, is_finishing;
    TAILQ_ENTRY(Stream) due_entry;
    LIST_ENTRY(Stream) link_entry;
    size_t owner_bytes, header_bytes, charge, reserve;
    uint64_t consumed;

    Buffer output; /* With the lent bytes inserted at lent_at. */
    Slice lent;
    size_t lent_at, output_sent;
    size_t output_lost; /* Freed because the stream is closed, and pending for good. */
    Headers last_headers;
} Stream;

typedef struct Http2 {
    Loop *loop;
    Budget *budget;
    TAILQ_HEAD(, Stream) due_streams;
    TAILQ_HEAD(LinkQueue, Http2Link) due_links;
} Http2;

void http2_init(Http2 *http2, Loop *loop, Budget *budget);
/* After every turn of the loop. Returns whether more is due. */
bool http2_run(Http2 *http2);

/* Speed may use half of the budget. The rest is for what cannot do without. */
static inline bool http2_has_spare_memory(const Http2 *http2)
{
    return budget_left(http2->budget) > http2->budget->limit / 2;
}

typedef struct Http2LinkHandler {
    void (*accept)(void *owner, Stream *stream);      /* Gives a client's new stream an owner. NULL on a link to GCS. */
    void (*closed)(void *owner, const char *failure); /* The link is gone. The failure is NULL after a plain end. */
} Http2LinkHandler;

/* It closes once it has had no streams for idle_max, or if the other side has not spoken within the patience. */
Http2Link *http2_link_new(Http2 *http2, const Http2LinkHandler *handler, void *owner, nsec_t idle_max);
/* Takes over the socket, and the TLS on it unless that is NULL. */
void http2_link_attach(Http2Link *link, int fd, SSL *tls, nsec_t patience);
void http2_link_drain(Http2Link *link); /* It takes no more streams, and closes after those it has. */
void http2_link_close(Http2Link *link, const char *failure);

size_t http2_link_stream_count(const Http2Link *link);
bool http2_link_takes_stream(Http2Link *link);

/* Sends a request, once the link is up. */
Stream *stream_open(Http2Link *link, const Headers *headers, void (*advance)(void *owner), void *owner);
/* Resets it unless it is closed. Accepts NULL; returns NULL. */
Stream *stream_release(Stream *stream);
void stream_wake(Stream *stream);
/* Charges what the owner holds for it, in place of what it held before. */
void stream_hold(Stream *stream, size_t size);

/* Both remove input, and let the other side send as much again. */
void stream_consume(Stream *stream, size_t size);
Buffer stream_take_input(Stream *stream);

/* The rest do nothing to a closed stream. Its owner is woken whenever all its output has left. */
void stream_respond(Stream *stream, const Headers *headers);
/* Takes over the bytes, and inserts the lent ones at that offset. Those must last until stream_pending() is 0 or the
 * stream is closed, and no others may be lent before then. */
void stream_send(Stream *stream, Buffer *bytes, size_t lent_at, Slice lent);
size_t stream_pending(const Stream *stream);
/* Ends our side after the output. Takes over the headers, which are the only ones if there was no response, and may
 * be empty. */
void stream_finish(Stream *stream, Headers *last_headers);
