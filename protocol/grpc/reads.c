#include "protocol/grpc/reads.h"

#include "storage.pb-c.h"

/* The three messages that name an object have these members alike. */
#define READ_SPEC(spec, ret)                                                                                  \
    ((ret)->conditions = (Conditions){.generation_match = CONDITION(spec, generation_match),                  \
                                      .generation_not_match = CONDITION(spec, generation_not_match),          \
                                      .metageneration_match = CONDITION(spec, metageneration_match),          \
                                      .metageneration_not_match = CONDITION(spec, metageneration_not_match)}, \
     (spec)->base.n_unknown_fields == 0 && (spec)->common_object_request_params.len == 0 &&                   \
         read_mask((spec)->read_mask, ret) && read_name((spec)->bucket, (spec)->object, (spec)->generation, ret))
#define CONDITION(spec, name)                              \
    {                                                      \
        (spec)->has_if_##name, (uint64_t)(spec)->if_##name \
    }

static bool read_mask(const Pb__FieldMask *mask, RpcRead *ret)
{
    ret->wants_acl = mask;
    return !mask || (mask->n_paths == 1 && mask->paths[0].len == 1 && mask->paths[0].data[0] == '*');
}

static bool read_name(ProtobufCBinaryData bucket, ProtobufCBinaryData object, int64_t generation, RpcRead *ret)
{
    _cleanup_free_ char *resource = wire_copy_text(bucket.data, bucket.len);
    _cleanup_free_ char *name = wire_copy_text(object.data, object.len);

    ret->generation = (uint64_t)generation;
    ret->key = generation >= 0 ? rpc_make_key(resource, name) : NULL;
    return ret->key;
}

static bool parse_read(Slice message, RpcRead *ret)
{
    Pb__ReadObjectRequest *request = pb__read_object_request__unpack(NULL, message.size, message.data);
    bool is_fit = request && request->read_limit >= 0 && READ_SPEC(request, ret);

    if (is_fit)
        ret->ranges[ret->range_count++] = (RpcRange){request->read_offset, request->read_limit, 0};
    pb__read_object_request__free_unpacked(request, NULL);
    return is_fit;
}

static bool parse_stat(Slice message, RpcRead *ret)
{
    Pb__GetObjectRequest *request = pb__get_object_request__unpack(NULL, message.size, message.data);
    bool is_fit = request && !request->soft_deleted && READ_SPEC(request, ret);

    pb__get_object_request__free_unpacked(request, NULL);
    return is_fit;
}

static bool parse_bidi_read(Slice message, RpcRead *ret)
{
    Pb__BidiReadObjectRequest *request = pb__bidi_read_object_request__unpack(NULL, message.size, message.data);
    bool is_fit = request && request->n_read_ranges <= LIMIT_RANGES_PER_MESSAGE &&
                  (!request->read_object_spec || READ_SPEC(request->read_object_spec, ret));

    for (size_t i = 0; is_fit && i < request->n_read_ranges; i++) {
        const Pb__ReadRange *range = request->read_ranges[i];

        ret->ranges[ret->range_count++] = (RpcRange){range->read_offset, range->read_length, range->read_id};
    }
    pb__bidi_read_object_request__free_unpacked(request, NULL);
    return is_fit;
}

bool rpc_read_parse(RpcKind kind, Slice message, RpcRead *ret)
{
    memset(ret, 0, offsetof(RpcRead, ranges));
    if (kind == RPC_BIDI_READ)
        return parse_bidi_read(message, ret);
    return kind == RPC_READ ? parse_read(message, ret) : parse_stat(message, ret);
}

Range rpc_range_to_http(const RpcRange *range)
{
    uint64_t offset = (uint64_t)range->offset;

    if (range->offset < 0)
        return (Range){RANGE_SUFFIX, .suffix_length = -offset};
    return (Range){RANGE_SPAN, offset, .last = range->length > 0 ? offset + (uint64_t)range->length - 1 : UINT64_MAX};
}

bool rpc_range_resolve(const RpcRange *range, uint64_t size, uint64_t *ret_offset, uint64_t *ret_length)
{
    uint64_t offset = range->offset < 0 ? size - MIN(size, -(uint64_t)range->offset) : (uint64_t)range->offset;

    if (offset > size || range->length < 0)
        return false;
    *ret_offset = offset;
    *ret_length = range->length > 0 ? MIN((uint64_t)range->length, size - offset) : size - offset;
    return true;
}

static size_t data_size(const RpcPiece *piece)
{
    return wire_field_size(1, piece->size) + 1 + sizeof(uint32_t);
}

/* A ChecksummedData, as field 1, in two parts. */
static void put_data(const RpcPiece *piece, Buffer *before, Buffer *after)
{
    wire_put_length(before, 1, data_size(piece));
    wire_put_length(before, 1, piece->size);
    wire_put_fixed32(after, 2, piece->crc32c);
}

static void put_read_response(const RpcPiece *piece, Buffer *before, Buffer *after)
{
    Buffer part = {0};

    put_data(piece, before, after);
    if (piece->object.size == 0)
        return;
    if (piece->facts->has_crc32c) {
        wire_put_fixed32(&part, 1, piece->facts->crc32c);
        wire_put_message(after, 2, &part);
    }
    wire_put_number(&part, 1, (uint64_t)piece->range->offset);
    wire_put_number(&part, 2, (uint64_t)(piece->range->offset + piece->range->length));
    wire_put_number(&part, 3, piece->facts->size);
    wire_put_message(after, 3, &part);
    wire_put_bytes(after, 4, piece->object);
}

static void put_bidi_read_response(const RpcPiece *piece, Buffer *before, Buffer *after)
{
    const RpcRange *range = piece->range;
    Buffer part = {0};

    if (piece->object.size > 0)
        wire_put_bytes(before, 4, piece->object);
    if (!range)
        return;

    _cleanup_(buffer_clear) Buffer rest = {0};
    wire_put_number(&part, 1, piece->offset);
    wire_put_number(&part, 2, piece->size);
    wire_put_number(&part, 3, (uint64_t)range->id);
    wire_put_message(&rest, 2, &part);
    wire_put_number(&rest, 3, piece->offset + piece->size == (uint64_t)(range->offset + range->length));

    wire_put_length(before, BIDI_READ_DATA_FIELD, wire_field_size(1, data_size(piece)) + rest.size);
    put_data(piece, before, after);
    buffer_append(after, rest.data, rest.size);
}

size_t rpc_piece_put(RpcKind kind, const RpcPiece *piece, Buffer *out)
{
    _cleanup_(buffer_clear) Buffer before = {0}, after = {0};

    (kind == RPC_READ ? put_read_response : put_bidi_read_response)(piece, &before, &after);
    message_put_prefix(out, before.size + piece->size + after.size);
    buffer_append(out, before.data, before.size);
    buffer_append(out, after.data, after.size);
    return out->size - after.size;
}
