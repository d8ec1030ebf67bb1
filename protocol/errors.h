/* Replies that we make ourselves, and errors in the format that GCS uses for each API.
 *
 * Each reply_*() function fills an empty Reply. The server adds Content-Length and Date. */
#pragma once
#include "base/buffer.h"
#include "protocol/request.h"

typedef struct Reply {
    int status;
    Headers headers;
    Buffer body;
} Reply;

/* Frees everything and leaves the reply empty. Fits _cleanup_(). */
void reply_clear(Reply *reply);

/* GCS's own answers. The request must name an object. */
void reply_not_found(const Request *request, Reply *reply);
void reply_precondition_failed(const Request *request, Reply *reply);
void reply_range_not_satisfiable(const Request *request, uint64_t size, Reply *reply);

/* An error of ours: 400, 403, 404, 405, 413, 414, 431, 503 or any other. It is XML on the XML API and otherwise
 * JSON, also for a NULL request and for media reads, where clients look for error.code before they retry.
 * A 5xx never says "invalid", which stops gcsfs from retrying. */
void reply_error(const Request *request, int status, const char *message, Reply *reply);

/* The Content-Type of GCS's own errors for that request. */
const char *error_content_type(const Request *request);

/* The Code of an XML error body, such as "NoSuchKey", to be freed; or NULL. */
char *xml_error_code(const char *body, size_t size);
