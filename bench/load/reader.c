#include "bench/load/reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#define SKIM_READ_SIZE (6 * KIB) /* A head and a small object. */
#define SKIM_SKIP_SIZE MIB

static bool try_to_connect(Reader *reader, uint16_t port, SSL_CTX *tls_context)
{
    struct sockaddr_in address = wire_loopback_address(port);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    reader->wire = (Wire){.fd = fd};
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
           wire_open(&reader->wire, fd, tls_context) && fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

void reader_connect(Reader *reader, uint16_t port, SSL_CTX *tls_context)
{
    /* A reader that retries finds out with its first request. */
    if (!try_to_connect(reader, port, tls_context) && !reader->workload->retries)
        die("cannot connect to port %u: %m", port);
}

static bool reads_ranges(const Reader *reader)
{
    return reader->workload->piece_size < reader->workload->object_size;
}

static void fail(Reader *reader, const char *problem, const char *head)
{
    if (!reader->workload->counts_failures)
        die("%s: %s\n%s", reader->piece.name, problem, head);
    reader->workload->failures++;
    reader->state = READER_FAILED;
}

static void send_request(Reader *reader)
{
    const Piece *piece = &reader->piece;
    char range[64] = "", request[NAME_LIMIT + 256];
    if (reads_ranges(reader) && reader->workload->take > 0)
        snprintf(range, sizeof(range), "Range: bytes=%" PRIu64 "-\r\n", piece->offset);
    else if (reads_ranges(reader))
        snprintf(range, sizeof(range), "Range: bytes=%" PRIu64 "-%" PRIu64 "\r\n", piece->offset, piece->end - 1);
    int size = snprintf(request, sizeof(request),
                        "GET /bench/%s HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: gcscache-bench\r\n"
                        "Accept: */*\r\nAccept-Encoding: gzip\r\n%s\r\n",
                        piece->name, range);

    reader->state = READER_AWAITING_HEAD;
    reader->head_size = 0;
    if (!wire_send(&reader->wire, request, (size_t)size))
        fail(reader, "cannot send the request", "");
}

bool reader_request(Reader *reader)
{
    if (!workload_next(reader->workload, reader->number, &reader->piece))
        return false;
    send_request(reader);
    return true;
}

void reader_retry(Reader *reader, uint16_t port, SSL_CTX *tls_context)
{
    wire_close(&reader->wire);
    reader_connect(reader, port, tls_context);
    reader->workload->bytes_read -= reader->piece.offset - reader->piece.start;
    reader->piece.offset = reader->piece.start;
    send_request(reader);
}

static void check_head(Reader *reader)
{
    const Workload *workload = reader->workload;
    uint64_t asked = workload->take > 0 ? workload->object_size - reader->piece.offset : workload->piece_size;
    const char *length = head_value(reader->head, "\r\nContent-Length:");

    if (!startswith(reader->head, reads_ranges(reader) ? "HTTP/1.1 206" : "HTTP/1.1 200") || !length ||
        strtoull(length, NULL, 10) != asked)
        fail(reader, "wrong status or length:", reader->head);
}

/* Returns how many of the bytes belong to the head. */
static size_t take_head(Reader *reader, const char *data, size_t size)
{
    size_t earlier = reader->head_size;
    size_t taken = MIN(size, WIRE_HEAD_LIMIT - 1 - earlier);

    memcpy(reader->head + earlier, data, taken);
    reader->head_size += taken;
    reader->head[reader->head_size] = '\0';

    char *blank_line = strstr(reader->head, "\r\n\r\n");
    if (!blank_line) {
        if (taken < size)
            die("%s: the head of the reply is too long", reader->piece.name);
        return size;
    }
    *blank_line = '\0';
    reader->state = READER_AWAITING_BODY;
    check_head(reader);
    return (size_t)(blank_line + 4 - reader->head) - earlier;
}

/* Has the kernel drop bytes without copying them, but never the last of a piece. */
static void skip_some_body(Reader *reader)
{
    Piece *piece = &reader->piece;
    if (reader->state != READER_AWAITING_BODY || piece->end - piece->offset <= SKIM_READ_SIZE)
        return;

    ssize_t size = recv(reader->wire.fd, NULL, MIN(piece->end - piece->offset - 64, SKIM_SKIP_SIZE), MSG_TRUNC);
    if (size > 0) {
        piece->offset += (uint64_t)size;
        reader->workload->bytes_read += (uint64_t)size;
    }
}

bool reader_receive(Reader *reader, size_t size_max)
{
    static _Alignas(4096) char data[RECEIVE_SIZE];
    bool skims = reader->workload->skim && !reader->wire.tls;

    /* TLS holds bytes of its own that epoll cannot see, so it is drained. Plain readers take turns. */
    do {
        ssize_t size = wire_receive(&reader->wire, data, skims ? SKIM_READ_SIZE : MIN(size_max, sizeof(data)));
        if (size == -EAGAIN)
            return false;
        if (size < 0 || reader->state == READER_IDLE) {
            fail(reader, "the server closed the connection or spoke out of turn", "");
            return false;
        }

        size_t head_size = reader->state == READER_AWAITING_HEAD ? take_head(reader, data, (size_t)size) : 0;
        if (reader->state == READER_FAILED)
            return false;

        size_t body_size = (size_t)size - head_size;
        if (reader->workload->take > 0)
            body_size = MIN(body_size, reader->piece.end - reader->piece.offset);
        if (workload_accept(reader->workload, &reader->piece, data + head_size, body_size)) {
            reader->state = READER_IDLE;
            return true;
        }
    } while (reader->wire.tls && SSL_has_pending(reader->wire.tls));

    if (skims)
        skip_some_body(reader);
    return false;
}

void reader_upload(Reader *reader)
{
    Piece *piece = &reader->piece;
    if (!workload_next(reader->workload, reader->number, piece) || fcntl(reader->wire.fd, F_SETFL, 0) < 0)
        die("cannot begin the upload");

    _cleanup_free_ char *head = xasprintf(
        "PUT /bench/%s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %" PRIu64 "\r\n\r\n", piece->name, piece->end);
    bool is_sent = wire_send(&reader->wire, head, strlen(head));
    for (uint64_t offset = 0; is_sent && offset < piece->end; offset += RECEIVE_SIZE)
        is_sent = wire_send(&reader->wire, content_at(piece->content, offset), MIN(RECEIVE_SIZE, piece->end - offset));

    if (wire_receive(&reader->wire, reader->head, WIRE_HEAD_LIMIT - 1) < 0 || !startswith(reader->head, "HTTP/1.1 200"))
        die("%s: the upload failed:\n%s", piece->name, reader->head);
    reader->workload->bytes_read = piece->end;
}
