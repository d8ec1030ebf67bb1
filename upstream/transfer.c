#include "upstream/transfer.h"

#include "base/metrics.h"
#include "upstream/internal.h"

/* Reading this much of a reply that nobody wants is cheaper than a new connection. */
#define DRAIN_LIMIT (256 * KIB)
/* GCS answers a large copy or compose only when it is done. */
#define LONG_PATIENCE (5 * MINUTE)

typedef enum Stage {
    STAGE_NEW,
    STAGE_AWAITING_TOKEN,
    STAGE_RUNNING,
    STAGE_ENDING, /* The result is known, and is told from outside libcurl. */
    STAGE_ENDED,
} Stage;

struct Transfer {
    Upstream *upstream;
    TAILQ_ENTRY(Transfer) link;
    const TransferHandler *handler; /* NULL once released. */
    void *owner;
    TransferState state;
    Stage stage;
    int result;
    Timer step; /* Does what is not allowed inside libcurl's callbacks. */

    CURL *easy;
    struct curl_slist *lines;
    bool is_added;
    bool as_daemon, names_payer, has_long_timeout;
    char *token;

    uint64_t unsent; /* Of the body; TRANSFER_SIZE_UNKNOWN until a chunked one ends. */
    uint64_t received, drained;
    bool send_waits, receive_waits;
    nsec_t heard_at;
    Timer stall;
};

static void on_step(Timer *timer);

static void schedule_step(Transfer *transfer)
{
    timer_start(transfer->upstream->loop, &transfer->step, 0, on_step);
}

static void end_soon(Transfer *transfer, int result, const char *failure)
{
    if (transfer->stage >= STAGE_ENDING)
        return;
    transfer->stage = STAGE_ENDING;
    transfer->result = result;
    transfer->state.failure = failure;
    schedule_step(transfer);
}

static void leave_curl(Transfer *transfer)
{
    timer_stop(transfer->upstream->loop, &transfer->step);
    timer_stop(transfer->upstream->loop, &transfer->stall);
    if (transfer->is_added) {
        upstream_remove_handle(transfer->upstream, transfer->easy);
        metric_subtract(upstream_requests_active, 1);
    }
    curl_easy_cleanup(transfer->easy);
    curl_slist_free_all(transfer->lines);
    TAILQ_REMOVE(&transfer->upstream->transfers, transfer, link);
    transfer->stage = STAGE_ENDED;
}

static void transfer_free(Transfer *transfer)
{
    headers_clear(&transfer->state.headers);
    free(transfer->token);
    free(transfer);
}

static void end_now(Transfer *transfer)
{
    leave_curl(transfer);
    if (transfer->handler)
        transfer->handler->done(transfer->owner, transfer->result);
    else
        transfer_free(transfer);
}

void transfer_conclude(Transfer *transfer, CURLcode result)
{
    if (result != CURLE_OK)
        end_soon(transfer, -EIO, curl_easy_strerror(result));
    else if (transfer->state.status == 0)
        end_soon(transfer, -EIO, "the reply ended within its headers");
    else
        end_soon(transfer, 0, NULL);
    end_now(transfer);
}

static void on_stall_check(Timer *timer)
{
    Transfer *transfer = CONTAINER_OF(timer, Transfer, stall);
    const TransferState *state = &transfer->state;
    nsec_t timeout = transfer->upstream->options.stall_timeout, now = clock_now();

    /* Waiting for our own client is no fault of GCS. */
    if (transfer->receive_waits || (transfer->send_waits && state->status == 0))
        transfer->heard_at = now;

    nsec_t silence = now - transfer->heard_at;
    nsec_t limit =
        transfer->has_long_timeout && state->was_sent && state->status == 0 ? MAX(timeout, LONG_PATIENCE) : timeout;
    if (silence < limit)
        timer_start(transfer->upstream->loop, timer, MIN(limit - silence, timeout), on_stall_check);
    else if (transfer->stage == STAGE_AWAITING_TOKEN)
        end_soon(transfer, -ENOKEY, "no access token came in time");
    else
        end_soon(transfer, -ETIMEDOUT, "silent for longer than stall-timeout");
}

/* When a reused connection dies, libcurl sends the request again on its own, even a write. */
static int on_connected(void *context, char *peer_ip, char *own_ip, int peer_port, int own_port)
{
    Transfer *transfer = context;

    if (transfer->state.was_sent)
        end_soon(transfer, -EIO, "the connection closed without a reply");
    if (transfer->stage != STAGE_RUNNING)
        return CURL_PREREQFUNC_ABORT;
    transfer->state.was_sent = true;
    transfer->heard_at = clock_now();
    return CURL_PREREQFUNC_OK;
}

static size_t on_send(char *buffer, size_t unit, size_t size, void *context)
{
    Transfer *transfer = context;

    if (transfer->unsent == 0)
        return 0;

    /* A reply before the body's end means that GCS wants no more of it. */
    bool is_wanted = transfer->stage == STAGE_RUNNING && transfer->state.status == 0;
    ssize_t count = is_wanted ? transfer->handler->send(transfer->owner, buffer, size) : SEND_WAIT;

    transfer->heard_at = clock_now();
    transfer->send_waits = count == SEND_WAIT;
    if (count == SEND_WAIT)
        return CURL_READFUNC_PAUSE;
    if (count == SEND_END) {
        transfer->unsent = 0;
        return 0;
    }
    if (transfer->unsent != TRANSFER_SIZE_UNKNOWN)
        transfer->unsent -= (uint64_t)count;
    return (size_t)count;
}

/* libcurl would go on waiting for the rest of the body. */
static void end_if_early_reply_is_whole(Transfer *transfer)
{
    if (transfer->unsent > 0 && (transfer->received == transfer->state.reply_size || transfer->state.status == 204))
        end_soon(transfer, 0, NULL);
}

static void accept_reply(Transfer *transfer, int status)
{
    TransferState *state = &transfer->state;

    state->status = status;
    if (headers_get(&state->headers, "Transfer-Encoding") ||
        !parse_u64(headers_get(&state->headers, "Content-Length"), &state->reply_size))
        state->reply_size = TRANSFER_SIZE_UNKNOWN;
    if (status == 401 && transfer->token) {
        state->token_was_rejected = true;
        credentials_reject(transfer->upstream->options.credentials, transfer->token);
    }
    if (transfer->send_waits)
        schedule_step(transfer);
    end_if_early_reply_is_whole(transfer);
    if (transfer->handler->replied)
        transfer->handler->replied(transfer->owner);
}

static size_t on_header(char *line, size_t unit, size_t size, void *context)
{
    Transfer *transfer = context;
    long status = 0;

    if (transfer->stage != STAGE_RUNNING)
        return 0;
    transfer->heard_at = clock_now();
    if (transfer->state.status != 0) /* A trailer. */
        return size;
    if (size > 0 && *line != '\r' && *line != '\n') {
        headers_add_line(&transfer->state.headers, line, size);
        return size;
    }

    curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status >= 200)
        accept_reply(transfer, (int)status);
    else
        headers_clear(&transfer->state.headers);
    return size;
}

static size_t on_receive(char *data, size_t unit, size_t size, void *context)
{
    Transfer *transfer = context;

    if (transfer->stage != STAGE_RUNNING || transfer->state.status == 0)
        return 0;
    transfer->heard_at = clock_now();

    if (!transfer->handler) {
        transfer->drained += size;
    } else if (size > 0 && !transfer->handler->received(transfer->owner, data, size)) {
        transfer->receive_waits = true;
        upstream_set_paused(transfer->upstream, transfer->easy, true);
        return CURL_WRITEFUNC_PAUSE;
    }
    transfer->received += size;
    metric_add(upstream_received_bytes_total, size);
    end_if_early_reply_is_whole(transfer);
    return transfer->drained <= DRAIN_LIMIT ? size : 0;
}

bool transfer_is_paused(const Transfer *transfer)
{
    return transfer->receive_waits;
}

static void add_line(Transfer *transfer, const char *line)
{
    transfer->lines = curl_slist_append(transfer->lines, line);
    assert(transfer->lines);
}

static void add_header(Transfer *transfer, const char *name, const char *value)
{
    /* "Name;" is how libcurl spells an empty header. */
    _cleanup_free_ char *line = *value ? xasprintf("%s: %s", name, value) : xasprintf("%s;", name);

    if (header_name_is_valid(name) && header_value_is_valid(value))
        add_line(transfer, line);
}

static void begin(Transfer *transfer);

static void on_token(Task *task)
{
    Upstream *upstream = CONTAINER_OF(task, Upstream, token_waiter);
    Transfer *transfer;

    upstream->awaits_token = false;
    TAILQ_FOREACH (transfer, &upstream->transfers, link)
        if (transfer->stage == STAGE_AWAITING_TOKEN)
            begin(transfer);
}

/* Returns as credentials_get() does. */
static int add_identity(Transfer *transfer)
{
    Upstream *upstream = transfer->upstream;
    Credentials *credentials = upstream->options.credentials;

    if (upstream->awaits_token)
        return 0;
    upstream->token_waiter = (Task){.run = on_token, .loop = upstream->loop};
    int r = credentials_get(credentials, &upstream->token_waiter, &transfer->token);
    upstream->awaits_token = r == 0;
    if (r <= 0 || !transfer->token)
        return r;

    _cleanup_free_ char *bearer = xasprintf("Bearer %s", transfer->token);
    add_header(transfer, "Authorization", bearer);
    if (!transfer->names_payer && credentials_quota_project(credentials))
        add_header(transfer, "x-goog-user-project", credentials_quota_project(credentials));
    return r;
}

static void begin(Transfer *transfer)
{
    int r = transfer->as_daemon ? add_identity(transfer) : 1;

    if (r < 0) {
        end_soon(transfer, -ENOKEY, "the daemon has no access token");
        return;
    }
    transfer->stage = r > 0 ? STAGE_RUNNING : STAGE_AWAITING_TOKEN;
    if (r == 0)
        return;

    if (transfer->has_long_timeout && upstream_may_reuse_closed_connection(transfer->upstream))
        curl_easy_setopt(transfer->easy, CURLOPT_FRESH_CONNECT, 1L);
    curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->lines);
    upstream_add_handle(transfer->upstream, transfer->easy);
    transfer->is_added = true;
    transfer->heard_at = clock_now();
    metric_count(upstream_requests_total);
    metric_count(upstream_requests_active);
}

static void unpause(Transfer *transfer)
{
    if (transfer->receive_waits)
        upstream_set_paused(transfer->upstream, transfer->easy, false);
    transfer->send_waits = transfer->receive_waits = false;
    transfer->heard_at = clock_now();

    CURLcode result = curl_easy_pause(transfer->easy, CURLPAUSE_CONT);
    if (result != CURLE_OK)
        end_soon(transfer, -EIO, curl_easy_strerror(result));
}

static void on_step(Timer *timer)
{
    Transfer *transfer = CONTAINER_OF(timer, Transfer, step);

    if (transfer->stage == STAGE_NEW)
        begin(transfer);
    else if (transfer->stage == STAGE_RUNNING)
        unpause(transfer);
    else if (transfer->stage == STAGE_ENDING)
        end_now(transfer);
}

static void describe_request(Transfer *transfer, const TransferRequest *request)
{
    _cleanup_free_ char *target = xasprintf("%s%s", transfer->upstream->path_prefix, request->target);
    long buffer_size = (long)CLAMP(request->expected_bytes, TRANSFER_BUFFER_MIN, TRANSFER_BUFFER_MAX);
    CURL *easy = transfer->easy;

    /* Unlike a URL, this is not normalised, and cannot name another host. */
    curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, target);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)request->on_new_connection);
    if (request->on_new_connection) {
        /* Or every try would go to the first address, even if that is dead. */
        curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
        curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
    }
    if (streq(request->method, "HEAD")) {
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    } else if (request->has_body) {
        transfer->unsent = request->body_size;
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, buffer_size);
        if (request->body_size != TRANSFER_SIZE_UNKNOWN)
            curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_size);
    } else {
        curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, buffer_size);
    }

    /* These two stop libcurl from adding its own. */
    add_line(transfer, "Expect:");
    add_line(transfer, "Accept:");
    for (size_t i = 0; i < request->headers->count; i++)
        add_header(transfer, request->headers->items[i].name, request->headers->items[i].value);
}

static void set_callbacks(Transfer *transfer)
{
    CURL *easy = transfer->easy;

    curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_connected);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_send);
    curl_easy_setopt(easy, CURLOPT_READDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
}

static void cancel(Transfer *transfer)
{
    end_soon(transfer, -ECANCELED, "the daemon is stopping");
}

Transfer *transfer_start(Upstream *upstream, const TransferRequest *request, const TransferHandler *handler,
                         void *owner)
{
    Transfer *transfer = xnew(Transfer);

    transfer->upstream = upstream;
    transfer->handler = handler;
    transfer->owner = owner;
    transfer->as_daemon = request->as_daemon;
    transfer->names_payer = request->names_payer;
    transfer->has_long_timeout = request->has_long_timeout;
    transfer->easy = upstream_make_handle(upstream);
    describe_request(transfer, request);
    set_callbacks(transfer);

    TAILQ_INSERT_TAIL(&upstream->transfers, transfer, link);
    transfer->heard_at = clock_now();
    timer_start(upstream->loop, &transfer->stall, upstream->options.stall_timeout, on_stall_check);
    schedule_step(transfer);
    if (upstream->is_cancelled)
        cancel(transfer);
    return transfer;
}

const TransferState *transfer_state(const Transfer *transfer)
{
    return &transfer->state;
}

void transfer_resume(Transfer *transfer)
{
    if (transfer->stage == STAGE_RUNNING && (transfer->send_waits || transfer->receive_waits))
        schedule_step(transfer);
}

Transfer *transfer_release(Transfer *transfer)
{
    if (!transfer)
        return NULL;

    uint64_t size = transfer->state.reply_size;
    bool is_worth_draining = transfer->state.status != 0 && transfer->unsent == 0 && !transfer->receive_waits &&
                             (size == TRANSFER_SIZE_UNKNOWN || size - transfer->received <= DRAIN_LIMIT);

    transfer->handler = NULL;
    if (transfer->stage == STAGE_ENDED)
        transfer_free(transfer);
    else if (!is_worth_draining)
        cancel(transfer);
    return NULL;
}

void transfers_cancel(Upstream *upstream)
{
    Transfer *transfer;

    TAILQ_FOREACH (transfer, &upstream->transfers, link)
        cancel(transfer);
}

void transfers_free(Upstream *upstream)
{
    for (Transfer *transfer; (transfer = TAILQ_FIRST(&upstream->transfers));) {
        assert(!transfer->handler);
        end_now(transfer);
    }
}
