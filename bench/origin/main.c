/* A stand-in for GCS that is fast enough to measure against: one thread for each connection. */
#include <arpa/inet.h>
#include <getopt.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "bench/origin/bucket.h"
#include "bench/origin/counters.h"
#include "bench/origin/limits.h"
#include "bench/origin/reads.h"
#include "bench/origin/uploads.h"

#define USAGE                                                                                                      \
    "usage: origin [--delay-ms N] [--bytes-per-second N] [--stall-every N --stall-ms N] [--tls KEY_AND_CERT]\n"    \
    "  [--total-bandwidth BYTES_PER_SECOND] [--request-limit PER_SECOND [--retry-after SECONDS]] [--address IP]\n" \
    "  [--model FILE]"

static const char *host = "127.0.0.1";
static Pace pace;
static SSL_CTX *tls_context;

static bool route_xml(Exchange *exchange, const char *name)
{
    Object object;

    if (!object_find(name, &object))
        return reply_about_staged(exchange, name);
    return streq(exchange->method, "PUT") ? take_object(exchange, &object) : reply_with_bytes(exchange, &object);
}

static bool route_json(Exchange *exchange, const char *name)
{
    const char *composes = streq(exchange->method, "POST") ? strstr(name, "/compose") : NULL;
    _cleanup_free_ char *target = xstrndup(name, composes ? (size_t)(composes - name) : strlen(name));
    Object object;

    if (!object_find(target, &object))
        return exchange_send_error(exchange, "404 Not found");
    if (composes)
        return compose_from_staged(exchange, &object);
    if (strstr(exchange->query, "alt=media"))
        return reply_with_bytes(exchange, &object);
    return reply_with_resource(exchange, &object);
}

static bool route(Exchange *exchange)
{
    const char *path = startswith(exchange->path, "/download") ?: exchange->path;
    const char *xml_name = startswith(path, "/bench/"), *json_name = startswith(path, "/storage/v1/b/bench/o/");

    if (xml_name)
        return route_xml(exchange, xml_name);
    if (json_name)
        return route_json(exchange, json_name);
    if (streq(path, "/storage/v1/b/bench/o"))
        return reply_with_listing(exchange);
    if (streq(path, "/storage/v1/b/bench"))
        return reply_with_bucket(exchange);
    if (streq(path, "/storage/v1/b/bench/storageLayout"))
        return reply_with_storage_layout(exchange);
    return exchange_send_error(exchange, "404 Not found");
}

static bool serve_request(Exchange *exchange)
{
    if (streq(exchange->path, "/_counters"))
        return reply_with_counters(exchange);

    counters.requests++;
    if (request_limit_admit())
        return route(exchange);
    counters.throttled++;
    return exchange_send_throttled(exchange);
}

static void *serve_connection(void *fd)
{
    Wire wire;

    /* Block once the reader's window is full: bytes that wait in our own buffer would not have crossed a link. */
    int unsent_max = (int)exchange_piece_size();
    if (link_piece_size() > 0)
        setsockopt((int)(intptr_t)fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_max, sizeof(unsent_max));

    for (bool usable = wire_open(&wire, (int)(intptr_t)fd, tls_context); usable;) {
        _cleanup_(exchange_clear) Exchange exchange = {.wire = &wire, .pace = &pace};

        usable = exchange_receive_head(&exchange) && serve_request(&exchange);
    }
    wire_close(&wire);
    return NULL;
}

static SSL_CTX *open_tls_context(const char *pem_file)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());

    /* AES-128-GCM is the cheapest cipher, which keeps the origin from being the limit. */
    if (!context || SSL_CTX_use_certificate_chain_file(context, pem_file) != 1 ||
        SSL_CTX_use_PrivateKey_file(context, pem_file, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1)
        die("cannot load a key and a certificate from %s", pem_file);
    return context;
}

static void parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {
        {"delay-ms", required_argument, NULL, 'd'},
        {"bytes-per-second", required_argument, NULL, 'b'},
        {"stall-every", required_argument, NULL, 'e'},
        {"stall-ms", required_argument, NULL, 's'},
        {"tls", required_argument, NULL, 't'},
        {"total-bandwidth", required_argument, NULL, 'B'},
        {"request-limit", required_argument, NULL, 'l'},
        {"retry-after", required_argument, NULL, 'r'},
        {"address", required_argument, NULL, 'a'},
        {"model", required_argument, NULL, 'm'},
        {0},
    };

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) >= 0;) {
        switch (option) {
        case 'd':
            pace.delay = number_argument(optarg) * MILLISECOND;
            break;
        case 'b':
            pace.bytes_per_second = number_argument(optarg);
            break;
        case 'e':
            pace.stall_every = number_argument(optarg);
            break;
        case 's':
            pace.stall = number_argument(optarg) * MILLISECOND;
            break;
        case 't':
            tls_context = open_tls_context(optarg);
            break;
        case 'B':
            link_set_rate(number_argument(optarg));
            break;
        case 'l':
            request_limit_set(number_argument(optarg));
            break;
        case 'r':
            pace.retry_after = number_argument(optarg);
            break;
        case 'a':
            host = optarg;
            break;
        case 'm':
            object_set_model(optarg);
            break;
        default:
            die(USAGE);
        }
    }
}

int main(int argc, char **argv)
{
    parse_arguments(argc, argv);
    content_init();
    signal(SIGPIPE, SIG_IGN);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(host)};
    socklen_t address_size = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, address_size) < 0 ||
        listen(listener, SOMAXCONN) < 0 || getsockname(listener, (struct sockaddr *)&address, &address_size) < 0)
        die("cannot listen: %m");
    fprintf(stderr, "listening on %s://%s:%u\n", tls_context ? "https" : "http", host, ntohs(address.sin_port));

    for (;;) {
        pthread_t thread;
        int fd = accept(listener, NULL, NULL);
        if (fd < 0 && errno == ECONNABORTED)
            continue;
        if (fd < 0 || pthread_create(&thread, NULL, serve_connection, (void *)(intptr_t)fd) != 0)
            die("cannot take a connection: %m");
        pthread_detach(thread);
    }
}
