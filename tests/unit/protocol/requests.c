#include "tests/unit/protocol/requests.h"

#include "base/buffer.h"
#include "protocol/multipart.h"

static void read_lines(const char *lines, Headers *headers)
{
    const char *end = lines + strlen(lines);

    headers_clear(headers);
    assert(part_read_headers(&(Part){lines, end, end}, headers));
}

const Headers *headers_of(const char *lines)
{
    static Headers headers;

    read_lines(lines, &headers);
    return &headers;
}

const Request *request_of(const char *text)
{
    static Request *request;
    static Headers headers;
    static char *line;
    const char *line_end = strchrnul(text, '\n');

    free(line);
    line = xstrndup(text, (size_t)(line_end - text));
    read_lines(line_end, &headers);

    char *target = strchr(line, ' ');
    *target++ = '\0';
    request_free(request);
    request = request_parse(line, target, headers.items, headers.count);
    return request;
}

const char *text_of(const Headers *headers)
{
    static Buffer text;

    buffer_clear(&text);
    for (size_t i = 0; i < headers->count; i++)
        buffer_printf(&text, "%s: %s\n", headers->items[i].name, headers->items[i].value);
    return text.data ?: "";
}
