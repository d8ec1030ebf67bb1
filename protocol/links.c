#include "protocol/links.h"

#include "protocol/multipart.h"
#include "protocol/text.h"
#include "protocol/url.h"

static void append_span(Buffer *out, const char *start, const char *end)
{
    buffer_append(out, start, (size_t)(end - start));
}

bool links_may_be_in_reply(const Request *request)
{
    if (request->api != API_JSON || request->route == ROUTE_DOWNLOAD || request->route == ROUTE_OWN)
        return false;
    for (size_t i = 0; i < request->parameter_count; i++)
        if (is_one_of(request->parameters[i].name, "alt $alt") && strcaseeq(request->parameters[i].value, "media"))
            return false;
    return true;
}

const char *link_find_path(const char *link, size_t length)
{
    static const char api[] = "/storage/v1/", download[] = "/download";
    const size_t download_length = strlen(download);
    const char *path = memmem(link, length, api, strlen(api));

    if (path && (size_t)(path - link) >= download_length && startswith(path - download_length, download))
        return path - download_length;
    return path;
}

static bool is_link(JsonScanner *scanner, const char *key)
{
    return streq(key, "selfLink") || streq(key, "mediaLink");
}

static void rewrite_link(JsonScanner *scanner, const char *key, Slice text, Buffer *out)
{
    const char *link = text.data, *path = link_find_path(link, text.size);
    const char *base_url = path ? CONTAINER_OF(scanner, LinkRewriter, scanner)->base_url : "";

    /* The base comes from the client's Host header, so it is escaped. */
    for (const unsigned char *c = (const unsigned char *)base_url; *c; c++)
        if (*c < ' ' || *c > '~' || *c == '"' || *c == '\\')
            buffer_printf(out, "\\u%04x", *c);
        else
            buffer_append_char(out, (char)*c);
    append_span(out, path ?: link, link + text.size);
}

LinkRewriter link_rewriter(const char *base_url)
{
    static const JsonVisitor visitor = {"items resource response acl defaultObjectAcl", is_link, rewrite_link, NULL};

    return (LinkRewriter){.scanner.visitor = &visitor, .base_url = base_url};
}

void links_rewrite_json(const char *json, size_t size, const char *base_url, Buffer *out)
{
    LinkRewriter rewriter = link_rewriter(base_url);

    json_scan(&rewriter.scanner, json, size, out);
    json_scan_end(&rewriter.scanner, out);
}

/* Appends a message with new content, and moves its Content-Length by as much as the content's length moved. */
static void append_message(Buffer *out, const Part *message, const Buffer *content)
{
    uint64_t old_size = (uint64_t)(message->end - message->content), length;

    for (const char *line = message->start, *next; line < message->content; line = next) {
        const char *digits = NULL, *rest;

        next = line_next(line, message->content);
        if (next[-1] == '\n' && content->size != old_size)
            digits = startswith_no_case(line, "Content-Length:");
        while (digits && *digits == ' ')
            digits++;
        if ((rest = digits) && scan_number(&rest, &length) && length + content->size >= old_size) {
            char number[DECIMAL_SIZE];

            append_span(out, line, digits);
            append_span(out, number, format_number(number, length + content->size - old_size));
            line = rest;
        }
        append_span(out, line, next);
    }
    buffer_append(out, content->data, content->size);
}

typedef void (*PartRewriter)(const Part *part, const char *base_url, Buffer *content);

static void rewrite_parts(const char *content_type, const char *body, size_t size, PartRewriter rewrite,
                          const char *base_url, Buffer *out)
{
    const char *copied = body;
    Multipart multipart;
    Part part;

    if (size == 0)
        return;
    if (multipart_open(&multipart, content_type, body, size))
        while (multipart_next(&multipart, &part) == PART_WHOLE) {
            _cleanup_(buffer_clear) Buffer content = {0};

            rewrite(&part, base_url, &content);
            append_span(out, copied, part.start);
            append_message(out, &part, &content);
            copied = part.end;
        }
    append_span(out, copied, body + size);
}

static void rewrite_reply(const Part *part, const char *base_url, Buffer *content)
{
    _cleanup_(buffer_clear) Buffer json = {0};
    Part reply = part_split(part->content, part->end);

    links_rewrite_json(reply.content, (size_t)(reply.end - reply.content), base_url, &json);
    append_message(content, &reply, &json);
}

static void rewrite_call(const Part *part, const char *base_url, Buffer *content)
{
    const char *copied = part->content;
    BatchCall call;

    if (batch_call_parse(part, &call)) {
        _cleanup_free_ char *target = xstrndup(call.target, (size_t)(call.target_end - call.target));
        _cleanup_(request_freep) Request *request = request_parse("POST", target, NULL, 0);

        append_span(content, copied, call.target);
        buffer_append_text(content, request->upstream_target);
        copied = call.target_end;
    }
    append_span(content, copied, part->end);
}

void links_rewrite_batch_reply(const char *content_type, const char *body, size_t size, const char *base_url,
                               Buffer *out)
{
    rewrite_parts(content_type, body, size, rewrite_reply, base_url, out);
}

void links_rewrite_batch_request(const char *content_type, const char *body, size_t size, Buffer *out)
{
    rewrite_parts(content_type, body, size, rewrite_call, NULL, out);
}

char *links_rewrite_location(const char *location, const char *upstream_url, const char *base_url, const char *name)
{
    const char *path = url_skip_origin(location), *prefix = url_skip_origin(upstream_url);
    size_t prefix_length = strlen(prefix);
    Buffer out = {0};

    if (*path != '/')
        return xstrdup(location);

    while (prefix_length > 0 && prefix[prefix_length - 1] == '/')
        prefix_length--;
    if (strncmp(path, prefix, prefix_length) == 0 && path[prefix_length] == '/')
        path += prefix_length;

    buffer_printf(&out, "%s%s", base_url, path);
    if (name) {
        buffer_printf(&out, "%c" SESSION_NAME_PARAMETER "=", strchr(path, '?') ? '&' : '?');
        url_append_encoded(&out, name);
    }
    return buffer_take(&out);
}
