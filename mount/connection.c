#include "mount/connection.h"

#include <netdb.h>
#include <stdio.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/lock.h"
#include "mount/reply_pipe.h"
#include "mount/requester.h"
#include "protocol/text.h"

#define IDLE_CONNECTIONS_MAX 32
#define HEAD_BYTES_MAX (64 * KIB)
#define HEAD_PIECE_BYTES KIB
#define RESPONSE_BYTES_MAX (16 * MIB)
#define FIRST_BUFFER_BYTES (MIB + HEAD_BYTES_MAX) /* Enough for any read. Only what is used takes memory. */
#define CHECK_MICROSECONDS 100000                 /* Between two looks at the requester. */
#define SILENCE_MAX (5 * MINUTE)                  /* Longer than the daemon tries GCS for. */

typedef struct Connection {
    Connections *owner;
    int fd;
    char *data; /* The response so far, and a NUL. */
    size_t size, capacity;
    bool may_pipe; /* The head is received in pieces, so that the body stays in the socket. */
    bool is_reusable;
    SLIST_ENTRY(Connection) link;
} Connection;

struct Connections {
    char *authority, *host, *port;
    Lock lock;
    SLIST_HEAD(, Connection) idle; /* The last used comes first, with its buffer still in the CPU's cache. */
    size_t idle_count;
};

Connections *connections_new(const char *authority)
{
    Connections *connections = xnew(Connections);
    bool is_ipv6 = *authority == '[';
    size_t host_length = strcspn(authority + is_ipv6, is_ipv6 ? "]" : ":");
    const char *colon = strchr(authority + is_ipv6 + host_length, ':');

    connections->authority = xstrdup(authority);
    connections->host = xstrndup(authority + is_ipv6, host_length);
    connections->port = xstrdup(colon ? colon + 1 : "80");
    return connections;
}

static void connection_free(Connection *connection)
{
    closep(&connection->fd);
    free(connection->data);
    free(connection);
}

static Connection *take_idle(Connections *connections)
{
    LOCK_SCOPE(&connections->lock);
    Connection *connection = SLIST_FIRST(&connections->idle);

    if (connection) {
        SLIST_REMOVE_HEAD(&connections->idle, link);
        connections->idle_count--;
    }
    return connection;
}

static bool keep_idle(Connection *connection)
{
    Connections *connections = connection->owner;
    LOCK_SCOPE(&connections->lock);

    if (connections->idle_count == IDLE_CONNECTIONS_MAX)
        return false;
    SLIST_INSERT_HEAD(&connections->idle, connection, link);
    connections->idle_count++;
    return true;
}

void connections_free(Connections *connections)
{
    for (Connection *connection; (connection = take_idle(connections));)
        connection_free(connection);
    free(connections->authority);
    free(connections->host);
    free(connections->port);
    free(connections);
}

const char *connections_authority(const Connections *connections)
{
    return connections->authority;
}

void response_clear(Response *response)
{
    Connection *connection = response->connection;

    if (connection && !(connection->is_reusable && keep_idle(connection)))
        connection_free(connection);
    headers_clear(&response->headers);
    *response = (Response){0};
}

static int fail(int cause)
{
    errno = cause;
    return -EIO;
}

/* After a call on a socket has failed. Returns 0 if it has only run into the socket's time-out, and may be repeated. */
static int wait_on(const Operation *operation, nsec_t since)
{
    if (errno != EAGAIN && errno != EINTR && errno != EINPROGRESS && errno != EALREADY)
        return -EIO;
    return clock_now() - since > SILENCE_MAX ? fail(ETIMEDOUT) : requester_check(operation);
}

static int connect_to(const Operation *operation, const struct addrinfo *address, Connection *connection)
{
    const struct timeval timeout = {.tv_usec = CHECK_MICROSECONDS};
    nsec_t since = clock_now();
    int r = 0;

    closep(&connection->fd);
    connection->fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection->fd < 0)
        return -EIO;
    setsockopt(connection->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    setsockopt(connection->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    while (r == 0 && connect(connection->fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EISCONN)
        r = wait_on(operation, since);
    return r;
}

static int open_connection(const Operation *operation, Connection *connection)
{
    const Connections *connections = connection->owner;
    struct addrinfo *addresses;
    int r = -EIO;

    if (getaddrinfo(connections->host, connections->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses))
        return fail(EHOSTUNREACH);
    for (const struct addrinfo *address = addresses; address && r == -EIO; address = address->ai_next)
        r = connect_to(operation, address, connection);
    freeaddrinfo(addresses);
    return r;
}

static int send_all(const Operation *operation, Connection *connection, const Buffer *request, nsec_t since)
{
    for (size_t sent = 0; sent < request->size;) {
        ssize_t count = send(connection->fd, request->data + sent, request->size - sent, MSG_NOSIGNAL);
        int r = count < 0 ? wait_on(operation, since) : 0;

        if (r < 0)
            return r;
        sent += (size_t)MAX(count, 0);
    }
    return 0;
}

static bool make_room(Connection *connection, uint64_t size)
{
    if (size > RESPONSE_BYTES_MAX)
        return false;
    if (size >= connection->capacity) {
        connection->capacity = MAX(2 * size, FIRST_BUFFER_BYTES);
        connection->data = xrealloc(connection->data, connection->capacity);
    }
    return true;
}

/* Until the buffer holds at least that many bytes. */
static int receive(const Operation *operation, Connection *connection, uint64_t size)
{
    if (!make_room(connection, size))
        return fail(EMSGSIZE);

    size_t end = MIN(connection->may_pipe ? size + HEAD_PIECE_BYTES : SIZE_MAX, connection->capacity - 1);
    for (nsec_t since = clock_now(); connection->size < size;) {
        ssize_t count = recv(connection->fd, connection->data + connection->size, end - connection->size, 0);
        int r = count > 0 ? 0 : count == 0 ? fail(ECONNRESET) : wait_on(operation, since);

        if (r < 0)
            return r;
        connection->size += (size_t)MAX(count, 0);
    }
    connection->data[connection->size] = '\0';
    return 0;
}

/* Receives the line that begins at the position, and moves that past it. Returns its length without its end. */
static ssize_t receive_line(const Operation *operation, Connection *connection, size_t *position)
{
    size_t start = *position;

    for (int r = receive(operation, connection, start + 1);; r = receive(operation, connection, connection->size + 1)) {
        if (r < 0)
            return r;

        const char *line = connection->data + start, *end = memmem(line, connection->size - start, "\r\n", 2);
        if (end) {
            *position += (size_t)(end - line) + 2;
            return end - line;
        }
    }
}

static int receive_head(const Operation *operation, Response *response, size_t *position)
{
    Connection *connection = response->connection;
    ssize_t length = receive_line(operation, connection, position);
    uint64_t status;

    if (length < 0)
        return (int)length;
    if (length < 12 || !startswith(connection->data, "HTTP/1.") ||
        !scan_u64(&(const char *){connection->data + 9}, &status))
        return fail(EPROTO);
    response->status = (int)status;

    for (size_t start = *position; (length = receive_line(operation, connection, position)) > 0; start = *position)
        headers_add_line(&response->headers, connection->data + start, (size_t)length);
    return (int)length;
}

/* Moves the chunks together, so that they begin where the first one's size was. */
static int receive_chunks(const Operation *operation, Connection *connection, size_t *position, size_t *ret_size)
{
    size_t start = *position, end = start;

    for (uint64_t size = 1; size > 0; end += size) {
        size_t line = *position;
        ssize_t length = receive_line(operation, connection, position);
        char *after;

        if (length < 0)
            return (int)length;
        size = strtoull(connection->data + line, &after, 16);
        if (length == 0 || after != connection->data + line + length || size > RESPONSE_BYTES_MAX)
            return fail(EPROTO);

        int r = receive(operation, connection, *position + size + 2);
        if (r < 0)
            return r;
        memmove(connection->data + end, connection->data + *position, size);
        *position += size + 2;
    }
    *ret_size = end - start;
    return 0;
}

static int receive_body(const Operation *operation, Response *response, size_t *position, size_t size)
{
    Connection *connection = response->connection;
    size_t start = *position, received = connection->size - start;

    *position += size;
    if (connection->may_pipe && response->status == 206 && make_room(connection, *position)) {
        response->is_piped = reply_pipe_fill(connection->fd, connection->data + start, &received, size);
        connection->size = start + received;
    }
    return receive(operation, connection, *position);
}

static int receive_response(const Operation *operation, bool has_body, Response *response)
{
    Connection *connection = response->connection;
    size_t position = 0, size = 0;

    int r = receive_head(operation, response, &position);
    if (r < 0)
        return r;

    size_t start = position;
    if (has_body && headers_have_token(&response->headers, "Transfer-Encoding", "chunked"))
        r = receive_chunks(operation, connection, &position, &size);
    else if (has_body && parse_number(headers_get(&response->headers, "Content-Length") ?: "", &size))
        r = receive_body(operation, response, &position, size);
    else if (has_body && response->status != 204)
        r = fail(EPROTO);
    if (r < 0)
        return r;

    connection->is_reusable =
        position == connection->size && !headers_have_token(&response->headers, "Connection", "close");
    connection->data[start + size] = '\0';
    response->body = (Slice){response->is_piped ? NULL : connection->data + start, size};
    return 0;
}

static int exchange_on(const Operation *operation, Connection *connection, const Buffer *request, Response *ret)
{
    *ret = (Response){.asked_at = clock_now(), .connection = connection};
    connection->size = 0;
    connection->is_reusable = false;

    int r = connection->fd < 0 ? open_connection(operation, connection) : 0;
    if (r == 0)
        r = send_all(operation, connection, request, ret->asked_at);
    return r < 0 ? r : receive_response(operation, !startswith(request->data, "HEAD "), ret);
}

int connections_exchange(const Operation *operation, const Buffer *request, bool may_pipe, Response *ret)
{
    Connections *connections = operation->mount->connections;

    for (;;) {
        Connection *kept = take_idle(connections), *connection = kept ?: xnew(Connection);

        if (!kept)
            *connection = (Connection){connections, .fd = -1};
        connection->may_pipe = may_pipe;

        int r = exchange_on(operation, connection, request, ret), cause = errno;
        if (r == 0)
            return 0;

        /* A kept connection may have been closed long ago, which says nothing about the daemon now. */
        bool was_closed = kept && r == -EIO && connection->size == 0 && cause != ETIMEDOUT;
        response_clear(ret);
        errno = cause;
        if (!was_closed)
            return r;
    }
}
