#include "daemon/http/handlers/parallel_upload.h"

#include <inttypes.h>

#include "daemon/http/handlers/forward.h"
#include "daemon/service/policy.h"
#include "daemon/service/upload/parallel/upload.h"
#include "protocol/limits.h"
#include "protocol/text.h"

/* Below this, the extra round trips cost more than the streams save. */
#define KNOWN_LENGTH_MIN (16 * MIB)
/* A request of unknown length that carries the whole object is held back this far, in case it is small. */
#define UNKNOWN_LENGTH_MIN MIB

typedef enum Phase {
    PHASE_HOLDING, /* The body is kept as it came, since it may yet be forwarded. */
    PHASE_OPENING,
    PHASE_WRITING,
    PHASE_ENDING, /* Sealed or cancelled, and awaiting the outcome. */
    PHASE_OVER,   /* The rest of the body is discarded. */
} Phase;

/* How far a step has come. After STEP_FORWARDED the state is gone. */
typedef enum Step {
    STEP_DONE,
    STEP_WAITING,
    STEP_FORWARDED,
} Step;

typedef struct Receiver {
    Exchange *exchange;
    Upload asked;
    Phase phase;
    Refusal refusal; /* Of this request alone. */
    uint64_t body_size;
    bool body_has_ended;

    ChargedBuffer held;
    UploadPlan plan;        /* Of a single request. */
    UploadSession *session; /* Of a resumable upload, or NULL. */
    UploadHandle handle;

    Payload payload;
    bool payload_has_ended;
    size_t absorbed; /* Of the bytes that the server is offering. */
    Buffer backlog;  /* Of the payload, which has had to wait for memory. */
    uint64_t offset; /* Of the backlog. */
    bool is_waiting;
} Receiver;

static const Service *service_of(const Receiver *receiver)
{
    return receiver->exchange->worker->service;
}

static Step forward(Receiver *receiver)
{
    forward_start_with_body(receiver->exchange, &receiver->held, receiver->body_has_ended);
    return STEP_FORWARDED;
}

static Step refuse(Receiver *receiver, int status, const char *message)
{
    receiver->refusal = (Refusal){status, message};
    receiver->phase = PHASE_OVER;
    return STEP_DONE;
}

/* Returns false if more of the body is needed. Leaves *ret_resource NULL if the body is not understood. */
static bool read_multipart_head(const Receiver *receiver, json_t **ret_resource, Headers *media_headers)
{
    Multipart multipart;
    Part description, media;

    if (!multipart_open(&multipart, request_header(receiver->exchange->request, "Content-Type"),
                        receiver->held.data ?: "", MIN(receiver->held.size, LIMIT_METADATA_BYTES)))
        return true;
    if (multipart_next(&multipart, &description) != PART_WHOLE || multipart_next(&multipart, &media) == PART_NONE ||
        media.content >= media.end)
        return false;
    if (part_read_headers(&media, media_headers) &&
        strcaseeq(headers_get(media_headers, "Content-Transfer-Encoding") ?: "binary", "binary"))
        *ret_resource = json_parse_object(description.content, (size_t)(description.end - description.content));
    return true;
}

/* Returns 1 with a plan, 0 if more of the body is needed, and -1 if the upload is to be forwarded. */
static int make_plan(Receiver *receiver)
{
    const Request *request = receiver->exchange->request;
    const char *content_type = request_header(request, "Content-Type");
    const ChargedBuffer *held = &receiver->held;
    int need_more = receiver->body_has_ended || held->size > LIMIT_METADATA_BYTES ? -1 : 0;
    _cleanup_(headers_clear) Headers media_headers = {0};
    json_auto_t *resource = NULL;

    if (receiver->asked.kind == UPLOAD_MULTIPART) {
        if (!read_multipart_head(receiver, &resource, &media_headers))
            return need_more;
        content_type = headers_get(&media_headers, "Content-Type");
    } else {
        resource = json_object();
    }

    UploadPlan *plan = &receiver->plan;
    plan->length = receiver->body_size;
    bool suits = resource && plan_make(request, resource, content_type, plan) &&
                 settings_policy(service_of(receiver)->settings, plan->key)->parallel_upload;
    return suits ? 1 : -1;
}

static Step decide(Receiver *receiver)
{
    Uploader *uploader = service_of(receiver)->uploader;
    const Request *request = receiver->exchange->request;
    bool is_whole_object = !receiver->session || receiver->asked.length == UPLOAD_SIZE_UNKNOWN;
    int r = receiver->session || receiver->plan.key ? 1 : make_plan(receiver);

    if (r <= 0)
        return r < 0 ? forward(receiver) : STEP_DONE;
    if (is_whole_object && receiver->body_has_ended)
        return forward(receiver);
    if (is_whole_object && receiver->body_size == UPLOAD_SIZE_UNKNOWN && receiver->held.size < UNKNOWN_LENGTH_MIN)
        return STEP_DONE;
    if (!(receiver->session ? upload_take_over(uploader, receiver->session, request, &receiver->handle)
                            : upload_begin(uploader, &receiver->plan, request, &receiver->handle)))
        return forward(receiver);
    receiver->phase = PHASE_OPENING;
    return STEP_DONE;
}

/* Returns how many bytes are dealt with. */
static size_t write_payload(Receiver *receiver, const char *data, size_t size)
{
    size_t written = 0, count;

    while (written < size && receiver->phase == PHASE_WRITING && !receiver->is_waiting) {
        HandleResult result = upload_write(&receiver->handle, receiver->offset, data + written, size - written, &count);

        if (result == HANDLE_OPEN) {
            written += count;
            receiver->offset += count;
        } else if (result == HANDLE_WAIT) {
            receiver->is_waiting = true;
        } else {
            receiver->phase = PHASE_OVER;
        }
    }
    return receiver->phase == PHASE_WRITING ? written : size;
}

static void on_payload(void *context, uint64_t offset, const void *data, size_t size)
{
    Receiver *receiver = context;
    const Upload *asked = &receiver->asked;

    if (asked->kind == UPLOAD_CHUNK && offset - asked->offset + size > asked->length)
        refuse(receiver, 400, "The body is longer than its Content-Range says.");

    size_t written = write_payload(receiver, data, size);
    if (written < size)
        buffer_append(&receiver->backlog, (const char *)data + written, size - written);
}

static Step check_chunk(Receiver *receiver, uint64_t size, uint64_t length)
{
    Upload *asked = &receiver->asked;

    if (asked->total != UPLOAD_SIZE_UNKNOWN && length != UPLOAD_SIZE_UNKNOWN && asked->total != length)
        return refuse(receiver, 400, "The total in Content-Range is not the length that the upload began with.");
    asked->total = MIN(asked->total, length);
    if (asked->total != UPLOAD_SIZE_UNKNOWN && asked->length == UPLOAD_SIZE_UNKNOWN && asked->offset <= asked->total)
        asked->length = asked->total - asked->offset;
    if (MAX(size, asked->offset + (asked->length == UPLOAD_SIZE_UNKNOWN ? 0 : asked->length)) > asked->total)
        return refuse(receiver, 400, "The upload is longer than its stated total.");
    if (asked->length != UPLOAD_SIZE_UNKNOWN && receiver->body_size != UPLOAD_SIZE_UNKNOWN &&
        asked->length != receiver->body_size)
        return refuse(receiver, 400, "The size of the body does not match its Content-Range.");
    if (asked->offset > size)
        return refuse(receiver, 503, "The chunk begins past the bytes that have been received.");
    if (asked->length == UPLOAD_SIZE_UNKNOWN || MAX(size, asked->offset + asked->length) == asked->total)
        upload_expect_end(&receiver->handle, receiver->exchange->request);
    return STEP_DONE;
}

static Step await_opening(Receiver *receiver)
{
    uint64_t size, length;

    HandleResult result = upload_check(&receiver->handle, &size, &length);
    if (result == HANDLE_WAIT)
        return STEP_WAITING;
    if (result == HANDLE_DECLINED)
        return forward(receiver);
    receiver->phase = result == HANDLE_OPEN ? PHASE_WRITING : PHASE_OVER;
    if (result != HANDLE_OPEN)
        return STEP_DONE;
    if (receiver->asked.kind == UPLOAD_CHUNK)
        check_chunk(receiver, size, length);

    receiver->offset = receiver->asked.offset;
    payload_begin(&receiver->payload, receiver->exchange->request, &receiver->asked, on_payload, receiver);
    if (receiver->held.size > 0)
        payload_add(&receiver->payload, receiver->held.data, receiver->held.size);
    charged_buffer_clear(&receiver->held);
    return STEP_DONE;
}

/* Deals with all of the body that has been absorbed. */
static Step catch_up(Receiver *receiver)
{
    Step step = STEP_DONE;

    if (receiver->phase == PHASE_HOLDING && (step = decide(receiver)) != STEP_DONE)
        return step;
    if (receiver->phase == PHASE_OPENING && (step = await_opening(receiver)) != STEP_DONE)
        return step;
    if (receiver->backlog.size > 0)
        buffer_consume(&receiver->backlog, write_payload(receiver, receiver->backlog.data, receiver->backlog.size));
    return receiver->is_waiting ? STEP_WAITING : STEP_DONE;
}

/* A piece counts as taken only once it has left the backlog, so that the connection sleeps whenever the handle waits.
 */
static size_t take(Exchange *exchange, const char *data, size_t size)
{
    Receiver *receiver = exchange->state;
    Step step = catch_up(receiver);

    if (step == STEP_DONE && receiver->phase == PHASE_HOLDING) {
        if (charged_buffer_append(&receiver->held, data, size))
            return size;
        step = forward(receiver);
    }
    if (step != STEP_DONE)
        return step == STEP_FORWARDED ? exchange->handler->take(exchange, data, size) : 0;

    if (receiver->phase == PHASE_WRITING && receiver->absorbed == 0) {
        receiver->absorbed = size;
        payload_add(&receiver->payload, data, size);
        if (receiver->is_waiting)
            return 0;
    }

    size_t count = receiver->absorbed > 0 ? MIN(receiver->absorbed, size) : size;
    receiver->absorbed -= MIN(receiver->absorbed, count);
    return count;
}

static void send_progress(Exchange *exchange, uint64_t size)
{
    Reply reply = {.status = 308};

    if (strcaseeq(request_header(exchange->request, "X-GUploader-No-308") ?: "", "yes")) {
        reply.status = 200;
        headers_add(&reply.headers, "X-Http-Status-Code-Override", "308");
    }
    if (size > 0)
        headers_addf(&reply.headers, "Range", "bytes=0-%" PRIu64, size - 1);
    headers_add(&reply.headers, "Content-Type", "text/plain; charset=utf-8");
    exchange_send_reply(exchange, &reply);
}

static void send_outcome(Receiver *receiver)
{
    Exchange *exchange = receiver->exchange;
    _cleanup_free_ char *base_url = exchange_base_url(exchange);
    Reply reply = {0};

    if (receiver->refusal.status != 0)
        reply_error(exchange->request, receiver->refusal.status, receiver->refusal.message, &reply);
    else
        upload_reply(&receiver->handle, exchange->request, base_url, &reply);
    exchange_send_reply(exchange, &reply);
}

/* The whole payload is written. Returns true if that has answered the request. */
static bool conclude(Receiver *receiver, uint64_t size)
{
    const Upload *asked = &receiver->asked;
    bool is_chunk = asked->kind == UPLOAD_CHUNK, is_open_ended = !is_chunk || asked->length == UPLOAD_SIZE_UNKNOWN;

    if (is_open_ended ? receiver->offset != size : receiver->offset != asked->offset + asked->length) {
        refuse(receiver, 400, "The size of the body does not match its Content-Range.");
    } else if (is_open_ended || size == asked->total) {
        upload_seal(&receiver->handle);
        receiver->phase = PHASE_ENDING;
    } else {
        send_progress(receiver->exchange, size);
        return true;
    }
    return false;
}

static void respond(Exchange *exchange)
{
    Receiver *receiver = exchange->state;
    uint64_t size, length;

    receiver->body_has_ended = true;
    if (catch_up(receiver) != STEP_DONE)
        return;
    if (receiver->phase == PHASE_WRITING && !receiver->payload_has_ended) {
        receiver->payload_has_ended = true;
        if (!payload_end(&receiver->payload))
            refuse(receiver, 400, "The multipart body does not end with its closing boundary.");
        if (receiver->is_waiting)
            return;
    }

    while (receiver->phase != PHASE_OVER) {
        HandleResult result = upload_check(&receiver->handle, &size, &length);

        if (result == HANDLE_WAIT || (result == HANDLE_OPEN && conclude(receiver, size)))
            return;
        if (result != HANDLE_OPEN)
            receiver->phase = PHASE_OVER;
    }
    send_outcome(receiver);
}

static void finish(Exchange *exchange)
{
    Receiver *receiver = exchange->state;

    upload_leave(&receiver->handle);
    payload_clear(&receiver->payload);
    buffer_clear(&receiver->backlog);
    charged_buffer_clear(&receiver->held);
    plan_clear(&receiver->plan);
    session_leave(receiver->session);
    free(receiver);
}

static void wake(Task *task)
{
    Receiver *receiver = CONTAINER_OF(task, Receiver, handle.waiter);

    receiver->is_waiting = false;
    exchange_wake(receiver->exchange);
}

static void join_session(Receiver *receiver)
{
    receiver->handle.cancels = receiver->asked.kind == UPLOAD_CANCEL;
    receiver->phase = receiver->handle.cancels ? PHASE_ENDING : PHASE_OPENING;
    if (receiver->asked.kind != UPLOAD_CHUNK && !receiver->handle.cancels)
        refuse(receiver, 400, "The request is not a chunk of a resumable upload. Check its Content-Range.");
    else if (!receiver->session)
        refuse(receiver, 410, "gcscache no longer has this upload. Start the upload again.");
    else if (!upload_join(receiver->session, receiver->exchange->request, &receiver->handle))
        refuse(receiver, 503, "gcscache cannot go on with the upload just now.");
}

static uint64_t body_size_of(const Request *request)
{
    uint64_t size = 0;

    parse_u64(request_header(request, "Content-Length"), &size);
    return request_header(request, "Transfer-Encoding") ? UPLOAD_SIZE_UNKNOWN : size;
}

/* Whether the request begins an object that may be large. Tells also whether its session is composed already. */
static bool may_suit(const Request *request, const Upload *asked, UploadSession *session, bool *ret_is_composed)
{
    if (!session)
        return (asked->kind == UPLOAD_WHOLE || asked->kind == UPLOAD_MULTIPART) &&
               body_size_of(request) >= KNOWN_LENGTH_MIN;

    LOCK_SCOPE(&session->lock);
    *ret_is_composed = session->parallel;
    return session->plan.key && asked->kind == UPLOAD_CHUNK && asked->offset == 0 && asked->length != 0 &&
           MIN(asked->total, session->plan.length) >= KNOWN_LENGTH_MIN &&
           (asked->length != UPLOAD_SIZE_UNKNOWN || body_size_of(request) >= KNOWN_LENGTH_MIN);
}

bool parallel_upload_start(Exchange *exchange)
{
    static const Handler handler = {.take = take, .respond = respond, .finish = finish};
    const Request *request = exchange->request;
    Service *service = exchange->worker->service;

    if (request->only_reads || !request->bucket || policy_check(service->settings, request->bucket, INTENT_WRITE))
        return false;

    Upload asked = upload_describe(request);
    const char *id = request->route == ROUTE_UPLOAD ? request_query_value(request, "upload_id") : NULL;
    _cleanup_(session_leavep) UploadSession *session =
        id ? session_find(service->upload_sessions, request->bucket, id) : NULL;
    bool is_composed = id && startswith(id, UPLOAD_ID_PREFIX); /* Version 0.1 gave its clients such ids. */
    if (!may_suit(request, &asked, session, &is_composed) && !is_composed)
        return false;

    Receiver *receiver = xnew(Receiver);
    receiver->exchange = exchange;
    receiver->asked = asked;
    receiver->session = TAKE_PTR(session);
    receiver->body_size = body_size_of(request);
    receiver->held.budget = &service->buffers;
    receiver->handle = (UploadHandle){.cache_worker = exchange->worker->cache_worker,
                                      .waiter = {.run = wake, .loop = exchange->worker->loop}};
    exchange_hand_over(exchange, &handler, receiver);
    if (is_composed)
        join_session(receiver);
    return true;
}
