#include "daemon/tls/server.h"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/metrics.h"

#define RECORD_BYTES SSL3_RT_MAX_PLAIN_LENGTH
#define PAIR_BUFFER_BYTES ((int)(256 * KIB))
#define HANDSHAKE_PATIENCE (30 * SECOND)
/* For a client that does not take the last bytes. Until those, the front end behind keeps the time. */
#define ENDING_PATIENCE (3600 * SECOND)
/* The acceptor limits connections by their descriptors. The third is counted by the front end behind. */
#define DESCRIPTORS_PER_TUNNEL 2

typedef struct Server Server;

/* Plain bytes that have been read from one side, and that the other has not taken yet. */
typedef struct Pending {
    size_t start, end;
    char data[RECORD_BYTES];
} Pending;

typedef struct Tunnel {
    Server *server;
    LIST_ENTRY(Tunnel) link;
    Task arrival;
    Requester requester;
    SSL *ssl;
    Watch client;
    Watch plain; /* Its descriptor is -1 during the handshake. */
    Timer patience;
    bool has_input_ended;
    bool is_behind; /* The client's socket is full. That counts as a request, so a drain waits for it. */
    Pending input, output;
} Tunnel;

struct Server {
    FrontEnd front_end;
    Loop *loop;
    const TlsContext *context;
    FrontEnd *http, *grpc;
    bool is_cut;
    LIST_HEAD(, Tunnel) tunnels;
};

static void set_behind(Tunnel *tunnel, bool is_behind)
{
    if (is_behind && !tunnel->is_behind)
        tunnel->server->front_end.requests++;
    if (!is_behind && tunnel->is_behind)
        tunnel->server->front_end.requests--;
    tunnel->is_behind = is_behind;
}

static void close_tunnel(Tunnel *tunnel)
{
    Server *server = tunnel->server;

    set_behind(tunnel, false);
    timer_stop(server->loop, &tunnel->patience);
    loop_unwatch(server->loop, &tunnel->client);
    close(tunnel->client.fd);
    if (tunnel->plain.fd >= 0) {
        loop_unwatch(server->loop, &tunnel->plain);
        close(tunnel->plain.fd);
    }
    SSL_free(tunnel->ssl);
    /* The errors are the thread's, and would be taken for those of its next connection. */
    ERR_clear_error();
    job_unref(tunnel->requester.job);
    LIST_REMOVE(tunnel, link);
    free(tunnel);
    server->front_end.connections -= DESCRIPTORS_PER_TUNNEL;
}

static void on_impatience(Timer *timer)
{
    close_tunnel(CONTAINER_OF(timer, Tunnel, patience));
}

static bool must_wait(const Tunnel *tunnel, int result)
{
    int error = SSL_get_error(tunnel->ssl, result);

    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

/* The functions below go on until a socket would block, and return false once the tunnel must close. */

static bool pass_input(Tunnel *tunnel)
{
    Pending *input = &tunnel->input;

    while (!tunnel->has_input_ended) {
        if (input->start == input->end) {
            int count = SSL_read(tunnel->ssl, input->data, sizeof(input->data));

            if (count <= 0 && SSL_get_error(tunnel->ssl, count) != SSL_ERROR_ZERO_RETURN)
                return must_wait(tunnel, count);
            if (count <= 0) {
                tunnel->has_input_ended = true;
                return shutdown(tunnel->plain.fd, SHUT_WR) == 0;
            }
            input->start = 0;
            input->end = (size_t)count;
        }

        ssize_t sent = send(tunnel->plain.fd, input->data + input->start, input->end - input->start, 0);
        if (sent >= 0)
            input->start += (size_t)sent;
        else if (errno == EAGAIN)
            break;
        else
            tunnel->has_input_ended = true; /* The front end has closed, but its last response is still to be sent. */
    }
    return true;
}

static bool send_records(Tunnel *tunnel, bool *is_corked)
{
    Pending *output = &tunnel->output;

    for (;;) {
        if (output->end == 0) {
            ssize_t count = recv(tunnel->plain.fd, output->data, sizeof(output->data), 0);

            if (count < 0 && errno == EAGAIN)
                return true;
            if (count <= 0) {
                SSL_shutdown(tunnel->ssl);
                return false;
            }
            output->end = (size_t)count;
        }
        /* A segment for each record would cost more than encrypting it. */
        if (output->end == RECORD_BYTES && !*is_corked)
            *is_corked = setsockopt(tunnel->client.fd, IPPROTO_TCP, TCP_CORK, &(int){1}, sizeof(int)) == 0;

        int written = SSL_write(tunnel->ssl, output->data, (int)output->end);
        if (written <= 0)
            return must_wait(tunnel, written);
        output->end = 0;
    }
}

static bool pass_output(Tunnel *tunnel)
{
    bool is_corked = false, goes_on = send_records(tunnel, &is_corked);

    if (is_corked)
        setsockopt(tunnel->client.fd, IPPROTO_TCP, TCP_CORK, &(int){0}, sizeof(int));
    set_behind(tunnel, tunnel->output.end > 0);
    return goes_on;
}

static bool open_plain_side(Tunnel *tunnel)
{
    Server *server = tunnel->server;
    const uint8_t *protocol;
    unsigned length;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0) {
        log_warning_limited("dropped a TLS connection: %s", strerror(errno));
        return false;
    }
    for (size_t i = 0; i < ELEMENTSOF(pair); i++)
        setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &(int){PAIR_BUFFER_BYTES}, sizeof(int));

    SSL_get0_alpn_selected(tunnel->ssl, &protocol, &length);
    FrontEnd *behind = slice_equal((Slice){protocol, length}, (Slice){"h2", 2}) ? server->grpc : server->http;
    Requester requester = requester_copy(&tunnel->requester);
    behind->methods->adopt(behind, pair[1], &requester);
    timer_stop(server->loop, &tunnel->patience);
    tunnel->plain.fd = pair[0];
    return loop_watch(server->loop, &tunnel->plain, EPOLLIN | EPOLLOUT | EPOLLET) == 0;
}

static bool advance(Tunnel *tunnel)
{
    ERR_clear_error(); /* libcurl shares the thread's errors. */
    if (tunnel->plain.fd < 0) {
        int r = SSL_accept(tunnel->ssl);

        if (r <= 0 && must_wait(tunnel, r))
            return true;
        if (r <= 0) {
            metric_count(tls_handshakes_failed_total);
            log_warning_limited("a TLS handshake failed (%s). A job trusts the daemon's certificate only if `gcscache "
                                "run` or `gcscache env` has set it up on this machine",
                                ERR_reason_error_string(ERR_peek_error()) ?: "the client left");
            return false;
        }
        if (!open_plain_side(tunnel))
            return false;
    }
    return pass_input(tunnel) && pass_output(tunnel);
}

static void on_client(Watch *watch, uint32_t events)
{
    Tunnel *tunnel = CONTAINER_OF(watch, Tunnel, client);

    if (!advance(tunnel) || (events & (EPOLLERR | EPOLLHUP)))
        close_tunnel(tunnel);
}

static void on_plain(Watch *watch, uint32_t events)
{
    Tunnel *tunnel = CONTAINER_OF(watch, Tunnel, plain);

    if (!advance(tunnel))
        close_tunnel(tunnel);
    else if (events & EPOLLHUP)
        timer_start(tunnel->server->loop, &tunnel->patience, ENDING_PATIENCE, on_impatience);
}

static void arrive(Task *task)
{
    Tunnel *tunnel = CONTAINER_OF(task, Tunnel, arrival);
    Server *server = tunnel->server;

    LIST_INSERT_HEAD(&server->tunnels, tunnel, link);
    setsockopt(tunnel->client.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    timer_start(server->loop, &tunnel->patience, HANDSHAKE_PATIENCE, on_impatience);
    tunnel->ssl = SSL_new(server->context->ssl);
    if (server->is_cut || !tunnel->ssl || !SSL_set_fd(tunnel->ssl, tunnel->client.fd) ||
        loop_watch(server->loop, &tunnel->client, EPOLLIN | EPOLLOUT | EPOLLET) < 0)
        close_tunnel(tunnel);
}

static Server *server_of(FrontEnd *front_end)
{
    return CONTAINER_OF(front_end, Server, front_end);
}

static void adopt(FrontEnd *front_end, int fd, const Requester *requester)
{
    Tunnel *tunnel = xnew(Tunnel);

    tunnel->server = server_of(front_end);
    tunnel->requester = *requester;
    tunnel->requester.uses_tls = true;
    tunnel->client = (Watch){on_client, fd};
    tunnel->plain = (Watch){on_plain, -1};
    front_end->connections += DESCRIPTORS_PER_TUNNEL;
    loop_post(tunnel->server->loop, &tunnel->arrival, arrive);
}

static nsec_t run(FrontEnd *front_end)
{
    return FOREVER;
}

/* A tunnel ends with the connection behind it. */
static void drain(FrontEnd *front_end)
{
}

static void cut(FrontEnd *front_end)
{
    Server *server = server_of(front_end);

    server->is_cut = true;
    for (Tunnel *tunnel = LIST_FIRST(&server->tunnels), *next; tunnel; tunnel = next) {
        next = LIST_NEXT(tunnel, link);
        /* A response that has only just been finished is still in the pair. */
        if (tunnel->plain.fd >= 0)
            pass_output(tunnel);
        close_tunnel(tunnel);
    }
}

static void server_free(FrontEnd *front_end)
{
    free(server_of(front_end));
}

FrontEnd *tls_server_new(Loop *loop, const TlsContext *context, FrontEnd *http, FrontEnd *grpc)
{
    static const FrontEndMethods methods = {adopt, run, drain, cut, server_free};
    Server *server = xnew(Server);

    *server = (Server){.front_end.methods = &methods, .loop = loop, .context = context, .http = http, .grpc = grpc};
    return &server->front_end;
}
