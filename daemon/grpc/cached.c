/* Each range is one Read. The first finds the version, and all later ones name its generation. A BidiReadObject that
 * opens without a range gets a Read of no bytes, so that it is as fresh as any read, and needs no stat. */
#include "daemon/grpc/cached.h"

#include "base/checksum.h"
#include "daemon/grpc/relay.h"
#include "daemon/service/read.h"
#include "protocol/grpc/objects.h"
#include "protocol/grpc/reads.h"
#include "protocol/json.h"
#include "protocol/resource.h"

#define ACTIVE_RANGES_MAX 16
#define READ_COST (2 * KIB)

/* A message of up to this size is copied, so that several can share a write. Larger ones are lent. */
#define COPIED_BYTES_MAX (16 * KIB)
#define OUTPUT_BYTES_MAX (128 * KIB)
#define STREAMED_BYTES_MAX (256 * KIB)

typedef enum RangeStage {
    RANGE_QUEUED,
    RANGE_FINDING,
    RANGE_SENDING,
    RANGE_SENT, /* Its Read may still hold what the stream was lent. */
} RangeStage;

typedef struct RangeRead {
    struct Cached *cached;
    RpcRange range; /* As asked, and from RANGE_SENDING on as resolved. */
    bool is_opening_only;
    RangeStage stage;
    Read *read;
    bool is_waiting, was_woken;
    Plan *plan;
    size_t next_piece;
    uint64_t sent;
    TAILQ_ENTRY(RangeRead) entry;
} RangeRead;

typedef struct Cached {
    RpcCall *call;
    RpcKind kind;
    char *key; /* NULL until the first message has come. */
    uint64_t generation;
    Conditions conditions;
    bool wants_acl;
    size_t first_message_size; /* It stays in the stream until it is sure that the call will not be relayed. */

    bool is_open;
    ObjectFacts facts; /* Once it is open. */
    Buffer object;     /* Until it has been sent. */

    TAILQ_HEAD(, RangeRead) ranges;
    size_t range_count, active_count;
    bool has_lent;

    /* For the bytes of a PLAN_STREAM: those that are at hand, and those that have to be copied. */
    Loan loan;
    char *chunk; /* Or NULL. */
} Cached;

static ObjectFacts facts_of(const Version *version)
{
    const ObjectInfo *info = &version->info;

    return (ObjectFacts){info->generation, info->metageneration, info->size, info->crc32c,
                         .has_crc32c = info->has_crc32c};
}

static bool describe(Cached *cached, const Version *version)
{
    ObjectHeaders headers;

    cached->facts = facts_of(version);
    buffer_clear(&cached->object);
    if (cached->kind == RPC_STAT) {
        json_auto_t *resource = resource_unpack(cached->call->bucket, cached->call->request->name, cached->wants_acl,
                                                version->resource.data, version->resource.size);
        return resource && rpc_object_from_json(resource, &cached->object);
    }
    if (object_headers_unpack(version->media.data, version->media.size, &headers) < 0 || headers.was_transcoded)
        return false;
    rpc_object_from_headers(cached->key, &cached->facts, &headers, &cached->object);
    return true;
}

static ReadStatus judge_first(Cached *cached, const Version *version)
{
    Validators validators = {version->info.generation, .metageneration = version->info.metageneration};

    if (!describe(cached, version))
        return READ_NOT_CACHEABLE;

    int status = conditions_evaluate(&cached->conditions, API_JSON, &validators);
    return status == 0 ? READ_READY : status == 304 ? READ_NOT_MODIFIED : READ_CONDITION_FAILED;
}

/* Renaming a folder can put another object with the same generation under a name. */
static ReadStatus judge_later(const Cached *cached, const Version *version)
{
    ObjectFacts facts = facts_of(version);
    bool crcs_differ = facts.has_crc32c && cached->facts.has_crc32c && facts.crc32c != cached->facts.crc32c;

    return facts.size != cached->facts.size || crcs_differ ? READ_NOT_CACHEABLE : READ_READY;
}

static ReadStatus judge(void *owner, const Version *version, ByteSpan *ret_span)
{
    const RangeRead *range = owner;
    Cached *cached = range->cached;
    ReadStatus status = cached->is_open ? judge_later(cached, version) : judge_first(cached, version);

    if (status == READ_READY && !range->is_opening_only &&
        !rpc_range_resolve(&range->range, version->info.size, &ret_span->offset, &ret_span->length))
        return READ_BAD_RANGE;
    return status;
}

static void wake(void *owner)
{
    RangeRead *range = owner;

    range->is_waiting = false;
    range->was_woken = true;
    stream_wake(range->cached->call->stream);
}

static void add_range(Cached *cached, RpcRange asked, bool is_opening_only)
{
    RangeRead *range = xnew(RangeRead);

    *range = (RangeRead){cached, asked, .is_opening_only = is_opening_only};
    TAILQ_INSERT_TAIL(&cached->ranges, range, entry);
    cached->range_count++;
}

static void remove_range(Cached *cached, RangeRead *range)
{
    TAILQ_REMOVE(&cached->ranges, range, entry);
    cached->range_count--;
    cached->active_count -= range->stage != RANGE_QUEUED;
    read_close(range->read);
    free(range->plan);
    free(range);
}

static void start_range(Cached *cached, RangeRead *range)
{
    static const ReadClient client = {judge, wake};
    ReadRequest request = {.kind = cached->kind == RPC_STAT ? READ_STAT : READ_BYTES,
                           .account = &cached->call->account,
                           .bucket = cached->call->bucket,
                           .key = cached->key,
                           .project = cached->call->request->billing_project,
                           .generation = cached->is_open ? cached->facts.generation : cached->generation,
                           .range = rpc_range_to_http(&range->range),
                           .takes_no_file = true,
                           .full_projection = cached->kind == RPC_STAT && cached->wants_acl};

    range->read = read_start(cached->call->worker, &request, &client, range);
    range->stage = RANGE_FINDING;
    cached->active_count++;
}

static void fail_range(const Cached *cached, const RangeRead *range)
{
    _cleanup_free_ char *message = xasprintf("The range is not within the object's %ju bytes.", cached->facts.size);
    _cleanup_(headers_clear) Headers trailers = {0};

    rpc_status_put(&trailers, RPC_OUT_OF_RANGE, message);
    if (cached->kind == RPC_BIDI_READ)
        rpc_status_put_failed_range(&trailers, RPC_OUT_OF_RANGE, message, range->range.id);
    call_finish_with(cached->call, RPC_OUT_OF_RANGE, &trailers);
}

/* TensorStore takes ABORTED for a failed condition, so the daemon's passing faults are UNAVAILABLE. */
static void fail(const Cached *cached, const RangeRead *range, ReadStatus status)
{
    static const RpcStatus failures[] = {
        [READ_NOT_MODIFIED] = {RPC_FAILED_PRECONDITION, "A condition of the request does not hold."},
        [READ_CONDITION_FAILED] = {RPC_FAILED_PRECONDITION, "A condition of the request does not hold."},
        [READ_DENIED] = {RPC_UNAVAILABLE, "GCS no longer lets gcscache read this object. Open it again."},
        [READ_NOT_CACHEABLE] = {RPC_UNAVAILABLE, "gcscache can no longer serve this object. Open it again."},
        [READ_NO_MEMORY] = {RPC_UNAVAILABLE, "gcscache has no memory free for this read."},
        [READ_UNAVAILABLE] = {RPC_UNAVAILABLE, "gcscache cannot get an answer from GCS. Its log has the cause."},
        [READ_STOPPING] = {RPC_UNAVAILABLE, "gcscache is stopping."},
        [READ_CORRUPT] = {RPC_DATA_LOSS, "The bytes that GCS sent do not match the object's CRC32C."},
        [READ_QUARANTINED] = {RPC_DATA_LOSS,
                              "A download of this object has just failed its CRC32C. Read it again from the start."},
    };
    _cleanup_free_ char *absent = status == READ_NOT_FOUND ? xasprintf("No such object: %s", cached->key) : NULL;

    if (absent)
        call_finish(cached->call, RPC_NOT_FOUND, absent);
    else if (status == READ_BAD_RANGE)
        fail_range(cached, range);
    else
        call_finish(cached->call, failures[status].code, failures[status].message);
}

static void send_stat(Cached *cached)
{
    Buffer message = {0};

    message_put_prefix(&message, cached->object.size);
    buffer_append(&message, cached->object.data, cached->object.size);
    call_send(cached->call, &message, 0, (Slice){0});
}

static void send_piece(Cached *cached, RangeRead *range, Slice content, uint32_t crc, bool lends)
{
    RpcPiece piece = {slice_of_buffer(&cached->object),
                      &cached->facts,
                      range->is_opening_only ? NULL : &range->range,
                      (uint64_t)range->range.offset + range->sent,
                      content.size,
                      crc};
    Buffer message = {0};
    size_t content_at = rpc_piece_put(cached->kind, &piece, &message);

    if (!lends && content.size > 0) {
        size_t rest = message.size - content_at;

        buffer_extend(&message, content.size);
        memmove(message.data + content_at + content.size, message.data + content_at, rest);
        memcpy(message.data + content_at, content.data, content.size);
    }
    call_send(cached->call, &message, content_at, lends ? content : (Slice){0});
    buffer_clear(&cached->object);
    cached->has_lent |= lends;
    for (Tier tier = TIER_RAM; tier <= TIER_UPSTREAM; tier++)
        account_serve(&cached->call->account, tier, read_take_served(range->read, tier));

    range->sent += content.size;
    if (range->sent == (uint64_t)range->range.length)
        range->stage = RANGE_SENT;
    if (range->stage == RANGE_SENT && !lends)
        range->read = read_close(range->read);
}

static uint32_t find_crc(Slice content, const uint32_t *known)
{
    return known ? *known : crc32c(0, content.data, content.size);
}

static void send_planned_piece(Cached *cached, RangeRead *range)
{
    size_t n = range->next_piece++;
    Slice content = {range->plan->pieces[n].iov_base, range->plan->pieces[n].iov_len};
    bool is_copied = range->plan->kind == PLAN_COPY ||
                     (content.size <= COPIED_BYTES_MAX && http2_has_spare_memory(cached->call->stream->http2));

    send_piece(cached, range, content, find_crc(content, range->plan->piece_crcs[n]), !is_copied);
}

static bool has_room(const Cached *cached)
{
    size_t pending = stream_pending(cached->call->stream);

    return pending == 0 ||
           (!cached->has_lent && pending < OUTPUT_BYTES_MAX && http2_has_spare_memory(cached->call->stream->http2));
}

static void send_streamed_piece(Cached *cached, RangeRead *range)
{
    char small[COPIED_BYTES_MAX];
    Loan *loan = &cached->loan;

    if (!loan->block && has_room(cached) && read_borrow(range->read, loan)) {
        send_piece(cached, range, loan->bytes, find_crc(loan->bytes, loan->crc), true);
        return;
    }
    if (!cached->chunk && http2_has_spare_memory(cached->call->stream->http2))
        cached->chunk = xmalloc(STREAMED_BYTES_MAX);

    bool lends = cached->chunk && has_room(cached);
    char *buffer = lends ? cached->chunk : small;
    ssize_t count = read_body(range->read, buffer, lends ? STREAMED_BYTES_MAX : sizeof(small));

    range->is_waiting = count == 0;
    if (count < 0)
        call_finish(cached->call, RPC_UNAVAILABLE, "gcscache cannot get the rest of the range. Its log has the cause.");
    else if (count > 0)
        send_piece(cached, range, (Slice){buffer, (size_t)count}, crc32c(0, buffer, (size_t)count), lends);
}

static void begin_sending(Cached *cached, RangeRead *range, const ReadHead *head)
{
    range->range = (RpcRange){(int64_t)head->span.offset, (int64_t)head->span.length, range->range.id};
    range->stage = RANGE_SENDING;
    if (cached->kind == RPC_STAT) {
        send_stat(cached);
        range->stage = RANGE_SENT;
    } else if (head->span.length == 0) {
        send_piece(cached, range, (Slice){0}, 0, false);
    } else {
        range->plan = xmalloc(sizeof(Plan));
        *range->plan = head->plan;
        if (head->plan.kind == PLAN_COPY)
            send_planned_piece(cached, range);
    }
}

/* Returns false if the call has been handed over to the relay. */
static bool find(Cached *cached, RangeRead *range)
{
    RpcCall *call = cached->call;
    ReadHead head;
    ReadStatus status = read_poll(range->read, &head);

    range->is_waiting = status == READ_WAIT;
    if (range->is_waiting)
        return true;
    if (!cached->is_open) {
        if (status == READ_DENIED || status == READ_NOT_CACHEABLE) {
            relay_start(call);
            return false;
        }
        account_set_outcome(&call->account, head.outcome);
        account_receive(&call->account, cached->first_message_size);
        stream_consume(call->stream, cached->first_message_size);
        cached->is_open = true;
    }
    if (status == READ_READY)
        begin_sending(cached, range, &head);
    else
        fail(cached, range, status);
    return true;
}

/* A Read that was woken holds a block outside the responses' share. So it is stepped once, even without room. */
static bool step(Cached *cached, RangeRead *range)
{
    if (range->stage == RANGE_QUEUED && has_room(cached) &&
        cached->active_count < (cached->is_open ? ACTIVE_RANGES_MAX : 1))
        start_range(cached, range);

    bool was_woken = range->was_woken;
    range->was_woken = false;
    if (range->stage == RANGE_FINDING && !range->is_waiting) {
        if (!find(cached, range))
            return false;
    } else if (range->stage == RANGE_SENDING && was_woken)
        send_streamed_piece(cached, range);

    while (range->stage == RANGE_SENDING && !range->is_waiting && !cached->call->is_finished && has_room(cached) &&
           !cached->call->stream->is_closed)
        (range->plan->kind == PLAN_STREAM ? send_streamed_piece : send_planned_piece)(cached, range);
    return true;
}

/* Returns false if the call has been handed over to the relay. */
static bool take_first_message(Cached *cached)
{
    RpcCall *call = cached->call;
    Slice message;
    RpcRead read;

    int r = message_peek(slice_of_buffer(&call->stream->input), LIMIT_READ_MESSAGE_BYTES, &message);
    if (r == 0 && !call->stream->has_ended)
        return true;
    if (r <= 0 || !rpc_read_parse(cached->kind, message, &read) || !read.key) {
        relay_start(call);
        return false;
    }

    cached->key = read.key;
    cached->generation = read.generation;
    cached->conditions = read.conditions;
    cached->wants_acl = read.wants_acl;
    cached->first_message_size = MESSAGE_PREFIX_BYTES + message.size;
    call_set_subject(call, read.key, read.key);
    if (read.range_count == 0)
        add_range(cached, (RpcRange){.length = 1}, true);
    for (size_t i = 0; i < read.range_count; i++)
        add_range(cached, read.ranges[i], false);
    return true;
}

/* Returns whether it took one. */
static bool take_later_message(Cached *cached)
{
    RpcCall *call = cached->call;
    Stream *stream = call->stream;
    RpcRead read = {0};
    Slice message;

    if (!cached->is_open || cached->kind != RPC_BIDI_READ || cached->range_count >= LIMIT_RANGES_PER_MESSAGE ||
        call->is_draining)
        return false;

    int r = message_peek(slice_of_buffer(&stream->input), LIMIT_READ_MESSAGE_BYTES, &message);
    if (r == 0 && (!stream->has_ended || stream->input.size == 0))
        return false;

    bool is_valid =
        r > 0 && rpc_read_parse(cached->kind, message, &read) && streq(read.key ?: cached->key, cached->key);
    free(read.key);
    if (!is_valid) {
        call_refuse(call, RPC_INVALID_ARGUMENT,
                    "After the first, a BidiReadObjectRequest holds only ranges, at most 100, and is not compressed.");
        return false;
    }
    for (size_t i = 0; i < read.range_count; i++)
        add_range(cached, read.ranges[i], false);
    account_receive(&call->account, MESSAGE_PREFIX_BYTES + message.size);
    stream_consume(stream, MESSAGE_PREFIX_BYTES + message.size);
    return true;
}

static bool step_all(Cached *cached)
{
    for (RangeRead *range = TAILQ_FIRST(&cached->ranges), *next; range && !cached->call->is_finished; range = next) {
        next = TAILQ_NEXT(range, entry);
        if (!step(cached, range))
            return false;
        if (range->stage == RANGE_QUEUED)
            break;
        if (range->stage == RANGE_SENT && (!range->read || !cached->has_lent))
            remove_range(cached, range);
    }
    return true;
}

static void finish_if_done(Cached *cached)
{
    RpcCall *call = cached->call;
    const RangeRead *range;

    TAILQ_FOREACH (range, &cached->ranges, entry)
        if (range->stage != RANGE_SENT)
            return;
    if (cached->is_open &&
        (cached->kind != RPC_BIDI_READ || (call->stream->has_ended && call->stream->input.size == 0)))
        call_finish(call, RPC_OK, NULL);
    else if (call->is_draining)
        fail(cached, NULL, READ_STOPPING);
}

static void advance(RpcCall *call)
{
    Cached *cached = call->state;
    Stream *stream = call->stream;

    if (stream_pending(stream) == 0) {
        cached->has_lent = false;
        loan_return(&cached->loan);
    }
    if (!cached->key && !take_first_message(cached))
        return;
    do {
        if (!step_all(cached))
            return;
    } while (!call->is_finished && take_later_message(cached));
    if (!call->is_finished)
        finish_if_done(cached);

    if (cached->range_count == 0)
        free(TAKE_PTR(cached->chunk));
    stream_hold(stream, cached->range_count * sizeof(RangeRead) + cached->active_count * READ_COST +
                            (cached->chunk ? STREAMED_BYTES_MAX : 0));
    call_set_waiting(call, !call->is_finished && cached->range_count > 0 && stream_pending(stream) == 0);
}

static void cached_free(RpcCall *call)
{
    Cached *cached = call->state;

    while (!TAILQ_EMPTY(&cached->ranges))
        remove_range(cached, TAILQ_FIRST(&cached->ranges));
    buffer_clear(&cached->object);
    loan_return(&cached->loan);
    free(cached->chunk);
    free(cached->key);
    free(cached);
}

bool cached_start(RpcCall *call)
{
    static const RpcHandler handler = {advance, cached_free};
    RpcKind kind = call->method->kind;

    if (kind != RPC_READ && kind != RPC_BIDI_READ && kind != RPC_STAT)
        return false;

    Cached *cached = xnew(Cached);
    cached->call = call;
    cached->kind = kind;
    TAILQ_INIT(&cached->ranges);
    call_hand_over(call, &handler, cached);
    return true;
}
