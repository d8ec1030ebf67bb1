/* A growing run of bytes. A zeroed Buffer is empty; once anything is appended, a NUL follows the data. */
#pragma once
#include "base/util.h"

typedef struct Buffer {
    char *data;
    size_t size;
    size_t capacity;
} Buffer;

void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_append_text(Buffer *buffer, const char *text);
void buffer_append_char(Buffer *buffer, char c);
void buffer_printf(Buffer *buffer, const char *format, ...) _printf_(2, 3);

/* Spells out control characters, so that the text can neither forge a line nor drive a terminal. */
void buffer_append_escaped(Buffer *buffer, const char *text);

/* Adds that many bytes for the caller to fill, and returns the first. */
char *buffer_extend(Buffer *buffer, size_t size);

/* Removes bytes from the front. */
void buffer_consume(Buffer *buffer, size_t size);

/* Hands the data over as a string, never NULL, and leaves the buffer empty. */
char *buffer_take(Buffer *buffer);

/* Frees the data and leaves the buffer empty. Fits _cleanup_(). */
void buffer_clear(Buffer *buffer);
