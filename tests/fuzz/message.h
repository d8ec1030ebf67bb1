/* Reads a fuzzer's input as an HTTP message, so that the corpus is legible. */
#pragma once
#include "protocol/multipart.h"

typedef struct Message {
    char *first_word, *rest_of_line;
    Headers headers;
    const char *body;
    size_t body_size;
} Message;

static inline Message message_read(const uint8_t *data, size_t size)
{
    const char *start = (const char *)data, *end = start + size;
    Part part = part_split(line_next(start, end), end);
    Message message = {
        .first_word = xstrndup(start, (size_t)(part.start - start)),
        .body = part.content,
        .body_size = (size_t)(end - part.content),
    };

    message.first_word[strcspn(message.first_word, "\n")] = '\0';
    char *space = strchrnul(message.first_word, ' ');
    message.rest_of_line = xstrdup(*space ? space + 1 : "");
    *space = '\0';
    part_read_headers(&part, &message.headers);
    return message;
}

static inline void message_clear(Message *message)
{
    free(message->first_word);
    free(message->rest_of_line);
    headers_clear(&message->headers);
}

/* A HeaderSink. */
static inline void assert_header_is_safe(void *context, const char *name, const char *value)
{
    assert(header_name_is_valid(name) && header_value_is_valid(value));
}
