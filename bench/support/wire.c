#include "bench/support/wire.h"

#include <err.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <unistd.h>

#define TLS_BATCH_SIZE (288 * KIB)

struct sockaddr_in wire_loopback_address(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

bool wire_open(Wire *wire, int fd, SSL_CTX *context)
{
    *wire = (Wire){.fd = fd};
    if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        return false;
    if (!context)
        return true;

    wire->tls = SSL_new(context);
    BIO *batch = BIO_new(BIO_f_buffer());
    if (!wire->tls || !batch || BIO_set_write_buffer_size(batch, TLS_BATCH_SIZE) != 1)
        die("out of memory");

    /* A system call for each 16 KiB record would cost more than encrypting it. */
    SSL_set_bio(wire->tls, BIO_new_socket(fd, BIO_NOCLOSE), BIO_push(batch, BIO_new_socket(fd, BIO_NOCLOSE)));
    if (SSL_is_server(wire->tls))
        return SSL_accept(wire->tls) == 1;
    SSL_set_read_ahead(wire->tls, 1);
    SSL_set_default_read_buffer_len(wire->tls, TLS_BATCH_SIZE);
    return SSL_connect(wire->tls) == 1 && BIO_flush(batch) == 1;
}

void wire_close(Wire *wire)
{
    SSL_free(wire->tls);
    close(wire->fd);
}

bool wire_send(Wire *wire, const void *data, size_t size)
{
    if (wire->tls)
        return SSL_write(wire->tls, data, (int)size) > 0 && BIO_flush(SSL_get_wbio(wire->tls)) == 1;
    return send(wire->fd, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

ssize_t wire_receive(Wire *wire, void *data, size_t capacity)
{
    if (wire->tls) {
        int size = SSL_read(wire->tls, data, (int)capacity);
        if (size > 0)
            return size;
        return SSL_get_error(wire->tls, size) == SSL_ERROR_WANT_READ ? -EAGAIN : -ECONNRESET;
    }

    ssize_t size = recv(wire->fd, data, capacity, 0);
    if (size > 0)
        return size;
    return size < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
}

const char *head_value(const char *head, const char *line_start)
{
    /* The usual spelling is tried first because strstr() is many times faster. */
    const char *line = strstr(head, line_start);
    if (!line)
        line = strcasestr(head, line_start);
    if (!line)
        return NULL;

    const char *value = line + strlen(line_start);
    return value + strspn(value, " ");
}

void die(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    verrx(EXIT_FAILURE, format, arguments);
}

uint64_t number_argument(const char *text)
{
    uint64_t number;

    if (!parse_u64(text, &number))
        die("'%s' is not a number", text);
    return number;
}
