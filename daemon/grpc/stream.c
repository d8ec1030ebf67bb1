#include "daemon/grpc/link.h"
#include "protocol/limits.h"

/* A stream and its call, here and in nghttp2. */
#define STREAM_BYTES (2 * KIB)
#define HEADER_OVERHEAD 32
#define FRAME_HEAD_BYTES 9

/* A stream begins with HTTP/2's window of 64 KiB, and gets a wide one once it has shown that it carries data. Its
 * owner may hold one window while the next arrives. */
#define WIDE_WINDOW (448 * KIB) /* malloc() would map a larger buffer anew each time. */
#define WIDENING_BYTES (128 * KIB)

void stream_wake(Stream *stream)
{
    if (!stream->is_due)
        TAILQ_INSERT_TAIL(&stream->http2->due_streams, stream, due_entry);
    stream->is_due = true;
}

static void drop_output(Stream *stream)
{
    buffer_clear(&stream->output);
    stream->lent = (Slice){0};
    stream->lent_at = stream->output_sent = 0;
}

void stream_close(Stream *stream)
{
    Http2Link *link = TAKE_PTR(stream->link);

    nghttp2_session_set_stream_user_data(link->session, stream->id, NULL);
    LIST_REMOVE(stream, link_entry);
    http2_link_count_stream(link, -1);
    stream->is_closed = true;
    stream->was_unseen |= !stream->has_sent_headers;
    stream_wake(stream);
}

static void reset(Stream *stream, uint32_t code)
{
    if (stream->is_closed)
        return;
    nghttp2_submit_rst_stream(stream->link->session, 0, stream->id, code);
    http2_link_wake(stream->link);
    stream_close(stream);
}

Stream *stream_release(Stream *stream)
{
    if (!stream)
        return NULL;
    reset(stream, NGHTTP2_CANCEL);
    if (stream->is_due)
        TAILQ_REMOVE(&stream->http2->due_streams, stream, due_entry);
    budget_give(stream->http2->budget, stream->charge);
    headers_clear(&stream->headers);
    headers_clear(&stream->trailers);
    headers_clear(&stream->last_headers);
    buffer_clear(&stream->input);
    buffer_clear(&stream->output);
    free(stream);
    return NULL;
}

/* Brings the charge up to date. Returns false if the stream had to be reset. */
static bool settle_charge(Stream *stream)
{
    size_t charge = STREAM_BYTES + stream->header_bytes + stream->owner_bytes + stream->output.size +
                    MAX(stream->input.size, stream->reserve);

    if (charge < stream->charge) {
        budget_give(stream->http2->budget, stream->charge - charge);
    } else if (charge > stream->charge && !budget_take(stream->http2->budget, charge - stream->charge)) {
        reset(stream, NGHTTP2_ENHANCE_YOUR_CALM);
        return false;
    }
    stream->charge = charge;
    return true;
}

void stream_hold(Stream *stream, size_t size)
{
    stream->owner_bytes = size;
    settle_charge(stream);
}

/* A batch may point into the output until it has been tried, so that is dropped only here. */
void stream_run(Stream *stream)
{
    TAILQ_REMOVE(&stream->http2->due_streams, stream, due_entry);
    stream->is_due = false;
    if (stream_pending(stream) == 0)
        drop_output(stream);
    if (settle_charge(stream) || !stream->is_due)
        stream->advance(stream->owner);
}

static Stream *add_stream(Http2Link *link)
{
    Stream *stream = xnew(Stream);

    stream->http2 = link->http2;
    stream->link = link;
    LIST_INSERT_HEAD(&link->streams, stream, link_entry);
    http2_link_count_stream(link, 1);
    return stream;
}

/* Wide windows take a quarter of the budget, since each may be held a second time, as another stream's output. */
static void widen_window(Stream *stream)
{
    Budget *budget = stream->http2->budget;

    if (stream->reserve > 0 || stream->consumed < WIDENING_BYTES || budget_left(budget) < budget->limit / 4 * 3 ||
        !budget_take(budget, WIDE_WINDOW))
        return;
    stream->reserve = WIDE_WINDOW;
    stream->charge += WIDE_WINDOW;
    nghttp2_session_set_local_window_size(stream->link->session, 0, stream->id, WIDE_WINDOW);
}

static void open_window(Stream *stream, size_t size)
{
    if (stream->is_closed || size == 0)
        return;
    stream->consumed += size;
    nghttp2_session_consume_stream(stream->link->session, stream->id, size);
    http2_link_wake(stream->link);
}

void stream_consume(Stream *stream, size_t size)
{
    if (size < stream->input.size)
        buffer_consume(&stream->input, size);
    else
        buffer_clear(&stream->input);
    open_window(stream, size);
}

Buffer stream_take_input(Stream *stream)
{
    Buffer input = stream->input;

    stream->input = (Buffer){0};
    open_window(stream, input.size);
    if (!stream->is_closed)
        widen_window(stream);
    return input;
}

/* The caller frees the list. */
static nghttp2_nv *list_headers(const Headers *headers)
{
    nghttp2_nv *list = xcalloc(headers->count + 1, sizeof(nghttp2_nv));

    for (size_t i = 0; i < headers->count; i++) {
        const Header *header = &headers->items[i];

        list[i] = (nghttp2_nv){(uint8_t *)header->name, (uint8_t *)header->value, strlen(header->name),
                               strlen(header->value), NGHTTP2_NV_FLAG_NONE};
    }
    return list;
}

size_t stream_pending(const Stream *stream)
{
    return stream->output.size + stream->lent.size - stream->output_sent + stream->output_lost;
}

static Stream *find_stream(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static ssize_t on_data_wanted(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t size, uint32_t *flags,
                              nghttp2_data_source *source, void *context)
{
    Stream *stream = find_stream(session, id);

    if (!stream || (stream_pending(stream) == 0 && !stream->is_finishing))
        return NGHTTP2_ERR_DEFERRED;

    size = MIN(size, stream_pending(stream));
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (size < stream_pending(stream) || !stream->is_finishing)
        return (ssize_t)size;

    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (stream->last_headers.count > 0) {
        _cleanup_free_ nghttp2_nv *list = list_headers(&stream->last_headers);

        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_submit_trailer(session, id, list, stream->last_headers.count);
    }
    return (ssize_t)size;
}

static int on_data_framed(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *head, size_t size,
                          nghttp2_data_source *source, void *context)
{
    Stream *stream = find_stream(session, frame->hd.stream_id);
    const Slice parts[] = {{stream->output.data, stream->lent_at},
                           stream->lent,
                           {(stream->output.data ?: "") + stream->lent_at, stream->output.size - stream->lent_at}};
    Batch *batch = stream->link->batch;
    size_t skip = stream->output_sent;

    batch_copy(batch, head, FRAME_HEAD_BYTES);
    stream->output_sent += size;
    for (size_t i = 0; i < ELEMENTSOF(parts); i++) {
        size_t skipped = MIN(skip, parts[i].size), count = MIN(size, parts[i].size - skipped);

        if (count > 0)
            batch_point(batch, (const char *)parts[i].data + skipped, count);
        skip -= skipped;
        size -= count;
    }
    if (stream_pending(stream) == 0)
        stream_wake(stream);
    return batch_is_full(batch) ? NGHTTP2_ERR_PAUSE : 0;
}

static const nghttp2_data_provider provider = {.read_callback = on_data_wanted};

Stream *stream_open(Http2Link *link, const Headers *headers, void (*advance)(void *owner), void *owner)
{
    _cleanup_free_ nghttp2_nv *list = list_headers(headers);
    Stream *stream = add_stream(link);

    stream->advance = advance;
    stream->owner = owner;
    stream->id = nghttp2_submit_request(link->session, NULL, list, headers->count, &provider, stream);
    if (stream->id < 0)
        stream_close(stream);
    http2_link_wake(link);
    return stream;
}

static void submit_response(Stream *stream, const Headers *headers, const nghttp2_data_provider *body)
{
    _cleanup_free_ nghttp2_nv *list = list_headers(headers);

    stream->has_sent_headers = true;
    nghttp2_submit_response(stream->link->session, stream->id, list, headers->count, body);
    http2_link_wake(stream->link);
}

void stream_respond(Stream *stream, const Headers *headers)
{
    if (!stream->is_closed)
        submit_response(stream, headers, &provider);
}

static void resume(Stream *stream)
{
    nghttp2_session_resume_data(stream->link->session, stream->id);
    http2_link_wake(stream->link);
}

void stream_send(Stream *stream, Buffer *bytes, size_t lent_at, Slice lent)
{
    if (stream_pending(stream) == 0 || stream->is_closed)
        drop_output(stream);
    if (lent.size > 0) {
        assert(stream->lent.size == 0);
        stream->lent = lent;
        stream->lent_at = stream->output.size + lent_at;
    }
    if (stream->output.size == 0) {
        stream->output = *bytes;
        *bytes = (Buffer){0};
    } else {
        buffer_append(&stream->output, bytes->data, bytes->size);
        buffer_clear(bytes);
    }
    if (!stream->is_closed && settle_charge(stream)) {
        resume(stream);
        return;
    }

    /* Hundreds of streams may be refused before the first of them is freed. */
    stream->output_lost = stream_pending(stream);
    drop_output(stream);
}

void stream_finish(Stream *stream, Headers *last_headers)
{
    assert(!stream->is_finishing);
    stream->is_finishing = true;
    stream->last_headers = *last_headers;
    *last_headers = (Headers){0};
    if (stream->is_closed)
        return;
    if (stream->link->handler->accept && !stream->has_sent_headers)
        submit_response(stream, &stream->last_headers, NULL);
    else
        resume(stream);
}

static int on_headers_begin(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Http2Link *link = context;

    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;

    Stream *stream = add_stream(link);
    stream->id = frame->hd.stream_id;
    nghttp2_session_set_stream_user_data(session, stream->id, stream);
    link->handler->accept(link->owner, stream);
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *context)
{
    Stream *stream = find_stream(session, frame->hd.stream_id);

    if (!stream)
        return 0;
    stream->header_bytes += name_size + value_size + HEADER_OVERHEAD;
    if (stream->header_bytes > LIMIT_HEADER_BYTES)
        reset(stream, NGHTTP2_ENHANCE_YOUR_CALM);
    else
        headers_add(stream->has_headers ? &stream->trailers : &stream->headers, (const char *)name,
                    (const char *)value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t size, void *context)
{
    Stream *stream = find_stream(session, id);

    nghttp2_session_consume_connection(session, size);
    if (stream) {
        buffer_append(&stream->input, data, size);
        stream_wake(stream);
    }
    return 0;
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

/* Headers are charged at once, since a few bytes can stand for many of them. */
static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Stream *stream = find_stream(session, frame->hd.stream_id);

    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && !ends_stream(frame)))
        return 0;
    if (!settle_charge(stream) && !stream->has_headers) {
        headers_clear(&stream->headers);
        return 0;
    }
    stream->has_headers = true;
    stream->has_ended = ends_stream(frame);
    stream_wake(stream);
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Stream *stream = find_stream(session, frame->hd.stream_id);

    if (!stream)
        return 0;
    stream->has_sent_headers |= frame->hd.type == NGHTTP2_HEADERS;

    /* After its status, a client has nothing more to say. */
    if (ends_stream(frame) && stream->link->handler->accept && !stream->has_ended)
        reset(stream, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_closed(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    Stream *stream = find_stream(session, id);

    if (stream) {
        stream->was_unseen = code == NGHTTP2_REFUSED_STREAM && !stream->has_headers;
        stream_close(stream);
    }
    return 0;
}

void streams_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_headers_begin);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_closed);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, on_data_framed);
}
