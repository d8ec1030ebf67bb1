/* A request's body on its way from the client to GCS, through a window.
 *
 * What has been sent stays in the window until the room is needed, so a small body can be sent again. */
#pragma once

#include "base/charged_buffer.h"
#include "base/loop.h"
#include "upstream/transfer.h"

/* Embedded in its owner, who fills in the first part. */
typedef struct ForwardBody {
    Loop *loop;
    ChargedBuffer window; /* Holds all of the body until forward_body_open_window(). */
    uint64_t size;        /* Or TRANSFER_SIZE_UNKNOWN. */
    bool is_complete;

    bool has_lost_start; /* So it cannot be sent again. */
    Transfer *transfer;  /* That is sending it, or NULL. */
    Timer gathering;
} ForwardBody;

/* A large window is taken from the budget if that has room. */
void forward_body_open_window(ForwardBody *body, bool is_large);

/* Sends the body from its start through that transfer, or through none. */
void forward_body_attach(ForwardBody *body, Transfer *transfer);

/* Returns how much of the piece fits in the window. */
size_t forward_body_add(ForwardBody *body, const char *data, size_t size);
/* Tells the transfer now of all that has been added. */
void forward_body_flush(ForwardBody *body);

/* As a TransferHandler's send(). */
ssize_t forward_body_send(ForwardBody *body, char *buffer, size_t size);

/* Whether a full window has been sent, so that the client may go on. */
static inline bool forward_body_awaits_client(const ForwardBody *body)
{
    return !body->is_complete && body->window.taken == body->window.capacity;
}
