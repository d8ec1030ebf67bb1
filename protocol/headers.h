/* Lists of HTTP headers, and which of them a proxy passes on. Names compare without regard to case. */
#pragma once
#include "base/util.h"

/* In a mount's request: the process for which it reads. It is not passed on. */
#define READER_HEADER "Gcscache-Reader"

typedef struct Header {
    const char *name;
    const char *value;
} Header;

/* Keeps order and repeats, and owns copies of what is added. A zeroed Headers is empty. */
typedef struct Headers {
    Header *items;
    size_t count;
    size_t capacity;
} Headers;

/* Receives one header. Both strings last only for the call. */
typedef void (*HeaderSink)(void *context, const char *name, const char *value);

void headers_add(Headers *headers, const char *name, const char *value);
void headers_addf(Headers *headers, const char *name, const char *format, ...) _printf_(3, 4);

/* Adds a "Name: value" line, with or without its line end. Returns false, adding nothing, if it is not one. */
bool headers_add_line(Headers *headers, const char *line, size_t length);

/* A HeaderSink whose context is a Headers. */
void headers_sink(void *headers, const char *name, const char *value);

/* The first value of that name, or NULL. */
const char *headers_get(const Headers *headers, const char *name);

/* Whether any header of that name has the token in its comma-separated list. */
bool headers_have_token(const Headers *headers, const char *name, const char *token);

/* Frees everything and leaves the list empty. Fits _cleanup_(). */
void headers_clear(Headers *headers);

/* For one of the headers of a request or a reply: false if it is hop-by-hop, named in Connection, or one that the
 * next hop's sender sets itself (Host, Content-Length, Expect). */
bool header_is_passed_on(const Headers *headers, const char *name);

bool header_name_is_valid(const char *name);

/* False if it holds CR or LF. */
bool header_value_is_valid(const char *value);

/* Steps through a comma-separated list: returns the next element, trimmed and not terminated, or NULL. */
const char *header_list_next(const char **cursor, size_t *ret_length);
bool header_list_has(const char *list, const char *token);
