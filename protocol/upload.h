/* Uploads: what part a request plays in one, which of its bytes are the object's, and what GCS committed. */
#pragma once
#include "protocol/multipart.h"
#include "protocol/object.h"
#include "protocol/request.h"

#define UPLOAD_SIZE_UNKNOWN UINT64_MAX
#define UPLOAD_PARTS_MAX 10000
#define COMPOSE_SOURCES_MAX 32
#define UPLOAD_SIZE_MAX (5120 * GIB)

typedef enum UploadKind {
    UPLOAD_NONE,      /* Not an upload, or one whose body is compressed for transport or otherwise not understood. */
    UPLOAD_WHOLE,     /* The body is the object: a JSON media upload or an XML PUT. */
    UPLOAD_MULTIPART, /* The body is the resource and then the object. */

    UPLOAD_OPEN_SESSION, /* Resumable, on either API. */
    UPLOAD_CHUNK,        /* May be empty, may repeat earlier bytes, and may be the last without saying so. */

    UPLOAD_OPEN_PARTS, /* XML multipart. */
    UPLOAD_PART,
    UPLOAD_JOIN_PARTS,

    UPLOAD_CANCEL, /* Of either. */
} UploadKind;

typedef struct Upload {
    UploadKind kind;
    const char *id;       /* Of the open upload that it belongs to, or NULL. Borrowed from the request. */
    uint64_t offset;      /* Of the payload in the object, for UPLOAD_CHUNK; otherwise 0. */
    uint64_t length;      /* UPLOAD_CHUNK: as Content-Range states it, or UPLOAD_SIZE_UNKNOWN. */
    uint64_t total;       /* UPLOAD_CHUNK: likewise. */
    uint32_t part_number; /* UPLOAD_PART: from 1 to UPLOAD_PARTS_MAX. */
} Upload;

Upload upload_describe(const Request *request);

/* From the reply to UPLOAD_OPEN_SESSION or UPLOAD_OPEN_PARTS. To be freed; NULL if it has none. */
char *upload_id_from_reply(UploadKind kind, const Headers *headers, const char *body, size_t size);

/* Whether the reply says that the object was committed, and gives its generation, size and CRC32C. */
bool upload_read_commit(Api api, int status, const Headers *headers, const char *body, size_t size, ObjectFacts *ret);

typedef void (*PayloadSink)(void *context, uint64_t offset, const void *data, size_t size);

/* Takes a request's body in pieces of any size, and passes on the object's bytes, in order.
 *
 * A multipart payload is taken to run to the closing delimiter at the body's end, and is not searched for others. */
typedef struct Payload {
    PayloadSink sink;
    void *context;
    uint64_t offset; /* Of the next byte for the sink. */
    enum {
        PAYLOAD_PLAIN,
        PAYLOAD_IN_HEAD,
        PAYLOAD_IN_PART,
        PAYLOAD_BROKEN
    } state;
    const char *content_type;
    Buffer held;                    /* What precedes the payload, and then what may turn out to follow it. */
    char closing[BOUNDARY_MAX + 7]; /* A line end, the delimiter and "--". */
} Payload;

/* For the kinds that have one. The request must outlive it. */
void payload_begin(Payload *payload, const Request *request, const Upload *upload, PayloadSink sink, void *context);
void payload_add(Payload *payload, const char *data, size_t size);

/* The body has ended: passes on the rest. Returns false if its framing was not understood. Call it at most once. */
bool payload_end(Payload *payload);

/* Fits _cleanup_(). */
void payload_clear(Payload *payload);
