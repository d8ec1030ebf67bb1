#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

static void reserve(Buffer *buffer, size_t more)
{
    size_t needed = buffer->size + more + 1;

    if (buffer->data && needed <= buffer->capacity)
        return;
    buffer->capacity = MAX(needed, MAX(buffer->capacity + buffer->capacity / 2, 128));
    buffer->data = xrealloc(buffer->data, buffer->capacity);
}

char *buffer_extend(Buffer *buffer, size_t size)
{
    reserve(buffer, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void buffer_append(Buffer *buffer, const void *data, size_t size)
{
    char *room = buffer_extend(buffer, size);

    if (size > 0)
        memcpy(room, data, size);
}

void buffer_append_text(Buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_append_char(Buffer *buffer, char c)
{
    buffer_append(buffer, &c, 1);
}

void buffer_printf(Buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    assert(length >= 0);

    reserve(buffer, (size_t)length);
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)length;
}

void buffer_append_escaped(Buffer *buffer, const char *text)
{
    for (const unsigned char *p = (const unsigned char *)text; *p; p++) {
        bool is_c1_control = p[0] == 0xc2 && p[1] >= 0x80 && p[1] <= 0x9f;

        if (is_c1_control)
            buffer_printf(buffer, "\\u%04x", *++p);
        else if (*p < ' ' || *p == 0x7f)
            buffer_printf(buffer, "\\x%02x", *p);
        else
            buffer_append_char(buffer, (char)*p);
    }
}

void buffer_consume(Buffer *buffer, size_t size)
{
    assert(size <= buffer->size);
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size + 1);
}

char *buffer_take(Buffer *buffer)
{
    char *text = buffer->data ? buffer->data : xstrdup("");

    *buffer = (Buffer){0};
    return text;
}

void buffer_clear(Buffer *buffer)
{
    free(buffer->data);
    *buffer = (Buffer){0};
}
