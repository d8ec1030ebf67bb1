/* gRPC's messages, from a client or from GCS. The input is a method's path, a line end, and a stream of messages. */
#include "protocol/grpc/objects.h"
#include "protocol/grpc/reads.h"
#include "protocol/grpc/skim.h"
#include "protocol/json.h"
#include "tests/fuzz/fuzz.h"

typedef struct Skimmed {
    Buffer outlines, content;
    SkimEvent last;
} Skimmed;

static void skimmed_clear(Skimmed *skimmed)
{
    buffer_clear(&skimmed->outlines);
    buffer_clear(&skimmed->content);
}

static Skimmed skim_in_steps(Skimmer skimmer, Slice stream, size_t step)
{
    Skimmed result = {0};

    for (size_t at = 0; at < stream.size && result.last == SKIM_MORE; at += step) {
        Slice piece = {(const char *)stream.data + at, MIN(step, stream.size - at)}, content;

        while ((result.last = skim_next(&skimmer, &piece, &content)) == SKIM_CONTENT || result.last == SKIM_OUTLINE)
            if (result.last == SKIM_CONTENT) {
                buffer_append(&result.content, content.data, content.size);
            } else {
                message_put_prefix(&result.outlines, skimmer.outline.size);
                buffer_append(&result.outlines, skimmer.outline.data, skimmer.outline.size);
            }
    }
    buffer_clear(&skimmer.outline);
    return result;
}

/* How the bytes are cut up makes no difference. */
static Skimmed skim(Skimmer skimmer, Slice stream)
{
    _cleanup_(skimmed_clear) Skimmed bytewise = skim_in_steps(skimmer, stream, 1);
    Skimmed whole = skim_in_steps(skimmer, stream, stream.size);

    assert(whole.last == bytewise.last);
    assert(slice_equal(slice_of_buffer(&whole.outlines), slice_of_buffer(&bytewise.outlines)));
    assert(slice_equal(slice_of_buffer(&whole.content), slice_of_buffer(&bytewise.content)));
    return whole;
}

static void check_subject(const RpcMethod *method, Slice outline, const char *request_params)
{
    _cleanup_(rpc_subject_clear) RpcSubject subject = {0};
    const Changes *changes = &subject.changes;

    rpc_subject_find(method, outline, &subject);
    assert(rpc_subject_covers(&subject, &subject));
    assert(changes->bucket_count > 0 || changes->has_call_on_no_bucket);
    assert(!changes->only_reads || changes->count == 0);
    for (size_t i = 0; i < changes->bucket_count; i++)
        assert(bucket_name_is_valid(changes->buckets[i]));

    rpc_subject_guess_bucket(&subject, request_params);
    for (const Change *change = changes->items; changes->count > 0 && change < changes->items + changes->count;
         change++)
        assert(change->is_prefix ? change->key[strlen(change->key) - 1] == '/'
                                 : object_name_is_valid(strchr(change->key, '/') + 1));
}

/* The cache's own response must read back as what it was made from. */
static void check_answer(RpcKind kind, const RpcRange *asked, Slice content)
{
    static const ObjectFacts facts = {1, 1, .size = 1000};
    _cleanup_(buffer_clear) Buffer around = {0}, message = {0};
    uint64_t offset, length;

    rpc_range_to_http(asked);
    if (!rpc_range_resolve(asked, content.size, &offset, &length))
        return;
    assert(offset <= content.size && length <= content.size - offset);

    RpcRange range = {(int64_t)offset, (int64_t)length, asked->id};
    RpcPiece piece = {{"\x0a\x01n", 3}, &facts, &range, offset, .size = length};
    size_t content_at = rpc_piece_put(kind, &piece, &around);
    buffer_append(&message, around.data, content_at);
    buffer_append(&message, (const char *)content.data + offset, length);
    buffer_append(&message, around.data + content_at, around.size - content_at);

    Slice body;
    assert(message_peek(slice_of_buffer(&message), SIZE_MAX, &body) == 1);
    assert(body.size + MESSAGE_PREFIX_BYTES == message.size);
    _cleanup_free_ char *name = wire_find_text(body, (FieldPath){4, 1});
    _cleanup_free_ char *wanted = wire_copy_text((const char *)content.data + offset, length);
    _cleanup_free_ char *found = kind == RPC_READ ? wire_find_text(body, (FieldPath){READ_DATA_FIELD, 1})
                                                  : wire_find_text(body, (FieldPath){BIDI_READ_DATA_FIELD, 1, 1});
    assert(streq(name, "n") && streq(wanted ?: "", found ?: ""));
}

/* What the cache would read must be what the policy would have seen. */
static void check_read(const RpcMethod *method, Slice message)
{
    _cleanup_(rpc_subject_clear) RpcSubject subject = {0};
    RpcRead read;

    if (!rpc_read_parse(method->kind, message, &read)) {
        assert(!read.key);
        return;
    }
    rpc_subject_find(method, message, &subject);
    assert(!read.key || subject.changes.has_unclear_bucket || streq(read.key, subject.key));
    for (size_t i = 0; i < read.range_count; i++)
        check_answer(method->kind, &read.ranges[i], message);
    free(read.key);
}

static void check_object(void *context, const RpcObject *object)
{
    free(rpc_make_key(object->bucket_resource, object->name));
}

static void check_resource(Slice text)
{
    json_auto_t *resource = json_parse_object(text.data, text.size);
    _cleanup_(buffer_clear) Buffer object = {0};

    if (resource && rpc_object_from_json(resource, &object))
        assert(rpc_objects_visit(RPC_STAT, slice_of_buffer(&object), check_object, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *line_end = size > 0 ? memchr(data, '\n', size) : NULL;

    if (!line_end)
        return 0;

    _cleanup_free_ char *path = xstrndup((const char *)data, (size_t)(line_end - data));
    Slice stream = {line_end + 1, size - (size_t)(line_end + 1 - data)}, message;
    _cleanup_free_ char *text = xstrndup(stream.data, stream.size);
    const char *name;
    const RpcMethod *method = rpc_method_find(path, &name);

    check_resource(stream);
    if (!method)
        return 0;

    RpcKind kind = method->kind;
    if ((kind == RPC_READ || kind == RPC_BIDI_READ || kind == RPC_STAT) &&
        message_peek(stream, LIMIT_READ_MESSAGE_BYTES, &message) > 0)
        check_read(method, message);

    _cleanup_(skimmed_clear) Skimmed skimmed =
        skim((Skimmer){kind == RPC_UPLOAD ? UPLOAD_DATA_FIELD : 0, .is_list = kind == RPC_LIST}, stream);
    for (Buffer *rest = &skimmed.outlines; message_peek(slice_of_buffer(rest), SIZE_MAX, &message) > 0;
         buffer_consume(rest, MESSAGE_PREFIX_BYTES + message.size)) {
        check_subject(method, message, text);
        rpc_objects_visit(kind, message, check_object, NULL);
    }
    return 0;
}
