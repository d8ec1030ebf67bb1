/* GCS's gRPC methods: which buckets a request touches, which names it may change, and what its response describes.
 * As in changes.h, the answer is too wide rather than too narrow. */
#pragma once
#include "protocol/changes.h"
#include "protocol/grpc/wire.h"

typedef enum RpcKind {
    RPC_OTHER,
    RPC_READ,
    RPC_BIDI_READ,
    RPC_STAT,
    RPC_LIST,
    RPC_START_UPLOAD,
    RPC_UPLOAD,
    RPC_QUERY_UPLOAD,
    RPC_CANCEL_UPLOAD,
    RPC_REWRITE,
    RPC_OPERATION, /* GCS may go on with it after answering. */
} RpcKind;

typedef enum Effect {
    EFFECT_NONE,
    EFFECT_CHANGES_OBJECT,
    EFFECT_REMOVES_OBJECT,
    EFFECT_CHANGES_FOLDER,
    EFFECT_CHANGES_BUCKET,
} Effect;

/* Where a request names something, and what the call does to it. */
typedef struct RpcTarget {
    Effect effect;
    FieldPath resource; /* "projects/_/buckets/B", and perhaps more. */
    FieldPath name;     /* Of an object or a folder in that bucket. */
} RpcTarget;

typedef struct RpcMethod {
    const char *names; /* Separated by spaces. NULL for the methods that are not known. */
    RpcKind kind;
    bool only_reads;
    RpcTarget targets[2];
    uint8_t key_field; /* Holds the client's own encryption key, in the methods that upload. */
} RpcMethod;

/* Numbers of fields that the methods of one kind share. */
#define UPLOAD_ID_FIELD 1
#define UPLOAD_OFFSET_FIELD 3
#define UPLOAD_DATA_FIELD 4
#define UPLOAD_ASKS_FIELD 7 /* finish_write, or in BidiWriteObject state_lookup. */
#define BIDI_UPLOAD_FINISH_FIELD 9
#define READ_DATA_FIELD 1
#define BIDI_READ_DATA_FIELD 6

/* Returns NULL for a path outside Storage, StorageControl and Operations. The name points into the path. */
const RpcMethod *rpc_method_find(const char *path, const char **ret_name);

/* What a request's message is about. A zeroed one is empty. */
typedef struct RpcSubject {
    Changes changes;
    char *key;       /* "bucket/name" of the first object that it names, or NULL. */
    char *upload_id; /* Or NULL. The changes say nothing of its object. */
    uint64_t write_offset;
    bool is_append;
    bool has_encryption_key;
} RpcSubject;

/* Takes a whole message or its outline. Replaces what the subject held. */
void rpc_subject_find(const RpcMethod *method, Slice message, RpcSubject *subject);
void rpc_subject_clear(RpcSubject *subject);

/* Whether a later message of the call names nothing that the first has not. */
bool rpc_subject_covers(const RpcSubject *first, const RpcSubject *later);

/* Adds the object that an upload id or a rewrite's token has turned out to stand for. */
void rpc_subject_set_written(RpcSubject *subject, const char *key);
/* For a write whose message names nothing: takes all of the bucket in x-goog-request-params, if any, for changed. */
void rpc_subject_guess_bucket(RpcSubject *subject, const char *request_params);

/* The key for "projects/_/buckets/B" and a name, or NULL unless both are legal. Accepts NULLs. The caller frees it. */
char *rpc_make_key(const char *bucket_resource, const char *name);
