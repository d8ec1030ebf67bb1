/* gRPC's Object: writing one from what the HTTP APIs have told, and reading those in GCS's responses. */
#pragma once
#include "protocol/grpc/methods.h"
#include "protocol/object.h"

struct json_t;

/* For a reader of an object that cannot grow. The key is "bucket/name". */
void rpc_object_from_headers(const char *key, const ObjectFacts *facts, const ObjectHeaders *headers, Buffer *out);

/* For a stat. Returns false if the resource has a member that is not understood. */
bool rpc_object_from_json(struct json_t *resource, Buffer *out);

/* Lasts only for the call. Whatever the response leaves out is NULL or 0. */
typedef struct RpcObject {
    const char *bucket_resource, *name;
    ObjectFacts facts;
    bool is_finalized;
} RpcObject;

/* Visits the objects in a response, or in its outline. Returns false if it is malformed. */
bool rpc_objects_visit(RpcKind kind, Slice response, void (*visit)(void *context, const RpcObject *object),
                       void *context);
