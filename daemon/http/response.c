#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/http/connection.h"
#include "daemon/service/service.h"

/* libmicrohttpd allocates a buffer for each streamed response. The small one counts as part of its connection. */
#define STREAM_BUFFER (256 * KIB)
#define SMALL_STREAM_BUFFER (16 * KIB)

#define UNSENT_BYTES_MAX (512 * KIB)
#define CORKED_BYTES_MAX (512 * KIB)

void connection_set_corked(Connection *connection, bool is_corked)
{
    if (connection->is_corked == is_corked)
        return;
    connection->is_corked = is_corked;
    setsockopt(connection_socket(connection), IPPROTO_TCP, TCP_CORK, &(int){is_corked}, sizeof(int));
}

void connection_set_follows_client(Connection *connection, bool follows_client)
{
    if (connection->follows_client == follows_client)
        return;
    connection->follows_client = follows_client;
    setsockopt(connection_socket(connection), IPPROTO_TCP, TCP_NOTSENT_LOWAT,
               &(int){follows_client ? UNSENT_BYTES_MAX : 0}, sizeof(int));
}

void exchange_follow_client(Exchange *exchange)
{
    connection_set_follows_client(connection_of(exchange), true);
}

void connection_set_reset_on_close(Connection *connection, bool resets)
{
    setsockopt(connection_socket(connection), SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = resets},
               sizeof(struct linger));
}

static void set_body(Exchange *exchange, struct MHD_Response *response, uint64_t fixed_size)
{
    Connection *connection = connection_of(exchange);

    assert(!connection->response && !connection->has_responded);
    connection->response = response;
    connection->fixed_size = exchange->request->is_head ? 0 : fixed_size;
}

void exchange_body_copy(Exchange *exchange, const void *data, size_t size)
{
    set_body(
        exchange,
        MHD_create_response_from_buffer(size, (void *)data, size > 0 ? MHD_RESPMEM_MUST_COPY : MHD_RESPMEM_PERSISTENT),
        size);
}

void exchange_body_pieces(Exchange *exchange, const struct iovec *pieces, size_t count)
{
    _Static_assert(sizeof(struct MHD_IoVec) == sizeof(struct iovec), "both are a pointer and a size");
    uint64_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += pieces[i].iov_len;
    set_body(exchange, MHD_create_response_from_iovec((const struct MHD_IoVec *)pieces, count, NULL, NULL), size);
}

static ssize_t read_body(void *context, uint64_t position, char *buffer, size_t size)
{
    Connection *connection = context;
    Exchange *exchange = &connection->exchange;

    if (connection->is_waiting)
        return 0;

    ssize_t count = exchange->handler->read(exchange, buffer, size);
    if (count == BODY_WAIT)
        connection_wait(connection);
    if (count > 0)
        account_send(&connection->account, (uint64_t)count);
    if (count >= 0)
        return count;
    return count == BODY_END ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

void exchange_body_stream(Exchange *exchange, uint64_t size)
{
    Connection *connection = connection_of(exchange);
    Budget *buffers = &exchange->worker->service->buffers;
    uint64_t buffer_size = exchange->request->is_head ? 1 : CLAMP(size, 1, STREAM_BUFFER);

    /* Speed is all that the large buffer buys, so half of the budget stays for what cannot do without. */
    if (buffer_size > SMALL_STREAM_BUFFER) {
        if (budget_left(buffers) > buffers->limit / 2 && budget_take(buffers, buffer_size))
            connection->buffer_charge = buffer_size;
        else
            buffer_size = SMALL_STREAM_BUFFER;
    }

    /* From the start, so that it also holds if the daemon is killed. */
    connection->ends_by_closing = size == BODY_SIZE_UNKNOWN && connection->is_http_1_0 && !exchange->request->is_head;
    if (connection->ends_by_closing)
        connection_set_reset_on_close(connection, true);
    set_body(exchange,
             MHD_create_response_from_callback(size == BODY_SIZE_UNKNOWN ? MHD_SIZE_UNKNOWN : size, buffer_size,
                                               read_body, connection, NULL),
             0);

    /* libmicrohttpd would send the last chunk even after HEAD. This makes it close instead. */
    if (size == BODY_SIZE_UNKNOWN && exchange->request->is_head && connection->response)
        MHD_set_response_options(connection->response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
}

/* Takes the place of libc's. A completion of io_uring cuts sendfile() short as a signal would, and libmicrohttpd takes
 * any short count for a full socket, whose next edge then never comes. */
__attribute__((visibility("default"))) ssize_t sendfile64(int out_fd, int in_fd, off64_t *offset, size_t count)
{
    size_t sent = 0;

    while (sent < count) {
        ssize_t r = syscall(SYS_sendfile, out_fd, in_fd, offset, count - sent);

        if (r <= 0)
            return sent > 0 ? (ssize_t)sent : r;
        sent += (size_t)r;
    }
    return (ssize_t)sent;
}

bool exchange_body_file(Exchange *exchange, int fd, uint64_t offset, uint64_t size, void (*release)(void *pages),
                        void *pages)
{
    Connection *connection = connection_of(exchange);
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    struct MHD_Response *response = copy < 0 ? NULL : MHD_create_response_from_fd_at_offset64(size, copy, offset);

    if (!response) {
        closep(&copy);
        return false;
    }
    set_body(exchange, response, size);
    connection->release_pages = release;
    connection->pages = pages;

    /* libmicrohttpd would send the headers in a packet of their own, which costs as much as 64 KiB of the file. */
    if (size <= CORKED_BYTES_MAX)
        connection_set_corked(connection, true);
    return true;
}

void exchange_add_header(void *exchange, const char *name, const char *value)
{
    Connection *connection = connection_of(exchange);

    /* libmicrohttpd refuses an empty value, and clients trim a space. */
    if (connection->response && !strchr(name, ':'))
        MHD_add_response_header(connection->response, name, *value ? value : " ");
}

void exchange_set_outcome(Exchange *exchange, Outcome outcome)
{
    exchange->outcome = outcome;
    exchange->has_outcome = true;
    account_set_outcome(&connection_of(exchange)->account, outcome);
}

/* libmicrohttpd would make one for every response with gmtime_r(), which takes a lock that all threads share. */
static const char *current_date(Server *server)
{
    time_t now = time(NULL);

    if (now != server->date_seconds)
        http_date_format((uint32_t)now, server->date);
    server->date_seconds = now;
    return server->date;
}

void exchange_send(Exchange *exchange, int status)
{
    /* As in RFC 9211. */
    static const char *const cache_statuses[TIMED_OUTCOMES] = {[OUTCOME_HIT] = "gcscache; hit",
                                                               [OUTCOME_REVALIDATED] = "gcscache; fwd=stale",
                                                               [OUTCOME_MISS] = "gcscache; fwd=uri-miss",
                                                               [OUTCOME_FORWARDED] = "gcscache; fwd=bypass"};
    Connection *connection = connection_of(exchange);

    if (exchange->has_outcome)
        exchange_add_header(exchange, "Cache-Status", cache_statuses[exchange->outcome]);
    exchange_add_header(exchange, "Date", current_date(connection->server));
    if (connection->server->is_draining)
        exchange_add_header(exchange, "Connection", "close");

    struct MHD_Response *response = TAKE_PTR(connection->response);
    account_respond(&connection->account, status);
    account_send(&connection->account, connection->fixed_size);
    connection->has_responded = true;
    connection->has_failed = !response || MHD_queue_response(connection->handle, (unsigned)status, response) != MHD_YES;
    if (response)
        MHD_destroy_response(response);
}

void exchange_note_served(Exchange *exchange, Tier tier, uint64_t bytes)
{
    account_serve(&connection_of(exchange)->account, tier, bytes);
}

void exchange_send_reply(Exchange *exchange, Reply *reply)
{
    exchange_body_copy(exchange, reply->body.data, reply->body.size);
    for (size_t i = 0; i < reply->headers.count; i++)
        exchange_add_header(exchange, reply->headers.items[i].name, reply->headers.items[i].value);
    exchange_send(exchange, reply->status);
    reply_clear(reply);
}

void exchange_send_error(Exchange *exchange, int status, const char *message)
{
    Reply reply = {0};

    reply_error(exchange->request, status, message, &reply);
    exchange_send_reply(exchange, &reply);
}
