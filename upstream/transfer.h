/* One request to GCS and its reply. It is sent at most once, and no redirect is followed.
 *
 * A handler's functions never run inside a call of this module, and may make any of them. */
#pragma once
#include "protocol/headers.h"
#include "upstream/upstream.h"

typedef struct Transfer Transfer;

#define TRANSFER_SIZE_UNKNOWN UINT64_MAX
#define TRANSFER_BUFFER_MIN (16 * KIB)
#define TRANSFER_BUFFER_MAX (128 * KIB) /* Larger ones save little more CPU. */

/* What send() returns besides a count of bytes. */
enum {
    SEND_WAIT = 0,
    SEND_END = -1
};

typedef struct TransferRequest {
    const char *method;
    const char *target; /* Path and query, sent as they are. */
    const Headers *headers;
    bool as_daemon;   /* Adds the daemon's token, if it has one. */
    bool names_payer; /* So the daemon's quota project is not added. */
    bool has_body;
    uint64_t body_size;      /* Or TRANSFER_SIZE_UNKNOWN. */
    uint64_t expected_bytes; /* Sizes the buffer of the body if there is one, else that of the reply. */
    bool has_long_timeout;   /* Its reply is awaited for minutes, and not for stall-timeout. */
    bool on_new_connection;
} TransferRequest;

typedef struct TransferHandler {
    ssize_t (*send)(void *owner, char *buffer, size_t size); /* Only with a body. SEND_WAIT needs transfer_resume(). */
    void (*replied)(void *owner);                            /* Or NULL. */
    bool (*received)(void *owner, const char *data, size_t size); /* False: again, after transfer_resume(). */

    /* Last, with 0 for a whole reply of any status, -ECANCELED, -ENOKEY for want of a token, -ETIMEDOUT or -EIO. */
    void (*done)(void *owner, int error);
} TransferHandler;

typedef struct TransferState {
    bool was_sent; /* GCS may have seen some of the request. */
    int status;    /* 0 until the reply's headers are whole. */
    Headers headers;
    uint64_t reply_size;     /* Its Content-Length, or TRANSFER_SIZE_UNKNOWN. */
    bool token_was_rejected; /* A 401 to the daemon's token. The next transfer gets a new one. */
    const char *failure;     /* With an error: static, and free of secrets. */
} TransferState;

/* Copies what it needs of the request. */
Transfer *transfer_start(Upstream *upstream, const TransferRequest *request, const TransferHandler *handler,
                         void *owner);

/* Lasts until transfer_release(). */
const TransferState *transfer_state(const Transfer *transfer);

void transfer_resume(Transfer *transfer);

/* Needed once, at any time; the handler hears nothing more. An unfinished body is broken off, so that GCS cannot take
 * it for a whole one. Accepts NULL; returns NULL. */
Transfer *transfer_release(Transfer *transfer);
