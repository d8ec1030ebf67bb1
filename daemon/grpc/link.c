#include "daemon/grpc/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <unistd.h>

#include "protocol/limits.h"

#define PASSES_PER_TURN 4
#define READS_PER_TURN 8
#define BATCHES_PER_TURN 4
#define READ_BYTES (64 * KIB)
#define BATCH_BYTES MIB /* A whole message, since each write wakes the client. */
#define SMALL_BATCH_BYTES (16 * KIB)

/* Only streams are held back, so that one that stalls stops no other. */
#define CONNECTION_WINDOW (1 << 30)

/* Python resets every stream that it is done with, so nghttp2's own limit would end a job after 1,000 files. */
#define RESETS_PER_SECOND_MAX 50000

/* A peer that goes on asking and never reads. */
#define QUEUED_FRAMES_MAX (4 * STREAMS_PER_CONNECTION_MAX)

/* Until the other side has stated its own limit. */
#define ASSUMED_STREAMS_MAX 100

void http2_init(Http2 *http2, Loop *loop, Budget *budget)
{
    *http2 = (Http2){.loop = loop, .budget = budget};
    TAILQ_INIT(&http2->due_streams);
    TAILQ_INIT(&http2->due_links);
}

void http2_link_wake(Http2Link *link)
{
    if (!link->is_due)
        TAILQ_INSERT_TAIL(&link->http2->due_links, link, due_entry);
    link->is_due = true;
}

/* The frames are made already, so this may overdraw the budget, by one small batch for each connection. */
static void charge_unsent(Http2Link *link)
{
    if (link->unsent.size == 0)
        buffer_clear(&link->unsent);
    if (link->unsent.capacity != link->unsent_charge)
        link->http2->budget->used += link->unsent.capacity - link->unsent_charge;
    link->unsent_charge = link->unsent.capacity;
}

void http2_link_close(Http2Link *link, const char *failure)
{
    while (!LIST_EMPTY(&link->streams))
        stream_close(LIST_FIRST(&link->streams));
    if (link->is_due)
        TAILQ_REMOVE(&link->http2->due_links, link, due_entry);
    timer_stop(link->http2->loop, &link->timer);
    if (link->watch.fd >= 0) {
        loop_unwatch(link->http2->loop, &link->watch);
        close(link->watch.fd);
    }
    link->handler->closed(link->owner, failure);
    link->unsent.size = 0;
    charge_unsent(link);
    SSL_free(link->tls);
    nghttp2_session_del(link->session);
    free(link);
}

static void on_timer(Timer *timer)
{
    Http2Link *link = CONTAINER_OF(timer, Http2Link, timer);

    http2_link_close(link, link->has_heard ? NULL : "no answer came");
}

void http2_link_count_stream(Http2Link *link, int change)
{
    link->stream_count += (size_t)change;
    if (link->has_heard && link->stream_count == 0)
        timer_start(link->http2->loop, &link->timer, link->idle_max, on_timer);
    else if (link->has_heard)
        timer_stop(link->http2->loop, &link->timer);
}

/* Both return a count, 0 if the socket is not ready, or -1 with a failure, which is NULL for a plain end. */
static ssize_t judge_io(ssize_t count, const char **ret_failure)
{
    *ret_failure = count < 0 ? strerror(errno) : NULL;
    return count > 0 ? count : count < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

static ssize_t judge_tls_io(const Http2Link *link, int count, const char **ret_failure)
{
    int error = SSL_get_error(link->tls, count);
    long verdict = SSL_get_verify_result(link->tls);

    if (count > 0 || error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return MAX(count, 0);
    *ret_failure =
        verdict != X509_V_OK ? X509_verify_cert_error_string(verdict) : ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return -1;
}

static ssize_t receive(Http2Link *link, void *buffer, size_t size, const char **ret_failure)
{
    if (!link->tls)
        return judge_io(read(link->watch.fd, buffer, size), ret_failure);
    ERR_clear_error();
    return judge_tls_io(link, SSL_read(link->tls, buffer, (int)size), ret_failure);
}

static ssize_t transmit(Http2Link *link, const void *data, size_t size, const char **ret_failure)
{
    if (!link->tls)
        return judge_io(write(link->watch.fd, data, size), ret_failure);
    ERR_clear_error();
    return judge_tls_io(link, SSL_write(link->tls, data, (int)size), ret_failure);
}

static bool read_frames(Http2Link *link, const char **ret_failure)
{
    uint8_t buffer[READ_BYTES];

    for (size_t total = 0; total < READS_PER_TURN * READ_BYTES;) {
        ssize_t count = receive(link, buffer, sizeof(buffer), ret_failure);
        if (count <= 0)
            return count == 0;

        ssize_t r = nghttp2_session_mem_recv(link->session, buffer, (size_t)count);
        if (r >= 0 && nghttp2_session_get_outbound_queue_size(link->session) > QUEUED_FRAMES_MAX)
            r = NGHTTP2_ERR_FLOODED;
        if (r < 0) {
            *ret_failure = nghttp2_strerror((int)r);
            return false;
        }
        if (!link->has_heard) {
            link->has_heard = true;
            http2_link_count_stream(link, 0);
        }

        /* TLS gives one record at a time. Streams that the budget has refused are freed only after this. */
        if ((!link->tls && (size_t)count < sizeof(buffer)) || !http2_has_spare_memory(link->http2))
            break;
        total += (size_t)count;
    }
    return true;
}

static void on_ready(Watch *watch, uint32_t events)
{
    Http2Link *link = CONTAINER_OF(watch, Http2Link, watch);
    const char *failure;

    if (events == EPOLLOUT || read_frames(link, &failure))
        http2_link_wake(link);
    else
        http2_link_close(link, failure);
}

void batch_point(Batch *batch, const void *data, size_t size)
{
    assert(batch->count < BATCH_PIECES_MAX);
    batch->pieces[batch->count++] = (struct iovec){(void *)data, size};
    batch->size += size;
}

void batch_copy(Batch *batch, const void *data, size_t size)
{
    buffer_append(&batch->copies, data, size);
    if (batch->count == 0 || batch->pieces[batch->count - 1].iov_base)
        batch_point(batch, NULL, 0);
    batch->pieces[batch->count - 1].iov_len += size;
    batch->size += size;
}

/* A frame takes up to four pieces: its head, and a stream's own bytes on both sides of lent ones. */
bool batch_is_full(const Batch *batch)
{
    return batch->size >= batch->size_max || batch->count + 4 > BATCH_PIECES_MAX;
}

static int gather(Http2Link *link, Batch *batch)
{
    const uint8_t *frame;
    ssize_t size = 0;

    link->batch = batch;
    while (!batch_is_full(batch) && (size = nghttp2_session_mem_send(link->session, &frame)) > 0)
        batch_copy(batch, frame, (size_t)size);
    link->batch = NULL;

    char *copy = batch->copies.data;
    for (struct iovec *piece = batch->pieces; piece < batch->pieces + batch->count; piece++)
        if (!piece->iov_base) {
            piece->iov_base = copy;
            copy += piece->iov_len;
        }
    return (int)MIN(size, 0);
}

/* Copies what the socket does not take. Returns 1 if more frames may be ready, 0 if none is, or -1. */
static int write_batch(Http2Link *link, const char **ret_failure)
{
    Batch batch = {.size_max = http2_has_spare_memory(link->http2) ? BATCH_BYTES : SMALL_BATCH_BYTES};
    ssize_t written = gather(link, &batch);

    if (written < 0)
        *ret_failure = nghttp2_strerror((int)written);
    else if (batch.size > 0 && !link->tls)
        written = judge_io(writev(link->watch.fd, batch.pieces, (int)batch.count), ret_failure);

    for (size_t i = 0, skip = (size_t)written; written >= 0 && i < batch.count; i++) {
        size_t skipped = MIN(skip, batch.pieces[i].iov_len);

        if (skipped < batch.pieces[i].iov_len)
            buffer_append(&link->unsent, (char *)batch.pieces[i].iov_base + skipped, batch.pieces[i].iov_len - skipped);
        skip -= skipped;
    }
    buffer_clear(&batch.copies);
    return written < 0 ? -1 : batch_is_full(&batch);
}

static bool write_unsent(Http2Link *link, const char **ret_failure)
{
    size_t written = 0;
    ssize_t count = 1;

    while (written < link->unsent.size &&
           (count = transmit(link, link->unsent.data + written, link->unsent.size - written, ret_failure)) > 0)
        written += (size_t)count;
    if (written > 0)
        buffer_consume(&link->unsent, written);
    return count >= 0;
}

static bool write_frames(Http2Link *link, const char **ret_failure)
{
    int more = 1;

    if (!write_unsent(link, ret_failure))
        return false;
    for (int i = 0; i < BATCHES_PER_TURN && more > 0 && link->unsent.size == 0; i++) {
        more = write_batch(link, ret_failure);
        if (more < 0 || (link->tls && !write_unsent(link, ret_failure)))
            return false;
    }
    charge_unsent(link);

    bool awaits_room = link->unsent.size > 0 && !(link->tls && SSL_in_init(link->tls) && SSL_want_read(link->tls));
    if (link->unsent.size == 0 && more > 0)
        http2_link_wake(link);

    uint32_t events = EPOLLIN | (awaits_room ? EPOLLOUT : 0);
    if (events != link->events && loop_watch(link->http2->loop, &link->watch, events) < 0)
        return judge_io(-1, ret_failure) >= 0;
    link->events = events;

    *ret_failure = NULL;
    return link->unsent.size > 0 || nghttp2_session_want_read(link->session) ||
           nghttp2_session_want_write(link->session);
}

static void run_links(Http2 *http2)
{
    Http2Link *last = TAILQ_LAST(&http2->due_links, LinkQueue);
    const char *failure;

    for (bool is_last = !last; !is_last;) {
        Http2Link *link = TAILQ_FIRST(&http2->due_links);

        is_last = link == last;
        TAILQ_REMOVE(&http2->due_links, link, due_entry);
        link->is_due = false;
        if (link->watch.fd >= 0 && !write_frames(link, &failure))
            http2_link_close(link, failure);
    }
}

bool http2_run(Http2 *http2)
{
    for (int pass = 0; !TAILQ_EMPTY(&http2->due_streams) || !TAILQ_EMPTY(&http2->due_links); pass++) {
        if (pass == PASSES_PER_TURN)
            return true;
        while (!TAILQ_EMPTY(&http2->due_streams))
            stream_run(TAILQ_FIRST(&http2->due_streams));
        run_links(http2);
    }
    return false;
}

static nghttp2_session *make_session(Http2Link *link)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_session *session = NULL;
    nghttp2_option *option = NULL;

    if (nghttp2_session_callbacks_new(&callbacks) < 0 || nghttp2_option_new(&option) < 0)
        abort();
    streams_set_callbacks(callbacks);
    nghttp2_option_set_no_auto_window_update(option, 1);
    nghttp2_option_set_no_closed_streams(option, 1);
    nghttp2_option_set_stream_reset_rate_limit(option, RESETS_PER_SECOND_MAX, RESETS_PER_SECOND_MAX);
    /* Requests wait for the other side's settings, so that a failure to connect leaves no write in doubt. */
    nghttp2_option_set_peer_max_concurrent_streams(option, 0);

    if ((link->handler->accept ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(&session, callbacks, link,
                                                                                            option) < 0)
        abort();
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return session;
}

Http2Link *http2_link_new(Http2 *http2, const Http2LinkHandler *handler, void *owner, nsec_t idle_max)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_PER_CONNECTION_MAX},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, LIMIT_HEADER_BYTES},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    Http2Link *link = xnew(Http2Link);

    *link = (Http2Link){http2, handler, owner, .watch = {on_ready, -1}, .idle_max = idle_max};
    link->session = make_session(link);
    nghttp2_submit_settings(link->session, 0, settings, ELEMENTSOF(settings));
    nghttp2_session_set_local_window_size(link->session, 0, 0, CONNECTION_WINDOW);
    return link;
}

void http2_link_attach(Http2Link *link, int fd, SSL *tls, nsec_t patience)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link->watch.fd = fd;
    link->tls = tls;
    if (tls)
        SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    timer_start(link->http2->loop, &link->timer, patience, on_timer);
    http2_link_wake(link);
}

void http2_link_drain(Http2Link *link)
{
    nghttp2_submit_goaway(link->session, 0, nghttp2_session_get_last_proc_stream_id(link->session), NGHTTP2_NO_ERROR,
                          NULL, 0);
    http2_link_wake(link);
}

size_t http2_link_stream_count(const Http2Link *link)
{
    return link->stream_count;
}

bool http2_link_takes_stream(Http2Link *link)
{
    uint32_t limit = nghttp2_session_get_remote_settings(link->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

    return link->stream_count < (limit ?: ASSUMED_STREAMS_MAX) && nghttp2_session_check_request_allowed(link->session);
}
