/* What link.c, which has the socket, shares with stream.c, which has nghttp2's callbacks. */
#pragma once
#include <nghttp2/nghttp2.h>
#include <sys/uio.h>

#include "daemon/grpc/http2.h"

#define BATCH_PIECES_MAX 96

/* The frames for one write. Streams' bytes are only pointed to, and are not touched again once it has been tried. */
typedef struct Batch {
    struct iovec pieces[BATCH_PIECES_MAX]; /* One without a base stands for the next bytes of the copies. */
    size_t count, size, size_max;
    Buffer copies;
} Batch;

struct Http2Link {
    Http2 *http2;
    const Http2LinkHandler *handler;
    void *owner;
    nghttp2_session *session;
    LIST_HEAD(, Stream) streams;
    size_t stream_count;

    Watch watch; /* Its descriptor is -1 until it is attached. */
    uint32_t events;
    SSL *tls;
    Batch *batch;  /* While it writes. */
    Buffer unsent; /* What the socket has not taken of the last batch. */
    size_t unsent_charge;

    bool is_due, has_heard;
    TAILQ_ENTRY(Http2Link) due_entry;
    nsec_t idle_max;
    Timer timer;
};

void http2_link_wake(Http2Link *link);
void http2_link_count_stream(Http2Link *link, int change);

void batch_copy(Batch *batch, const void *data, size_t size);
void batch_point(Batch *batch, const void *data, size_t size);
bool batch_is_full(const Batch *batch);

void streams_set_callbacks(nghttp2_session_callbacks *callbacks);
void stream_close(Stream *stream);
void stream_run(Stream *stream); /* One that is due. */
