#include "protocol/grpc/skim.h"

#include <protobuf-c/protobuf-c.h>

#include "protocol/limits.h"

#define TAG_BYTES_MAX 5
#define CONTENT_FIELD 1

static Slice take(Skimmer *skimmer, Slice *input, size_t size)
{
    Slice taken = {input->data, size};

    *input = (Slice){(const char *)input->data + size, input->size - size};
    if (skimmer->is_in_message)
        skimmer->message_left -= size;
    if (skimmer->data_left > 0)
        skimmer->data_left -= size;
    return taken;
}

static SkimEvent begin_message(Skimmer *skimmer)
{
    Slice message;

    if (skimmer->head_size < MESSAGE_PREFIX_BYTES)
        return SKIM_MORE;
    if (message_peek((Slice){skimmer->head, skimmer->head_size}, UINT32_MAX, &message) < 0)
        return SKIM_COMPRESSED;
    skimmer->is_in_message = true;
    skimmer->message_left = message.size;
    skimmer->head_size = 0;
    return SKIM_MORE;
}

/* Reads the head, and tells how many bytes follow it. Returns 1, 0 if more must come, or -EBADMSG. */
static int parse_head(const Skimmer *skimmer, uint64_t *ret_tag, uint64_t *ret_size)
{
    size_t tag_size = wire_read_varint((Slice){skimmer->head, skimmer->head_size}, ret_tag);

    if (tag_size == 0)
        return skimmer->head_size < TAG_BYTES_MAX ? 0 : -EBADMSG;
    if (*ret_tag > UINT32_MAX || *ret_tag >> 3 == 0)
        return -EBADMSG;

    ProtobufCWireType type = *ret_tag & 7;
    if (type == PROTOBUF_C_WIRE_TYPE_32BIT || type == PROTOBUF_C_WIRE_TYPE_64BIT) {
        *ret_size = type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8;
        return 1;
    }
    if (type != PROTOBUF_C_WIRE_TYPE_VARINT && type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return -EBADMSG;
    if (wire_read_varint((Slice){skimmer->head + tag_size, skimmer->head_size - tag_size}, ret_size) == 0)
        return skimmer->head_size < sizeof(skimmer->head) ? 0 : -EBADMSG;
    if (type == PROTOBUF_C_WIRE_TYPE_VARINT)
        *ret_size = 0;
    return 1;
}

static bool is_bytes_field(uint64_t tag, uint32_t field)
{
    return tag == (field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
}

static SkimEvent begin_field(Skimmer *skimmer, bool is_in_data)
{
    uint64_t room = is_in_data ? skimmer->data_left : skimmer->message_left, tag, size;

    int r = parse_head(skimmer, &tag, &size);
    if (r == 0 && room > 0)
        return SKIM_MORE;
    if (r <= 0 || size > room)
        return SKIM_MALFORMED;

    skimmer->value_is_content = is_in_data && is_bytes_field(tag, CONTENT_FIELD);
    if (is_in_data) {
        skimmer->value_left = size;
    } else if (is_bytes_field(tag, skimmer->data_field)) {
        skimmer->data_left = size;
    } else {
        if (skimmer->outline.size + skimmer->head_size + size > LIMIT_METADATA_BYTES)
            return SKIM_TOO_LARGE;
        buffer_append(&skimmer->outline, skimmer->head, skimmer->head_size);
        skimmer->value_left = size;
    }
    skimmer->head_size = 0;
    return SKIM_MORE;
}

static bool has_whole_outline(const Skimmer *skimmer)
{
    return skimmer->is_in_message && skimmer->head_size == 0 && skimmer->value_left == 0 &&
           (skimmer->message_left == 0 || (skimmer->is_list && skimmer->outline.size > 0));
}

SkimEvent skim_next(Skimmer *skimmer, Slice *input, Slice *ret_content)
{
    if (skimmer->is_outline_whole)
        buffer_clear(&skimmer->outline);

    while (!(skimmer->is_outline_whole = has_whole_outline(skimmer))) {
        bool is_in_data = skimmer->data_left > 0;

        if (input->size == 0)
            return SKIM_MORE;
        if (skimmer->value_left == 0) {
            skimmer->head[skimmer->head_size++] = *(const uint8_t *)take(skimmer, input, 1).data;

            SkimEvent event = skimmer->is_in_message ? begin_field(skimmer, is_in_data) : begin_message(skimmer);
            if (event != SKIM_MORE)
                return event;
            continue;
        }

        *ret_content = take(skimmer, input, MIN(input->size, skimmer->value_left));
        skimmer->value_left -= ret_content->size;
        if (skimmer->value_is_content)
            return SKIM_CONTENT;
        if (!is_in_data)
            buffer_append(&skimmer->outline, ret_content->data, ret_content->size);
    }
    skimmer->is_in_message = skimmer->message_left > 0;
    return SKIM_OUTLINE;
}
