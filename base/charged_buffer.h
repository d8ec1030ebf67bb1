/* Bytes on their way through the daemon, in memory that is charged to a budget.
 *
 * The first UNCHARGED_BYTES are part of what a connection costs, so an empty buffer always has that much room. */
#pragma once
#include "base/budget.h"

#define UNCHARGED_BYTES (32 * KIB)

typedef struct ChargedBuffer {
    Budget *budget; /* The rest starts zeroed. */
    char *data;
    size_t size, capacity;
    size_t taken; /* Bytes before this have been passed on, but are kept until charged_buffer_forget_taken(). */
} ChargedBuffer;

static inline size_t charged_buffer_pending(const ChargedBuffer *buffer)
{
    return buffer->size - buffer->taken;
}

/* Both grow it if they must, and return false, adding nothing, if the budget refuses. */
bool charged_buffer_reserve(ChargedBuffer *buffer, size_t capacity);
bool charged_buffer_append(ChargedBuffer *buffer, const void *data, size_t size);

/* Copies out pending bytes, and returns how many. */
size_t charged_buffer_take(ChargedBuffer *buffer, void *out, size_t size);
void charged_buffer_forget_taken(ChargedBuffer *buffer);

/* Frees the memory and leaves the buffer empty. */
void charged_buffer_clear(ChargedBuffer *buffer);
