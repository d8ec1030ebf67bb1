/* A reply from GCS on its way to the client, with its links pointed at the daemon.
 *
 * Plain bytes pass through a window. A reply that may hold links is gathered, so that it can be sent with its length;
 * a listing too large for that is rewritten piece by piece. What it tells about objects is noted on the way. */
#pragma once
#include "base/charged_buffer.h"
#include "daemon/http/exchange.h"
#include "protocol/changes.h"
#include "protocol/links.h"
#include "protocol/mentions.h"
#include "upstream/transfer.h"

typedef enum LinkPlace {
    LINKS_NOWHERE,
    LINKS_IN_JSON,
    LINKS_IN_BATCH,
} LinkPlace;

typedef struct ForwardReply {
    Exchange *exchange;
    int status; /* 0 while there is none. */
    Headers headers;
    char *base_url;
    LinkPlace links;

    uint64_t size; /* As announced, or BODY_SIZE_UNKNOWN. */
    uint64_t received;
    ChargedBuffer body;
    size_t window;
    bool is_full;  /* It has turned a piece away, and has had no room since. */
    bool is_whole; /* These two are for the owner to set. */
    bool is_broken;

    LinkRewriter rewriter; /* These two are for a listing in pieces. */
    Buffer rewritten;
    MentionScanner *mentions;
} ForwardReply;

/* Fills an empty reply. */
void forward_reply_open(ForwardReply *reply, Exchange *exchange, const TransferState *from, const Changes *changes,
                        bool has_large_buffers);

/* Takes all of the piece, or none and becomes full. */
bool forward_reply_add(ForwardReply *reply, const char *data, size_t size);

/* Whether waiting for more of it would gain nothing. */
bool forward_reply_is_ready(const ForwardReply *reply);

/* Whether GCS, or in a batch any of its calls, has left open what came of the request. */
bool forward_reply_leaves_doubt(const ForwardReply *reply);

/* Makes the response, short of exchange_send(). Returns false, having made nothing, for want of memory. */
bool forward_reply_begin(ForwardReply *reply);

/* As a Handler's read(). */
ssize_t forward_reply_read(ForwardReply *reply, char *buffer, size_t size);

/* Frees everything and leaves it empty. */
void forward_reply_clear(ForwardReply *reply);
