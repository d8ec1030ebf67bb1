/* HTTP/2's frames, from a client or from GCS, against streams that echo their input. The first byte chooses the side,
 * the size of the budget, and how many bytes arrive at a time. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/grpc/http2.h"
#include "tests/fuzz/fuzz.h"

#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
#define OWN_STREAMS 3

typedef struct Echo {
    Stream *stream;
    bool is_server, has_responded, is_finished;
    Buffer lent;
} Echo;

static Http2Link *present_link;
static size_t echo_count;

static void advance(void *owner)
{
    static const Header status = {":status", "200"};
    Echo *echo = owner;
    Stream *stream = echo->stream;

    if (stream->is_closed) {
        stream_release(stream);
        buffer_clear(&echo->lent);
        free(echo);
        echo_count--;
        return;
    }
    if (!stream->has_headers || echo->is_finished || stream_pending(stream) > 0)
        return;
    if (echo->is_server && !echo->has_responded)
        stream_respond(stream, &(Headers){(Header *)&status, .count = 1});
    echo->has_responded = true;

    Buffer around = {0};
    Headers trailers = {0};
    buffer_clear(&echo->lent);
    echo->lent = stream_take_input(stream);
    if (echo->lent.size > 0) {
        buffer_append_text(&around, "[]");
        stream_send(stream, &around, 1, (Slice){echo->lent.data, echo->lent.size});
        stream_hold(stream, echo->lent.size);
    }

    /* A "." ends our side early, as a status does. */
    echo->is_finished = stream->has_ended || (echo->lent.size > 0 && echo->lent.data[0] == '.');
    if (echo->is_finished && echo->is_server)
        headers_add(&trailers, "grpc-status", "0");
    if (echo->is_finished)
        stream_finish(stream, &trailers);
}

static Echo *echo_new(bool is_server)
{
    Echo *echo = xnew(Echo);

    echo->is_server = is_server;
    echo_count++;
    return echo;
}

static void on_stream(void *owner, Stream *stream)
{
    Echo *echo = echo_new(true);

    echo->stream = stream;
    stream->owner = echo;
    stream->advance = advance;
}

static void on_closed(void *owner, const char *failure)
{
    present_link = NULL;
}

static void open_own_streams(void)
{
    static const Header request[] = {{":method", "POST"}, {":scheme", "http"}, {":authority", "gcs"}, {":path", "/"}};

    for (size_t i = 0; i < OWN_STREAMS; i++) {
        Echo *echo = echo_new(false);

        echo->stream =
            stream_open(present_link, &(Headers){(Header *)request, .count = ELEMENTSOF(request)}, advance, echo);
    }
}

static void deliver(Http2 *http2, int fd, const void *data, size_t size)
{
    char discarded[4096];

    if (send(fd, data, size, 0) < 0)
        return;
    loop_run_once(http2->loop, 0);
    while (http2_run(http2))
        ;
    recv(fd, discarded, sizeof(discarded), 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const Http2LinkHandler to_client = {on_stream, on_closed}, to_gcs = {.closed = on_closed};
    static const size_t steps[] = {1, 9, 64, SIZE_MAX / 2};
    int pair[2];
    Http2 http2;

    if (size == 0)
        return 0;

    bool is_server = data[0] & 1;
    Budget budget = {.limit = data[0] & 2 ? 5 * KIB : MIB};
    size_t step = steps[data[0] >> 2 & 3];

    signal(SIGPIPE, SIG_IGN);
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    http2_init(&http2, loop_new(), &budget);
    present_link = http2_link_new(&http2, is_server ? &to_client : &to_gcs, NULL, MINUTE);
    http2_link_attach(present_link, pair[0], NULL, MINUTE);
    if (is_server)
        deliver(&http2, pair[1], PREFACE, strlen(PREFACE));
    else
        open_own_streams();

    for (size_t at = 1; at < size && present_link; at += step)
        deliver(&http2, pair[1], data + at, MIN(step, size - at));

    if (present_link)
        http2_link_close(present_link, NULL);
    http2_run(&http2);
    assert(echo_count == 0 && budget.used == 0);
    close(pair[1]);
    loop_free(http2.loop);
    return 0;
}
