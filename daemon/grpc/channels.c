#include "daemon/grpc/channels.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/log.h"
#include "upstream/dial.h"

/* GCS limits each connection's bandwidth, so streams are spread over this many before any is shared. */
#define SPREAD 4
/* Google's front ends close a connection that has been idle for about 4 minutes. */
#define IDLE_MAX (2 * MINUTE)
#define UNACKNOWLEDGED_MAX (2 * MINUTE)

typedef struct Channel {
    Channels *channels;
    Http2Link *link;
    Dial *dial; /* Until it is connected. */
    LIST_ENTRY(Channel) entry;
} Channel;

struct Channels {
    Worker *worker;
    Http2 *http2;
    UpstreamAddress address;
    SSL_CTX *tls; /* Made when first needed, since reading the authorities is slow. */
    LIST_HEAD(, Channel) list;

    Task token_task;
    bool awaits_token;
    LIST_HEAD(, TokenWaiter) token_waiters;
};

Channels *channels_new(Worker *worker, Http2 *http2)
{
    Channels *channels = xnew(Channels);

    channels->worker = worker;
    channels->http2 = http2;
    channels->address = upstream_address_parse(worker->service->settings->upstream);
    return channels;
}

void channels_close(Channels *channels)
{
    while (!LIST_EMPTY(&channels->list))
        http2_link_close(LIST_FIRST(&channels->list)->link, NULL);
}

void channels_free(Channels *channels)
{
    assert(LIST_EMPTY(&channels->list));
    while (channels->awaits_token)
        loop_run_once(channels->worker->loop, 0);
    SSL_CTX_free(channels->tls);
    upstream_address_clear(&channels->address);
    free(channels);
}

void channels_begin_headers(const Channels *channels, const char *path, Headers *headers)
{
    headers_add(headers, ":method", "POST");
    headers_add(headers, ":scheme", channels->address.has_tls ? "https" : "http");
    headers_add(headers, ":authority", channels->address.authority);
    headers_add(headers, ":path", path);
}

/* If the authorities cannot be read, no certificate is trusted. */
static SSL_CTX *make_tls_context(const char *ca_file)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());

    assert(context);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_alpn_protos(context, (const uint8_t *)"\2h2", 3);
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN); /* As libcurl does. */
    if (ca_file)
        SSL_CTX_load_verify_file(context, ca_file);
    else
        SSL_CTX_set_default_verify_paths(context);
    return context;
}

static SSL *begin_tls(Channels *channels, int fd)
{
    const char *host = channels->address.host;

    if (!channels->tls)
        channels->tls = make_tls_context(channels->worker->service->settings->ca_file);

    SSL *tls = SSL_new(channels->tls);
    assert(tls);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host)) {
        if (!SSL_set1_host(tls, host))
            abort();
        SSL_set_tlsext_host_name(tls, host);
    }
    SSL_set_fd(tls, fd);
    SSL_set_connect_state(tls);
    return tls;
}

static void on_dialled(void *owner, int fd, const char *failure)
{
    Channel *channel = owner;
    Channels *channels = channel->channels;

    channel->dial = NULL;
    if (fd < 0) {
        http2_link_close(channel->link, failure);
        return;
    }
    /* A stream may rightly be silent for hours, so only TCP can tell that GCS is gone. */
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){UNACKNOWLEDGED_MAX / MILLISECOND}, sizeof(int));
    http2_link_attach(channel->link, fd, channels->address.has_tls ? begin_tls(channels, fd) : NULL,
                      channels->worker->service->settings->stall_timeout);
}

static void on_closed(void *owner, const char *failure)
{
    Channel *channel = owner;

    if (failure)
        log_warning_limited("a gRPC connection to %s failed: %s", channel->channels->address.authority, failure);
    dial_cancel(channel->dial);
    LIST_REMOVE(channel, entry);
    free(channel);
}

Http2Link *channels_choose(Channels *channels)
{
    static const Http2LinkHandler handler = {.closed = on_closed};
    Channel *channel, *best = NULL;
    size_t usable = 0;

    LIST_FOREACH (channel, &channels->list, entry) {
        if (!http2_link_takes_stream(channel->link))
            continue;
        usable++;
        if (!best || http2_link_stream_count(channel->link) <= http2_link_stream_count(best->link))
            best = channel;
    }
    if (best && (usable >= SPREAD || http2_link_stream_count(best->link) == 0))
        return best->link;

    channel = xnew(Channel);
    channel->channels = channels;
    channel->link = http2_link_new(channels->http2, &handler, channel, IDLE_MAX);
    channel->dial = dial_start(channels->worker->upstream, &channels->address, on_dialled, channel);
    LIST_INSERT_HEAD(&channels->list, channel, entry);
    return channel->link;
}

void token_waiter_withdraw(TokenWaiter *waiter)
{
    if (TAKE_PTR(waiter->stream))
        LIST_REMOVE(waiter, entry);
}

static void on_token(Task *task)
{
    Channels *channels = CONTAINER_OF(task, Channels, token_task);

    channels->awaits_token = false;
    for (TokenWaiter *waiter; (waiter = LIST_FIRST(&channels->token_waiters));) {
        stream_wake(waiter->stream);
        token_waiter_withdraw(waiter);
    }
}

int channels_get_token(Channels *channels, TokenWaiter *waiter, Stream *stream, char **ret)
{
    if (!channels->awaits_token) {
        channels->token_task = (Task){.run = on_token, .loop = channels->worker->loop};

        int r = credentials_get(channels->worker->service->credentials, &channels->token_task, ret);
        if (r != 0)
            return r;
        channels->awaits_token = true;
    }
    if (!waiter->stream)
        LIST_INSERT_HEAD(&channels->token_waiters, waiter, entry);
    waiter->stream = stream;
    return 0;
}
