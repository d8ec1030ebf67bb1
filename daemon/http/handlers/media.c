#include "daemon/http/handlers/media.h"

#include "daemon/http/handlers/cached.h"
#include "protocol/media.h"

static MediaObject media_object_of(const Version *version)
{
    const ObjectInfo *info = &version->info;

    return (MediaObject){info->generation, info->metageneration, info->size, version->media.data, version->media.size};
}

static ReadStatus judge(void *owner, const Version *version, ByteSpan *ret_span)
{
    const Exchange *exchange = owner;
    MediaObject object = media_object_of(version);
    MediaAnswer answer = media_decide(exchange->request, &object);

    *ret_span = (ByteSpan){answer.offset, answer.length};
    return cached_judgement(answer.status);
}

static MediaAnswer answer_for(const Request *request, ReadStatus status, uint64_t size)
{
    MediaAnswer answer = {.status = status == READ_NOT_MODIFIED ? 304 : 412};

    if (status == READ_READY || status == READ_BAD_RANGE)
        answer.status = range_resolve(&request->range, request->api, size, &answer.offset, &answer.length);
    return answer;
}

static void set_body_without_bytes(Exchange *exchange, const MediaObject *object, const MediaAnswer *answer)
{
    _cleanup_(buffer_clear) Buffer body = {0};

    media_append_error_body(exchange->request, object, answer, &body);
    if (answer->length > 0)
        exchange_body_stream(exchange, answer->length);
    else
        exchange_body_copy(exchange, body.data, body.size);
}

static void release_memfd(void *memfd)
{
    memfd_unref(memfd);
}

/* Returns false if there is no descriptor to be had for a file. */
static bool set_body(Exchange *exchange, const Plan *plan, uint64_t length)
{
    if (plan->kind == PLAN_FILE)
        return exchange_body_file(exchange, plan->file.fd, plan->file.file_offset, length, release_memfd,
                                  plan->file.memfd);

    if (plan->kind == PLAN_COPY)
        exchange_body_copy(exchange, plan->pieces[0].iov_base, plan->pieces[0].iov_len);
    else if (plan->kind == PLAN_PIECES)
        exchange_body_pieces(exchange, plan->pieces, plan->piece_count);
    else
        exchange_body_stream(exchange, length);
    return true;
}

/* Returns whether any came from GCS or a peer. */
static bool account_for_bytes(Exchange *exchange)
{
    bool is_cold = false;

    for (Tier tier = TIER_RAM; tier <= TIER_UPSTREAM; tier++) {
        uint64_t bytes = read_take_served(exchange->state, tier);

        if (bytes > 0)
            exchange_note_served(exchange, tier, bytes);
        is_cold |= tier >= TIER_PEER && bytes > 0;
    }
    return is_cold;
}

static void finish(Exchange *exchange)
{
    exchange->state = read_close(exchange->state);
}

static void respond(Exchange *exchange)
{
    ReadStatus status;
    ReadHead head;

    while (cached_poll(exchange, exchange->state, &status, &head)) {
        MediaObject object = media_object_of(head.version);
        MediaAnswer answer = answer_for(exchange->request, status, object.size);
        bool has_bytes = answer.length > 0 && !exchange->request->is_head;

        if (!has_bytes) {
            set_body_without_bytes(exchange, &object, &answer);
        } else if (!set_body(exchange, &head.plan, answer.length)) {
            read_decline_file(exchange->state, &head.plan);
            continue;
        }
        media_emit_headers(exchange->request, &object, &answer, exchange_add_header, exchange);
        cached_add_lease(exchange, exchange->state);
        exchange_set_outcome(exchange, head.outcome);
        exchange_send(exchange, answer.status);
        account_for_bytes(exchange);
        if (has_bytes && head.plan.kind == PLAN_COPY)
            finish(exchange);
        return;
    }
}

static ssize_t read_piece(Exchange *exchange, char *buffer, size_t size)
{
    ssize_t count = read_body(exchange->state, buffer, size);

    /* Read-ahead takes what is sent for what the client has read. */
    if (account_for_bytes(exchange))
        exchange_follow_client(exchange);
    return count < 0 ? BODY_CUT : count;
}

void media_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .read = read_piece, .finish = finish};
    static const ReadClient client = {judge, cached_wake};
    ReadRequest request = cached_request(exchange, exchange->request->is_head ? READ_HEAD : READ_BYTES);

    exchange_hand_over(exchange, &handler, read_start(exchange->worker, &request, &client, exchange));
}
