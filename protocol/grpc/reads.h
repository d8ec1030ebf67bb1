/* The messages of ReadObject, BidiReadObject and GetObject, as far as the cache answers them. */
#pragma once
#include "protocol/conditions.h"
#include "protocol/grpc/methods.h"
#include "protocol/object.h"

#define LIMIT_READ_MESSAGE_BYTES (16 * KIB)
#define LIMIT_RANGES_PER_MESSAGE 100

/* A negative offset counts from the end, and a length of 0 goes to the end. */
typedef struct RpcRange {
    int64_t offset, length, id;
} RpcRange;

typedef struct RpcRead {
    char *key; /* "bucket/name", which the caller frees. NULL in the later messages of a BidiReadObject. */
    uint64_t generation;
    Conditions conditions;
    bool wants_acl;
    size_t range_count;
    RpcRange ranges[LIMIT_RANGES_PER_MESSAGE];
} RpcRead;

/* Returns false, with no key, for whatever the cache could not answer exactly as GCS would. */
bool rpc_read_parse(RpcKind kind, Slice message, RpcRead *ret);

/* What to ask of GCS before the size is known. */
Range rpc_range_to_http(const RpcRange *range);
/* Returns false if it is out of range. */
bool rpc_range_resolve(const RpcRange *range, uint64_t size, uint64_t *ret_offset, uint64_t *ret_length);

/* One response to either kind of read. */
typedef struct RpcPiece {
    Slice object;             /* In the first response: the Object. */
    const ObjectFacts *facts; /* With that. */

    const RpcRange *range; /* Resolved. NULL if the response has only the object. */
    uint64_t offset, size; /* Of the content. */
    uint32_t crc32c;
} RpcPiece;

/* Appends the whole message but for the content, and returns where in out that belongs. */
size_t rpc_piece_put(RpcKind kind, const RpcPiece *piece, Buffer *out);
