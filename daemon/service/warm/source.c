#include "daemon/service/warm/source.h"

#include "protocol/request.h"
#include "protocol/text.h"

#define WILDCARDS "*?[{"

static const char *const kind_words[] = {
    [SOURCE_OBJECT] = "object ", [SOURCE_PREFIX] = "prefix ", [SOURCE_GLOB] = "glob "};

void source_clear(WarmSource *source)
{
    free(source->text);
    *source = (WarmSource){0};
}

static const char *make(SourceKind kind, const char *text, WarmSource *ret)
{
    _cleanup_free_ char *bucket = xstrndup(text, strcspn(text, "/"));
    const char *name = text + strlen(bucket) + (text[strlen(bucket)] == '/');
    size_t name_start = strlen(bucket) + 1;

    if (!bucket_name_is_valid(bucket))
        return "the bucket's name is not valid";
    if (strlen(name) > OBJECT_NAME_MAX)
        return "the name is longer than 1024 bytes";
    if (!utf8_is_valid(name) || strpbrk(name, "\r\n"))
        return "the name is not UTF-8, or has a line break";
    if (kind == SOURCE_OBJECT && !object_name_is_valid(name))
        return "no object can have that name";

    *ret = (WarmSource){kind, text[name_start - 1] ? xstrdup(text) : xasprintf("%s/", bucket), name_start,
                        name_start + (kind == SOURCE_GLOB ? strcspn(name, WILDCARDS "\\") : strlen(name))};
    return NULL;
}

static const char not_a_url[] = "it does not begin with gs://";

const char *source_from_argument(const char *url, WarmSource *ret)
{
    const char *text = startswith_no_case(url, "gs://");

    return text ? make(strpbrk(text, WILDCARDS) ? SOURCE_GLOB : SOURCE_PREFIX, text, ret) : not_a_url;
}

const char *source_from_list(const char *url, WarmSource *ret)
{
    const char *text = startswith_no_case(url, "gs://");

    if (!text)
        return not_a_url;

    const char *last_slash = strrchr(text, '/');
    return make(last_slash && last_slash[1] ? SOURCE_OBJECT : SOURCE_PREFIX, text, ret);
}

const char *source_read_line(const Buffer *lines, size_t *position, WarmSource *ret)
{
    const char *start = lines->data + *position, *end = memchr(start, '\n', lines->size - *position);
    size_t length = end ? (size_t)(end - start) : lines->size - *position;
    _cleanup_free_ char *line = xstrndup(start, length);

    *position += length + (end != NULL);
    for (SourceKind kind = 0; kind < ELEMENTSOF(kind_words) && strlen(line) == length; kind++)
        if (startswith(line, kind_words[kind]))
            return make(kind, line + strlen(kind_words[kind]), ret);
    return "it is not \"object\", \"prefix\" or \"glob\", a space and BUCKET/NAME";
}

void source_append_line(Buffer *out, const WarmSource *source)
{
    buffer_append_text(out, kind_words[source->kind]);
    buffer_append_text(out, source->text);
    buffer_append_char(out, '\n');
}

Slice source_skim_line(const Buffer *lines, size_t *position)
{
    const char *start = lines->data + *position, *end = memchr(start, '\n', lines->size - *position);
    const char *text = startswith(start, kind_words[SOURCE_OBJECT]);

    *position = (size_t)(end + 1 - lines->data);
    return text ? (Slice){text, (size_t)(end - text)} : (Slice){0};
}
