/* One gRPC call of a client. server.c begins it, a handler answers it, and it is freed when its stream has closed. */
#pragma once
#include "daemon/grpc/http2.h"
#include "daemon/service/service.h"
#include "protocol/grpc/methods.h"
#include "protocol/grpc/status.h"

typedef struct RpcCall RpcCall;

typedef struct RpcHandler {
    void (*advance)(RpcCall *call); /* Until the call is finished or its stream closed. */
    void (*free)(RpcCall *call);    /* What it has lent to the stream is needed until then. */
} RpcHandler;

struct RpcCall {
    Worker *worker;
    struct Channels *channels;
    Stream *stream;
    const RpcMethod *method;
    Request *request; /* Its headers, understood as HTTP's are. NULL until they have come. */
    char *bucket, *key;
    Account account;

    const RpcHandler *handler;
    void *state;
    bool has_responded, is_finished, is_waiting;
    bool is_draining; /* The daemon is stopping, so a stream that is only kept open should end. */
    RpcCode code;     /* Once it is finished. */
};

/* Once the request has its headers, and with its method's name. */
void call_begin(RpcCall *call, const char *name);
void call_end(RpcCall *call);

/* Frees the present handler's state, if any. */
void call_hand_over(RpcCall *call, const RpcHandler *handler, void *state);

/* Tells the counters and the access log what it is about. The key may be NULL. Only the first call counts. */
void call_set_subject(RpcCall *call, const char *bucket, const char *key);
/* Whether the client is kept waiting for the daemon. */
void call_set_waiting(RpcCall *call, bool is_waiting);

/* Sends the headers, unless some have been sent. NULL stands for the usual ones. */
void call_respond(RpcCall *call, const Headers *headers);
/* As stream_send(). */
void call_send(RpcCall *call, Buffer *bytes, size_t lent_at, Slice lent);

/* The status follows all that has been sent. The message may be NULL. */
void call_finish(RpcCall *call, RpcCode code, const char *message);
/* The same with trailers that hold the status. */
void call_finish_with(RpcCall *call, RpcCode code, const Headers *trailers);
/* The same for a limit or an access setting. */
void call_refuse(RpcCall *call, RpcCode code, const char *message);
