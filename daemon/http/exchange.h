/* One request and its response, as a handler sees them. Everything runs on the worker's loop.
 *
 * A handler's function that cannot go on simply returns. The connection then sleeps until exchange_wake(), after which
 * the same function is called again. finish() may come at any time, also during a wait, and no wake may follow it. */
#pragma once
#include <sys/uio.h>

#include "daemon/service/usage/account.h"
#include "protocol/errors.h"

typedef struct Exchange Exchange;
typedef struct Worker Worker;

#define BODY_SIZE_UNKNOWN UINT64_MAX

/* What a streamed body's read() returns besides a count of bytes. */
enum {
    BODY_WAIT = 0,
    BODY_END = -1,
    BODY_CUT = -2
};

typedef struct Handler {
    /* Takes a piece of the request's body and returns how much it took; 0 waits. If NULL, the body is discarded. */
    size_t (*take)(Exchange *exchange, const char *data, size_t size);

    /* The whole request has arrived. Sends a response, hands over, or waits. */
    void (*respond)(Exchange *exchange);

    /* Produces the next piece after exchange_body_stream(). */
    ssize_t (*read)(Exchange *exchange, char *buffer, size_t size);

    /* The exchange has ended in any way, or has been handed over. May be NULL. */
    void (*finish)(Exchange *exchange);
} Handler;

struct Exchange {
    Worker *worker;
    Request *request;
    const char *host; /* How the client called us: safe after "http://". */
    bool uses_tls;
    const Handler *handler;
    void *state; /* The handler's. */

    bool has_outcome; /* See exchange_set_outcome(). */
    Outcome outcome;
};

/* What the links in a reply begin with, such as "http://localhost:7427". The caller frees it. */
char *exchange_base_url(const Exchange *exchange);

/* Finishes the present handler, if any. From within respond(), the new handler's respond() is called next. */
void exchange_hand_over(Exchange *exchange, const Handler *handler, void *state);

Account *exchange_account(Exchange *exchange);

/* Harmless if the connection is awake. */
void exchange_wake(Exchange *exchange);

/* Says, in respond(), that the coming wait is short. That spares it the system calls of going to sleep. */
void exchange_linger(Exchange *exchange);

/* A response is made in respond(): one body, then its headers, then exchange_send(). A reply to HEAD has only the
 * body's size. The server adds Content-Length or chunking, and Date. */
void exchange_body_copy(Exchange *exchange, const void *data, size_t size);
void exchange_body_stream(Exchange *exchange, uint64_t size);
void exchange_body_pieces(Exchange *exchange, const struct iovec *pieces, size_t count); /* Kept until finish(). */

/* Sends from a copy of the descriptor, and returns false if there is none to be had. The socket may refer to the
 * file's pages until the client's next request or its close: only then is release() called. */
bool exchange_body_file(Exchange *exchange, int fd, uint64_t offset, uint64_t size, void (*release)(void *pages),
                        void *pages);

/* A HeaderSink. A header that HTTP cannot carry is left out. */
void exchange_add_header(void *exchange, const char *name, const char *value);
/* How a read was served, for its Cache-Status header and the usage counters. Before exchange_send(). */
void exchange_set_outcome(Exchange *exchange, Outcome outcome);
void exchange_send(Exchange *exchange, int status);

/* Keeps little of a streamed body in the socket, so that read() is called at the client's own pace. */
void exchange_follow_client(Exchange *exchange);

/* Where the bytes of an object came from. After exchange_send(). */
void exchange_note_served(Exchange *exchange, Tier tier, uint64_t bytes);

/* All three steps for a whole reply. Clears the reply. */
void exchange_send_reply(Exchange *exchange, Reply *reply);
void exchange_send_error(Exchange *exchange, int status, const char *message);
