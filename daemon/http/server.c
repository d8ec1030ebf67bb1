#include <unistd.h>

#include "base/metrics.h"
#include "daemon/http/connection.h"
#include "daemon/http/head.h"
#include "daemon/service/service.h"

/* Holds a request's head and a response's. libmicrohttpd zeroes all of it after every request, so more is slower. */
#define CONNECTION_MEMORY (48 * KIB)
#define IDLE_SECONDS 3600U
#define HANGUP_REPEAT (250 * MILLISECOND)

/* In a pass, libmicrohttpd takes each connection one step. These are enough to send a block before the loop checksums
 * the next one, which would push it out of the CPU's cache. */
#define PASSES_PER_TURN 4

/* A connection that waits without being suspended is asked again in every pass, and keeps the loop awake. A busy worker
 * makes few passes while a disk reads, and an idle one soon gets through these. */
#define LINGER_PASSES (3 * PASSES_PER_TURN)

typedef struct Arrival {
    Server *server;
    int fd;
    Requester requester;
    Task task;
    LIST_ENTRY(Arrival) link;
} Arrival;

static Connection *find_connection(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void release_pages(Connection *connection)
{
    if (connection->pages)
        connection->release_pages(TAKE_PTR(connection->pages));
}

/* libmicrohttpd begins each pass with the connections that have a timeout of their own, before it reads from any. */
static void set_goes_first(Connection *connection, bool goes_first)
{
    if (connection->goes_first == goes_first)
        return;
    connection->goes_first = goes_first;
    MHD_set_connection_option(connection->handle, MHD_CONNECTION_OPTION_TIMEOUT, IDLE_SECONDS + goes_first);
}

void connection_wait(Connection *connection)
{
    if (!connection->is_waiting)
        account_wait(&connection->account);
    connection->is_waiting = true;

    if (connection->linger_passes > 0)
        connection->linger_passes--;
    else if (!connection->is_suspended) {
        /* Once resumed, respond before libmicrohttpd reads again: it would take a half-closed client for gone. From 1.0
         * on, this cannot be arranged during the suspension. */
        if (!connection->has_responded)
            set_goes_first(connection, true);
        MHD_suspend_connection(connection->handle);
        connection->is_suspended = true;
    }
}

Account *exchange_account(Exchange *exchange)
{
    return &connection_of(exchange)->account;
}

char *exchange_base_url(const Exchange *exchange)
{
    return xasprintf("%s://%s", exchange->uses_tls ? "https" : "http", exchange->host);
}

void exchange_linger(Exchange *exchange)
{
    connection_of(exchange)->linger_passes = LINGER_PASSES;
}

static void stop_waiting(Connection *connection)
{
    if (connection->is_waiting)
        account_resume(&connection->account);
    connection->is_waiting = false;
    connection->linger_passes = 0;
}

void exchange_wake(Exchange *exchange)
{
    Connection *connection = connection_of(exchange);

    stop_waiting(connection);
    if (connection->is_suspended)
        MHD_resume_connection(connection->handle);
    connection->is_suspended = false;
    connection->server->has_work = true;
}

void exchange_hand_over(Exchange *exchange, const Handler *handler, void *state)
{
    if (exchange->handler && exchange->handler->finish)
        exchange->handler->finish(exchange);
    exchange->handler = handler;
    exchange->state = state;
}

/* The only place where the target is still as the client sent it. */
static void *on_target(void *context, const char *target, struct MHD_Connection *handle)
{
    Connection *connection = find_connection(handle);

    release_pages(connection);
    connection->target.size = 0;
    buffer_append_text(&connection->target, target);
    return connection;
}

static size_t leave_escaped(void *context, struct MHD_Connection *handle, char *text)
{
    return strlen(text);
}

static enum MHD_Result collect_header(void *context, enum MHD_ValueKind kind, const char *name, const char *value)
{
    Header **next = context;

    *(*next)++ = (Header){name, value ? value : ""};
    return MHD_YES;
}

static void begin_exchange(Connection *connection, const char *method, const char *path, const char *version)
{
    size_t count = (size_t)MHD_get_connection_values(connection->handle, MHD_HEADER_KIND, NULL, NULL);
    Header *headers = xmalloc((count + 1) * sizeof(Header)), *next = headers;

    MHD_get_connection_values(connection->handle, MHD_HEADER_KIND, collect_header, &next);
    connection->exchange = (Exchange){.worker = connection->server->worker,
                                      .uses_tls = connection->account.requester.uses_tls,
                                      .request = request_parse(method, connection->target.data, headers, count)};
    connection->headers = headers;
    connection->is_http_1_0 = streq(version, MHD_HTTP_VERSION_1_0);
    connection->has_responded = connection->has_failed = connection->ends_by_closing = false;
    metric_count(requests_total);
    metric_add(requests_active, 1);
    connection->server->front_end.requests++;
    account_begin(&connection->account, connection->exchange.request);
    if (head_is_ambiguous(connection->handle, method, path, version, connection->exchange.request)) {
        metric_count(requests_refused_total);
        exchange_send_error(&connection->exchange, 400, "The request has a NUL, or a folded or nameless header.");
    } else if (connection->is_http_1_0 && connection->exchange.uses_tls) {
        /* HTTP/1.0 may end a body by closing, and no reset passes through TLS to say that it was cut. */
        metric_count(requests_refused_total);
        exchange_send_error(&connection->exchange, 505, "Over TLS, use HTTP/1.1.");
    } else
        connection->server->router(&connection->exchange);
}

/* After a short read libmicrohttpd awaits the socket's next edge, which never comes if the client's FIN was already
 * queued behind those bytes. shutdown() makes one, and leaves what is queued readable. */
static void repeat_hangup(Timer *timer)
{
    Connection *connection = CONTAINER_OF(timer, Connection, hangup_repeat);

    shutdown(connection->hangup.fd, SHUT_RD);
    timer_start(connection->server->worker->loop, timer, HANGUP_REPEAT, repeat_hangup);
}

static void on_hangup(Watch *watch, uint32_t events)
{
    Connection *connection = CONTAINER_OF(watch, Connection, hangup);

    timer_start(connection->server->worker->loop, &connection->hangup_repeat, HANGUP_REPEAT, repeat_hangup);
}

/* libmicrohttpd does not offer what is left until more arrives, so all is taken or the connection sleeps. */
static void offer_body(Connection *connection, const char *data, size_t *size)
{
    Exchange *exchange = &connection->exchange;

    while (*size > 0) {
        size_t taken = exchange->handler->take ? exchange->handler->take(exchange, data, *size) : *size;

        if (taken == 0) {
            connection_wait(connection);
            return;
        }
        account_receive(&connection->account, taken);
        data += taken;
        *size -= taken;
    }
}

static void ask_for_response(Connection *connection)
{
    Exchange *exchange = &connection->exchange;

    for (const Handler *asked = NULL; exchange->handler != asked && !connection->has_responded;) {
        asked = exchange->handler;
        asked->respond(exchange);
    }
    if (!connection->has_responded)
        connection_wait(connection);
}

/* Called once for the head, then for each piece of the body, then without one until there is a response. A response
 * in the first call closes the connection, and a suspension there repeats the call. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *handle, const char *path, const char *method,
                                  const char *version, const char *data, size_t *size, void **request_context)
{
    Connection *connection = *request_context;

    set_goes_first(connection, false);
    if (!connection->exchange.request)
        begin_exchange(connection, method, path, version);
    else if (connection->has_responded)
        *size = 0;
    else if (connection->is_waiting)
        connection_wait(connection);
    else if (*size > 0)
        offer_body(connection, data, size);
    else
        ask_for_response(connection);
    return connection->has_failed ? MHD_NO : MHD_YES;
}

static void end_exchange(Connection *connection, bool is_complete)
{
    Exchange *exchange = &connection->exchange;

    if (!exchange->request)
        return;
    if (is_complete) {
        connection_set_corked(connection, false);
        connection_set_follows_client(connection, false);
    }
    exchange_hand_over(exchange, NULL, NULL);
    stop_waiting(connection);
    account_end(&connection->account, is_complete);
    exchange->request = request_free(exchange->request);
    free(TAKE_PTR(connection->headers));
    if (connection->buffer_charge > 0)
        budget_give(&exchange->worker->service->buffers, connection->buffer_charge);
    connection->buffer_charge = 0;
    metric_subtract(requests_active, 1);
    connection->server->front_end.requests--;
}

/* A connection that libmicrohttpd ends while it asks for a body keeps its socket until all older ones are gone. */
static void close_in_next_pass(Connection *connection)
{
    set_goes_first(connection, true);
    connection->server->has_work = true;
}

static void on_request_end(void *context, struct MHD_Connection *handle, void **request_context,
                           enum MHD_RequestTerminationCode reason)
{
    Connection *connection = TAKE_PTR(*request_context);
    bool is_complete = reason == MHD_REQUEST_TERMINATED_COMPLETED_OK;

    if (!connection)
        return;
    end_exchange(connection, is_complete);
    if (is_complete && connection->ends_by_closing)
        connection_set_reset_on_close(connection, false);
    if (!is_complete || connection->ends_by_closing)
        close_in_next_pass(connection);
}

static Arrival *find_arrival(const Server *server, int fd)
{
    Arrival *arrival = LIST_FIRST(&server->arrivals);

    while (arrival && arrival->fd != fd)
        arrival = LIST_NEXT(arrival, link);
    return arrival;
}

static void arrival_free(Arrival *arrival)
{
    if (!arrival)
        return;
    LIST_REMOVE(arrival, link);
    requester_clear(&arrival->requester);
    free(arrival);
}

static void on_connection(void *context, struct MHD_Connection *handle, void **socket_context,
                          enum MHD_ConnectionNotificationCode event)
{
    Server *server = context;
    Connection *connection = *socket_context;

    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        connection = *socket_context = xnew(Connection);
        connection->server = server;
        connection->handle = handle;
        Arrival *arrival = find_arrival(server, connection_socket(connection));
        account_open(&connection->account, &server->worker->accounting, &arrival->requester);
        arrival_free(arrival);
        connection->hangup = (Watch){on_hangup, connection_socket(connection)};
        loop_watch(server->worker->loop, &connection->hangup, EPOLLRDHUP | EPOLLONESHOT);
        LIST_INSERT_HEAD(&server->connections, connection, link);
        server->front_end.connections++;
        metric_add(connections_open, 1);
    } else if (connection) {
        end_exchange(connection, false);
        loop_unwatch(server->worker->loop, &connection->hangup);
        timer_stop(server->worker->loop, &connection->hangup_repeat);
        release_pages(connection);
        LIST_REMOVE(connection, link);
        account_close(&connection->account);
        buffer_clear(&connection->target);
        free(connection);
        server->front_end.connections--;
        metric_subtract(connections_open, 1);
    }
}

static void on_events(Watch *watch, uint32_t events)
{
    CONTAINER_OF(watch, Server, events)->has_work = true;
}

static Server *server_of(FrontEnd *front_end)
{
    return CONTAINER_OF(front_end, Server, front_end);
}

static void server_free(FrontEnd *front_end)
{
    Server *server = server_of(front_end);

    loop_unwatch(server->worker->loop, &server->events);
    MHD_stop_daemon(server->daemon);
    for (Arrival *arrival = LIST_FIRST(&server->arrivals), *next; arrival; arrival = next) {
        next = LIST_NEXT(arrival, link);
        arrival_free(arrival);
    }
    free(server);
}

static void add_connection(Task *task)
{
    Arrival *arrival = CONTAINER_OF(task, Arrival, task);
    Server *server = arrival->server;
    SocketAddress peer = arrival->requester.peer;
    int fd = arrival->fd;

    /* libmicrohttpd announces a connection at once or in its next pass, by its version, and never one that it drops. */
    arrival_free(find_arrival(server, fd));
    LIST_INSERT_HEAD(&server->arrivals, arrival, link);
    if (server->is_cut)
        close(fd);
    else
        MHD_add_connection(server->daemon, fd, &peer.any,
                           peer.any.sa_family == AF_INET ? sizeof(peer.v4) : sizeof(peer.v6));
    server->has_work = true;
    server->front_end.connections--;
}

static void adopt(FrontEnd *front_end, int fd, const Requester *requester)
{
    Server *server = server_of(front_end);
    Arrival *arrival = xnew(Arrival);

    *arrival = (Arrival){.server = server, .fd = fd, .requester = *requester};
    server->front_end.connections++;
    loop_post(server->worker->loop, &arrival->task, add_connection);
}

/* FOREVER if nothing is due. */
static nsec_t time_until_due(Server *server)
{
    MHD_UNSIGNED_LONG_LONG milliseconds;

    return MHD_get_timeout(server->daemon, &milliseconds) == MHD_YES ? milliseconds * MILLISECOND : FOREVER;
}

static nsec_t run(FrontEnd *front_end)
{
    Server *server = server_of(front_end);

    for (int pass = 0; pass < PASSES_PER_TURN && (server->has_work || time_until_due(server) == 0); pass++) {
        server->has_work = false;
        MHD_run(server->daemon);
    }
    return server->has_work ? 0 : time_until_due(server);
}

static void drain(FrontEnd *front_end)
{
    server_of(front_end)->is_draining = true;
}

static void cut(Connection *connection)
{
    /* Dissolving a TCP connection resets it, and leaves the descriptor to libmicrohttpd. */
    if (!connection->ends_by_closing ||
        connect(connection_socket(connection), &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) < 0)
        shutdown(connection_socket(connection), SHUT_RDWR);
}

static void cut_all(FrontEnd *front_end)
{
    Server *server = server_of(front_end);
    Connection *connection;

    server->is_cut = true;
    LIST_FOREACH (connection, &server->connections, link)
        cut(connection);
}

FrontEnd *http_server_new(Worker *worker, Router router)
{
    static const FrontEndMethods methods = {adopt, run, drain, cut_all, server_free};
    _cleanup_free_ Server *server = xnew(Server);

    *server = (Server){.front_end.methods = &methods, .worker = worker, .router = router};

    /* Without being told about SIGPIPE, it silently replaces sendfile() with small reads. */
    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_TURBO | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
            MHD_USE_SUPPRESS_DATE_NO_CLOCK,
        0, NULL, NULL, on_request, server,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, server,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_end, server,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT32_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_END);
    // clang-format on
    if (!server->daemon)
        return NULL;

    server->events = (Watch){on_events, MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd};
    if (loop_watch(worker->loop, &server->events, EPOLLIN) < 0) {
        MHD_stop_daemon(server->daemon);
        return NULL;
    }
    return &TAKE_PTR(server)->front_end;
}
