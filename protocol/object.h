/* What the headers of an XML GET or HEAD say about an object, and the blob that keeps them in the index. */
#pragma once
#include "base/buffer.h"
#include "protocol/date.h"
#include "protocol/headers.h"

typedef struct ObjectFacts {
    uint64_t generation;
    uint64_t metageneration;
    uint64_t size; /* As stored. */
    uint32_t crc32c;
    bool has_crc32c;
    bool is_rapid;
} ObjectFacts;

typedef struct ObjectReply {
    ObjectFacts facts;
    bool is_stored_bytes;    /* Neither transcoded nor under a customer's key. */
    uint64_t offset, length; /* What the body holds, or would for a HEAD; 0 unless is_stored_bytes. */
} ObjectReply;

/* For a 200, a 206, or a 416, which has facts but no bytes. Returns -EBADMSG for any other status, and if the
 * generation or size is missing or the headers contradict each other. */
int object_reply_parse(int status, const Headers *headers, ObjectReply *ret);

/* From the x-goog-* headers alone, which the reply to an XML upload has too. Returns -EBADMSG likewise. */
int object_facts_parse(const Headers *headers, ObjectFacts *ret);

/* Appends the blob for a 200 or 206 that object_reply_parse() accepted. A 416 describes its error instead. */
void object_headers_pack(const Headers *headers, Buffer *blob);

/* A blob, read in place. Strings are NULL if absent, and safe in a header. */
typedef struct ObjectHeaders {
    const char *content_type, *cache_control, *content_disposition, *content_language;
    const char *stored_encoding, *storage_class, *last_modified, *etag;
    const char *crc32c, *md5; /* In base64. */
    bool was_transcoded;      /* GCS withholds the stored bytes even from a client that accepts gzip. */
    const char *extras, *end; /* For object_headers_emit_extras(). */

    /* Where the strings above may point, so do not copy the struct. */
    char md5_etag[35], md5_text[25], crc32c_text[9], date_text[HTTP_DATE_SIZE];
} ObjectHeaders;

/* Returns -EBADMSG if the blob is damaged. Does not allocate. */
int object_headers_unpack(const void *blob, size_t size, ObjectHeaders *ret);

/* Emits custom metadata and the other x-goog-* headers that have no member above. */
void object_headers_emit_extras(const ObjectHeaders *headers, HeaderSink sink, void *context);

#define JSON_ETAG_SIZE 33

/* The JSON API's etag, which follows from these two numbers. */
void object_json_etag(uint64_t generation, uint64_t metageneration, char etag[JSON_ETAG_SIZE]);

/* From the base64 form that both APIs use. */
bool object_crc32c_parse(const char *text, size_t length, uint32_t *ret);
/* From x-goog-hash. */
bool object_headers_crc32c(const Headers *headers, uint32_t *ret);
