#include "protocol/headers.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "protocol/text.h"

static bool is_token_char(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("!#$%&'*+-.^_`|~", c));
}

/* The value shares its name's allocation. */
static void add(Headers *headers, const char *name, size_t name_length, const char *value, size_t value_length)
{
    char *copy = xcalloc(name_length + value_length + 2, 1);

    memcpy(copy, name, name_length);
    memcpy(copy + name_length + 1, value, value_length);
    if (headers->count == headers->capacity) {
        headers->capacity = MAX(16, headers->capacity * 2);
        headers->items = xrealloc(headers->items, headers->capacity * sizeof(Header));
    }
    headers->items[headers->count++] = (Header){copy, copy + name_length + 1};
}

void headers_add(Headers *headers, const char *name, const char *value)
{
    add(headers, name, strlen(name), value, strlen(value));
}

void headers_addf(Headers *headers, const char *name, const char *format, ...)
{
    _cleanup_free_ char *value = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0)
        abort();
    va_end(arguments);
    headers_add(headers, name, value);
}

bool headers_add_line(Headers *headers, const char *line, size_t length)
{
    const char *end = line + length, *colon = line;

    while (colon < end && is_token_char(*colon))
        colon++;
    if (colon == line || colon == end || *colon != ':')
        return false;

    const char *value = colon + 1;
    while (value < end && isblank((unsigned char)*value))
        value++;
    while (end > value && (isblank((unsigned char)end[-1]) || end[-1] == '\r' || end[-1] == '\n'))
        end--;
    for (const char *c = value; c < end; c++)
        if (*c == '\0' || *c == '\r' || *c == '\n')
            return false;

    add(headers, line, (size_t)(colon - line), value, (size_t)(end - value));
    return true;
}

void headers_sink(void *headers, const char *name, const char *value)
{
    headers_add(headers, name, value);
}

const char *headers_get(const Headers *headers, const char *name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (strcaseeq(headers->items[i].name, name))
            return headers->items[i].value;
    return NULL;
}

bool headers_have_token(const Headers *headers, const char *name, const char *token)
{
    for (size_t i = 0; i < headers->count; i++)
        if (strcasecmp(headers->items[i].name, name) == 0 && header_list_has(headers->items[i].value, token))
            return true;
    return false;
}

void headers_clear(Headers *headers)
{
    for (size_t i = 0; i < headers->count; i++)
        free((char *)headers->items[i].name);
    free(headers->items);
    *headers = (Headers){0};
}

bool header_is_passed_on(const Headers *headers, const char *name)
{
    static const char *const withheld[] = {
        "Connection",
        "Keep-Alive",
        "Proxy-Authenticate",
        "Proxy-Authorization",
        "Proxy-Connection",
        "TE",
        "Trailer",
        "Transfer-Encoding",
        "Upgrade",
        "HTTP2-Settings",
        "Alt-Svc",
        "Host",
        "Content-Length",
        "Expect",
        READER_HEADER,
    };

    for (size_t i = 0; i < ELEMENTSOF(withheld); i++)
        if (strcasecmp(name, withheld[i]) == 0)
            return false;
    return !headers_have_token(headers, "Connection", name);
}

bool header_name_is_valid(const char *name)
{
    const char *end = name;

    while (is_token_char(*end))
        end++;
    return end > name && !*end;
}

bool header_value_is_valid(const char *value)
{
    return !strpbrk(value, "\r\n");
}

const char *header_list_next(const char **cursor, size_t *ret_length)
{
    const char *element = *cursor + strspn(*cursor, ", \t");
    size_t length = strcspn(element, ",");

    if (length == 0)
        return NULL;
    *cursor = element + length;
    while (isblank((unsigned char)element[length - 1]))
        length--;
    *ret_length = length;
    return element;
}

bool header_list_has(const char *list, const char *token)
{
    size_t length, token_length = strlen(token);

    for (const char *element; (element = header_list_next(&list, &length));)
        if (length == token_length && strncasecmp(element, token, length) == 0)
            return true;
    return false;
}
