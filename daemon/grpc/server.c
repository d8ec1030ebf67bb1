#include "daemon/grpc/server.h"

#include <unistd.h>

#include "base/metrics.h"
#include "daemon/grpc/cached.h"
#include "daemon/grpc/channels.h"
#include "daemon/grpc/relay.h"
#include "daemon/service/access.h"
#include "daemon/service/policy.h"
#include "protocol/text.h"

#define IDLE_MAX (60 * MINUTE)

typedef struct Server {
    FrontEnd front_end;
    Worker *worker;
    Http2 http2;
    Channels *channels;
    LIST_HEAD(, Client) clients;
    LIST_HEAD(, OpenCall) calls;
    bool is_draining, is_cut;
} Server;

/* A client's connection. */
typedef struct Client {
    Server *server;
    int fd;
    Requester requester;
    Task arrival;
    Http2Link *link;
    LIST_ENTRY(Client) entry;
} Client;

typedef struct OpenCall {
    RpcCall call;
    Server *server;
    LIST_ENTRY(OpenCall) entry;
} OpenCall;

static void refuse_other_protocol(RpcCall *call)
{
    static const char text[] = "gcscache speaks only gRPC with protobuf over HTTP/2. Use HTTP/1.1.\n";
    _cleanup_(headers_clear) Headers headers = {0};
    Buffer body = {0};

    headers_add(&headers, ":status", "415");
    headers_add(&headers, "content-type", "text/plain");
    call_respond(call, &headers);
    account_respond(&call->account, 415);
    buffer_append_text(&body, text);
    call_send(call, &body, 0, (Slice){0});
    call_refuse(call, RPC_INVALID_ARGUMENT, NULL);
}

/* In any other encoding, GCS might find other names than the policy has. */
static bool carries_protobuf(const Headers *headers)
{
    const char *type = headers_get(headers, "content-type") ?: "";

    return span_is_one_of(type, strcspn(type, "; "), "application/grpc application/grpc+proto");
}

static bool may_use_cache(const RpcCall *call)
{
    return policy_may_share(proof_of_request(call->request)) &&
           !request_header(call->request, "x-goog-allowed-resources");
}

static void route(RpcCall *call)
{
    const Headers *headers = &call->stream->headers;
    const char *name = "gRPC";

    call->method = rpc_method_find(headers_get(headers, ":path") ?: "", &name);
    call_begin(call, name);

    if (!streq(headers_get(headers, ":method") ?: "", "POST") || !carries_protobuf(headers))
        refuse_other_protocol(call);
    else if (access_is_from_web_page(headers_get(headers, "origin"), headers_get(headers, "sec-fetch-site")))
        call_refuse(call, RPC_PERMISSION_DENIED, "gcscache does not serve web pages.");
    else if (!call->method)
        call_refuse(call, RPC_UNIMPLEMENTED, "gcscache serves only Cloud Storage's gRPC services.");
    else if (!may_use_cache(call) || !cached_start(call))
        relay_start(call);
}

static void advance(void *owner)
{
    OpenCall *open = owner;
    RpcCall *call = &open->call;

    if (call->stream->is_closed) {
        if (call->request)
            call_end(call);
        account_close(&call->account);
        stream_release(call->stream);
        LIST_REMOVE(open, entry);
        open->server->front_end.requests--;
        free(open);
    } else if (!call->request && call->stream->has_headers)
        route(call);
    else if (call->request && !call->is_finished)
        call->handler->advance(call);
}

static void on_stream(void *owner, Stream *stream)
{
    const Client *client = owner;
    Server *server = client->server;
    OpenCall *open = xnew(OpenCall);

    open->server = server;
    open->call = (RpcCall){server->worker, server->channels, stream, .is_draining = server->is_draining};
    account_open(&open->call.account, &server->worker->accounting, &client->requester);
    stream->advance = advance;
    stream->owner = open;
    LIST_INSERT_HEAD(&server->calls, open, entry);
    server->front_end.requests++;
}

static void on_closed(void *owner, const char *failure)
{
    Client *client = owner;

    LIST_REMOVE(client, entry);
    metric_subtract(connections_open, 1);
    client->server->front_end.connections--;
    requester_clear(&client->requester);
    free(client);
}

static void add_client(Task *task)
{
    static const Http2LinkHandler handler = {on_stream, on_closed};
    Client *client = CONTAINER_OF(task, Client, arrival);
    Server *server = client->server;

    LIST_INSERT_HEAD(&server->clients, client, entry);
    metric_add(connections_open, 1);
    client->link = http2_link_new(&server->http2, &handler, client, IDLE_MAX);
    http2_link_attach(client->link, client->fd, NULL, IDLE_MAX);
    if (server->is_cut)
        http2_link_close(client->link, NULL);
    else if (server->is_draining)
        http2_link_drain(client->link);
}

static Server *server_of(FrontEnd *front_end)
{
    return CONTAINER_OF(front_end, Server, front_end);
}

static void adopt(FrontEnd *front_end, int fd, const Requester *requester)
{
    Client *client = xnew(Client);

    *client = (Client){.server = server_of(front_end), .fd = fd, .requester = *requester};
    front_end->connections++;
    loop_post(client->server->worker->loop, &client->arrival, add_client);
}

static nsec_t run(FrontEnd *front_end)
{
    return http2_run(&server_of(front_end)->http2) ? 0 : FOREVER;
}

static void drain(FrontEnd *front_end)
{
    Server *server = server_of(front_end);
    Client *client;
    OpenCall *open;

    server->is_draining = true;
    LIST_FOREACH (client, &server->clients, entry)
        http2_link_drain(client->link);
    LIST_FOREACH (open, &server->calls, entry) {
        open->call.is_draining = true;
        stream_wake(open->call.stream);
    }
}

/* The count of connections is held up until their calls have let go of the cache. */
static void cut(FrontEnd *front_end)
{
    Server *server = server_of(front_end);

    server->is_cut = true;
    front_end->connections++;
    while (!LIST_EMPTY(&server->clients))
        http2_link_close(LIST_FIRST(&server->clients)->link, NULL);
    http2_run(&server->http2);
    channels_close(server->channels);
    front_end->connections--;
}

static void server_free(FrontEnd *front_end)
{
    Server *server = server_of(front_end);

    channels_free(server->channels);
    free(server);
}

FrontEnd *grpc_server_new(Worker *worker)
{
    static const FrontEndMethods methods = {adopt, run, drain, cut, server_free};
    Server *server = xnew(Server);

    server->front_end.methods = &methods;
    server->worker = worker;
    http2_init(&server->http2, worker->loop, &worker->service->buffers);
    server->channels = channels_new(worker, &server->http2);
    return &server->front_end;
}
