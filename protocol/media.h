/* The answer to a read of an object's bytes, for either API, from what the index keeps of the object.
 * Deciding and emitting headers allocate nothing. */
#pragma once
#include "base/buffer.h"
#include "protocol/request.h"

typedef struct MediaObject {
    uint64_t generation;
    uint64_t metageneration;
    uint64_t size;
    const void *blob; /* From object_headers_pack(). */
    size_t blob_size;
} MediaObject;

/* Only GCS can answer: the object needs transcoding, or the blob is damaged or lacks what a condition tests. */
#define MEDIA_FORWARD 0

typedef struct MediaAnswer {
    int status;              /* MEDIA_FORWARD, 200, 206, 304, 412 or 416. */
    uint64_t offset, length; /* Of the object's bytes; 0 unless the status is 200 or 206. */
} MediaAnswer;

MediaAnswer media_decide(const Request *request, const MediaObject *object);

/* For any answer but MEDIA_FORWARD: all headers except Content-Length and Date. */
void media_emit_headers(const Request *request, const MediaObject *object, const MediaAnswer *answer, HeaderSink sink,
                        void *context);

/* Appends the body of a 412 or 416, and nothing for other answers. */
void media_append_error_body(const Request *request, const MediaObject *object, const MediaAnswer *answer,
                             Buffer *body);
