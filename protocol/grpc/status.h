/* How a gRPC call ends. */
#pragma once
#include "protocol/headers.h"

typedef enum RpcCode {
    RPC_OK,
    RPC_CANCELLED,
    RPC_UNKNOWN,
    RPC_INVALID_ARGUMENT,
    RPC_DEADLINE_EXCEEDED,
    RPC_NOT_FOUND,
    RPC_ALREADY_EXISTS,
    RPC_PERMISSION_DENIED,
    RPC_RESOURCE_EXHAUSTED,
    RPC_FAILED_PRECONDITION,
    RPC_ABORTED,
    RPC_OUT_OF_RANGE,
    RPC_UNIMPLEMENTED,
    RPC_INTERNAL,
    RPC_UNAVAILABLE,
    RPC_DATA_LOSS,
    RPC_UNAUTHENTICATED,
    RPC_CODE_COUNT,
} RpcCode;

typedef struct RpcStatus {
    RpcCode code;
    const char *message; /* Static, or NULL. */
} RpcStatus;

/* The HTTP status that means the same, for the counters and the access log. */
int rpc_code_to_http(RpcCode code);

/* Whether a write that ends so may still take effect. */
bool rpc_code_leaves_doubt(RpcCode code);

/* Returns false if the trailers have no status. */
bool rpc_status_parse(const Headers *trailers, RpcCode *ret);

/* The message may be NULL. */
void rpc_status_put(Headers *trailers, RpcCode code, const char *message);

/* Adds the detail that tells which range of a BidiReadObject has failed. */
void rpc_status_put_failed_range(Headers *trailers, RpcCode code, const char *message, int64_t range_id);
