#include "base/charged_buffer.h"

static size_t charge_for(size_t capacity)
{
    return MAX(capacity, UNCHARGED_BYTES) - UNCHARGED_BYTES;
}

bool charged_buffer_reserve(ChargedBuffer *buffer, size_t capacity)
{
    if (capacity <= buffer->capacity)
        return true;

    size_t charge = charge_for(capacity) - charge_for(buffer->capacity);
    if (charge > 0 && !budget_take(buffer->budget, charge))
        return false;
    buffer->data = xrealloc(buffer->data, capacity);
    buffer->capacity = capacity;
    return true;
}

bool charged_buffer_append(ChargedBuffer *buffer, const void *data, size_t size)
{
    size_t needed = buffer->size + size;

    if (size == 0)
        return true;
    if (needed > buffer->capacity &&
        !charged_buffer_reserve(buffer, MAX(needed, buffer->capacity + buffer->capacity / 2)) &&
        !charged_buffer_reserve(buffer, needed))
        return false;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size = needed;
    return true;
}

size_t charged_buffer_take(ChargedBuffer *buffer, void *out, size_t size)
{
    size_t count = MIN(size, charged_buffer_pending(buffer));

    if (count > 0)
        memcpy(out, buffer->data + buffer->taken, count);
    buffer->taken += count;
    return count;
}

void charged_buffer_forget_taken(ChargedBuffer *buffer)
{
    if (buffer->taken == 0)
        return;
    buffer->size -= buffer->taken;
    memmove(buffer->data, buffer->data + buffer->taken, buffer->size);
    buffer->taken = 0;
}

void charged_buffer_clear(ChargedBuffer *buffer)
{
    budget_give(buffer->budget, charge_for(buffer->capacity));
    free(buffer->data);
    *buffer = (ChargedBuffer){.budget = buffer->budget};
}
