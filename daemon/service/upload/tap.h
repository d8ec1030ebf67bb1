/* The relay sink of an upload session: follows a forwarded request, and copies its payload into the session as it
 * passes. It never delays or alters the request.
 *
 * A Tap serves one request, on its worker. All calls accept NULL, which stands for a request with nothing to keep. */
#pragma once
#include "daemon/service/service.h"
#include "protocol/changes.h"

typedef struct Tap Tap;

/* The request and its changes must outlive it. */
Tap *tap_new(Worker *worker, const Request *request, const Changes *changes);
Tap *tap_free(Tap *tap); /* Returns NULL. */

/* Takes each byte of the request's body once, in order. */
void tap_add(Tap *tap, const char *data, size_t size);

/* GCS's whole reply. Call it at most once, and before the write bracket is closed. */
void tap_settle(Tap *tap, int status, const Headers *headers, const char *body, size_t size);
