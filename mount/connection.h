/* Kept HTTP connections to the daemon, one for each request under way. Thread-safe.
 *
 * A request through libcurl costs more CPU than all the rest of a warm read, so this speaks the little HTTP/1.1 that
 * the daemon needs, and a body stays where the socket put it. */
#pragma once
#include "base/buffer.h"
#include "mount/parts.h"
#include "protocol/headers.h"

typedef struct Connections Connections;

/* A zeroed one is empty. */
typedef struct Response {
    int status;
    Headers headers;
    Slice body;    /* A NUL follows it. */
    bool is_piped; /* The body has only its size, and the bytes are in the thread's reply pipe. */
    nsec_t asked_at;
    struct Connection *connection; /* Holds the body. */
} Response;

/* Takes "HOST:PORT", and looks the host up for each new connection. */
Connections *connections_new(const char *authority);
void connections_free(Connections *connections);
const char *connections_authority(const Connections *connections);

/* Sends a whole request once, and receives a whole response of any status. Fails with what requester_check() returns,
 * or with -EIO and the cause in errno. With may_pipe, a range's bytes may go into the reply pipe. */
int connections_exchange(const Operation *operation, const Buffer *request, bool may_pipe, Response *ret);

void response_clear(Response *response); /* Fits _cleanup_(). */
