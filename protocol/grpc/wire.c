#include "protocol/grpc/wire.h"

#include <endian.h>

#include "storage.pb-c.h"

#define VARINT_BYTES_MAX 10
#define FIELD_NUMBER_LIMIT (1U << 29)

int message_peek(Slice stream, size_t size_max, Slice *ret)
{
    const uint8_t *bytes = stream.data;
    uint32_t size;

    if (stream.size < MESSAGE_PREFIX_BYTES)
        return 0;
    memcpy(&size, bytes + 1, sizeof(size));
    *ret = (Slice){bytes + MESSAGE_PREFIX_BYTES, be32toh(size)};
    if (bytes[0] != 0 || ret->size > size_max)
        return -EMSGSIZE;
    return stream.size - MESSAGE_PREFIX_BYTES >= ret->size;
}

void message_put_prefix(Buffer *out, size_t size)
{
    buffer_append_char(out, 0);
    buffer_append(out, &(uint32_t){htobe32((uint32_t)size)}, sizeof(uint32_t));
}

static void put_varint(Buffer *out, uint64_t value)
{
    uint8_t bytes[VARINT_BYTES_MAX];
    size_t size = 0;

    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    buffer_append(out, bytes, size);
}

static size_t varint_size(uint64_t value)
{
    return DIV_ROUND_UP(64 - (size_t)__builtin_clzll(value | 1), 7);
}

void wire_put_number(Buffer *out, uint32_t field, uint64_t value)
{
    if (value == 0)
        return;
    put_varint(out, field << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
    put_varint(out, value);
}

void wire_put_fixed32(Buffer *out, uint32_t field, uint32_t value)
{
    put_varint(out, field << 3 | PROTOBUF_C_WIRE_TYPE_32BIT);
    buffer_append(out, &(uint32_t){htole32(value)}, sizeof(uint32_t));
}

void wire_put_length(Buffer *out, uint32_t field, size_t size)
{
    put_varint(out, field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(out, size);
}

size_t wire_field_size(uint32_t field, size_t size)
{
    return varint_size(field << 3) + varint_size(size) + size;
}

void wire_put_bytes(Buffer *out, uint32_t field, Slice bytes)
{
    wire_put_length(out, field, bytes.size);
    buffer_append(out, bytes.data, bytes.size);
}

void wire_put_text(Buffer *out, uint32_t field, const char *text)
{
    if (text)
        wire_put_bytes(out, field, (Slice){text, strlen(text)});
}

void wire_put_message(Buffer *out, uint32_t field, Buffer *message)
{
    wire_put_bytes(out, field, slice_of_buffer(message));
    buffer_clear(message);
}

size_t wire_read_varint(Slice bytes, uint64_t *ret)
{
    const uint8_t *data = bytes.data;

    *ret = 0;
    for (size_t i = 0; i < MIN(bytes.size, VARINT_BYTES_MAX); i++) {
        *ret |= (uint64_t)(data[i] & 0x7f) << 7 * i;
        if (data[i] < 0x80)
            return i + 1;
    }
    return 0;
}

/* Google's parsers skip a group, which protobuf-c refuses, and may cut a field's number that is too large. */
static bool is_readable(const Pb__Opaque *opaque)
{
    for (size_t i = 0; opaque && i < opaque->base.n_unknown_fields; i++)
        if (opaque->base.unknown_fields[i].tag >= FIELD_NUMBER_LIMIT)
            return false;
    return opaque;
}

/* Leaves the last value of that type in *value: a varint as it is, and bytes without their length. */
static void find(Slice message, const uint8_t *path, size_t depth, ProtobufCWireType type, Buffer *value)
{
    Pb__Opaque *opaque = pb__opaque__unpack(NULL, message.size, message.data);
    bool is_innermost = depth == 1 || path[1] == 0;
    size_t count = is_readable(opaque) ? opaque->base.n_unknown_fields : 0;

    if (!is_readable(opaque)) {
        value->size = 0;
        buffer_append_char(value, '\n');
    }
    for (size_t i = 0; i < count; i++) {
        const ProtobufCMessageUnknownField *field = &opaque->base.unknown_fields[i];
        Slice bytes = {field->data, field->len};
        uint64_t length;

        if (field->tag != path[0] || field->wire_type != (is_innermost ? type : PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED))
            continue;
        if (field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
            size_t skipped = wire_read_varint(bytes, &length);
            bytes = (Slice){field->data + skipped, field->len - skipped};
        }
        if (is_innermost) {
            value->size = 0;
            buffer_append(value, bytes.data, bytes.size);
        } else
            find(bytes, path + 1, depth - 1, type, value);
    }
    pb__opaque__free_unpacked(opaque, NULL);
}

uint64_t wire_find_number(Slice message, const FieldPath path)
{
    _cleanup_(buffer_clear) Buffer value = {0};
    uint64_t number;

    find(message, path, sizeof(FieldPath), PROTOBUF_C_WIRE_TYPE_VARINT, &value);
    wire_read_varint(slice_of_buffer(&value), &number);
    return number;
}

char *wire_find_text(Slice message, const FieldPath path)
{
    _cleanup_(buffer_clear) Buffer value = {0};

    if (path[0] != 0)
        find(message, path, sizeof(FieldPath), PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, &value);
    return wire_copy_text(value.data, value.size);
}

char *wire_copy_text(const void *data, size_t size)
{
    const char *bytes = data;

    if (size == 0)
        return NULL;

    char *text = xcalloc(1, size + 1);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(bytes[i] ?: '\n');
    return text;
}
