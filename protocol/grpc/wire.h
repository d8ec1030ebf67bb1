/* Protobuf's wire format, and gRPC's framing of messages: a flag, a length of 4 bytes, and the message. */
#pragma once
#include "base/buffer.h"

#define MESSAGE_PREFIX_BYTES 5

static inline Slice slice_of_buffer(const Buffer *buffer)
{
    return (Slice){buffer->data, buffer->size};
}

/* Finds the first message of a stream. Returns 1, 0 if more must come, or -EMSGSIZE if it is larger or compressed. */
int message_peek(Slice stream, size_t size_max, Slice *ret);
void message_put_prefix(Buffer *out, size_t size);

/* Each appends one field. Numbers that are 0 and texts that are NULL are left out, as in proto3. */
void wire_put_number(Buffer *out, uint32_t field, uint64_t value);
void wire_put_fixed32(Buffer *out, uint32_t field, uint32_t value);
void wire_put_bytes(Buffer *out, uint32_t field, Slice bytes);
void wire_put_text(Buffer *out, uint32_t field, const char *text);
void wire_put_message(Buffer *out, uint32_t field, Buffer *message); /* Clears the message. */

/* Begins a field whose bytes the caller adds, and tells how much that takes with the bytes. */
void wire_put_length(Buffer *out, uint32_t field, size_t size);
size_t wire_field_size(uint32_t field, size_t size);

/* Returns how many bytes the varint takes, or 0 if they are not all there. */
size_t wire_read_varint(Slice bytes, uint64_t *ret);

/* Field numbers, from a message's own inwards. Those not needed are 0. */
typedef uint8_t FieldPath[3];

/* Where a field repeats, both find the last, which is the one that protobuf keeps. */
uint64_t wire_find_number(Slice message, const FieldPath path); /* 0 if it is absent. */
/* NULL if it is absent or empty. A NUL becomes a line end, which no name may hold either; and a line end stands for
 * whatever a message holds that cannot be read. The caller frees it. */
char *wire_find_text(Slice message, const FieldPath path);

/* The same for bytes that protobuf-c has found. */
char *wire_copy_text(const void *data, size_t size);
