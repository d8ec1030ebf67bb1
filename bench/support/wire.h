/* A loopback connection, plain or TLS, and as much of HTTP/1.1 as the load and the origin need. An HTTP library
 * would cost them about as much per request as the server under test, and so hide its speed. */
#pragma once
#include <netinet/in.h>
#include <openssl/ssl.h>

#include "base/util.h"

#define WIRE_HEAD_LIMIT (8 * KIB)

typedef struct Wire {
    int fd;
    SSL *tls; /* NULL for plain HTTP. */
} Wire;

struct sockaddr_in wire_loopback_address(uint16_t port);

/* Takes over a connected, blocking socket, and shakes hands unless context is NULL. */
bool wire_open(Wire *wire, int fd, SSL_CTX *context);
void wire_close(Wire *wire);

bool wire_send(Wire *wire, const void *data, size_t size);

/* Returns the bytes received, -EAGAIN, or -ECONNRESET once the connection has ended. */
ssize_t wire_receive(Wire *wire, void *data, size_t capacity);

/* Finds a header by "\r\nName:" in a NUL-terminated head. The value runs on to the end of the head. */
const char *head_value(const char *head, const char *line_start);

_Noreturn void die(const char *format, ...) _printf_(1, 2);

/* Dies unless the text is a number. */
uint64_t number_argument(const char *text);
