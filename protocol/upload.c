#include "protocol/upload.h"

#include "protocol/limits.h"
#include "protocol/resource.h"
#include "protocol/text.h"
#include "protocol/xml.h"

#define HEAD_STEP (16 * KIB) /* Copied at a time, so that a small head holds little memory. */
#define TAIL_BYTES 512       /* Room for the closing delimiter and what clients put after it. */

static bool skip(const char **cursor, const char *text)
{
    const char *rest = startswith(*cursor, text);

    *cursor = rest ?: *cursor;
    return rest;
}

/* "bytes SPAN/TOTAL", where the span, its end or the total may be a star. Without one, the body is all of it. */
static bool read_content_range(const char *cursor, Upload *upload)
{
    uint64_t last;

    upload->length = upload->total = UPLOAD_SIZE_UNKNOWN;
    if (!cursor)
        return true;
    if (!skip(&cursor, "bytes "))
        return false;

    if (skip(&cursor, "*") || skip(&cursor, "0--1")) {
        upload->length = 0;
    } else if (!scan_number(&cursor, &upload->offset) || !skip(&cursor, "-")) {
        return false;
    } else if (!skip(&cursor, "*")) {
        if (!scan_number(&cursor, &last) || last + 1 < upload->offset)
            return false;
        upload->length = last + 1 - upload->offset;
    }
    return skip(&cursor, "/") && (streq(cursor, "*") || parse_number(cursor, &upload->total));
}

/* On the XML API, Content-Encoding describes the object instead. */
static bool is_compressed_for_transport(const Request *request)
{
    return request->api == API_JSON &&
           !strcaseeq(request_header(request, "Content-Encoding") ?: "identity", "identity");
}

static Upload describe_in_session(const Request *request, const char *id)
{
    Upload upload = {.kind = UPLOAD_CHUNK, .id = id};

    if (streq(request->method, "DELETE"))
        return (Upload){.kind = UPLOAD_CANCEL, .id = id};
    if (!is_one_of(request->method, "PUT POST") || is_compressed_for_transport(request) ||
        !read_content_range(request_header(request, "Content-Range"), &upload))
        return (Upload){0};
    return upload;
}

static Upload describe_in_parts(const Request *request, const char *id)
{
    uint64_t number;

    if (streq(request->method, "DELETE"))
        return (Upload){.kind = UPLOAD_CANCEL, .id = id};
    if (streq(request->method, "POST"))
        return (Upload){.kind = UPLOAD_JOIN_PARTS, .id = id};
    if (!streq(request->method, "PUT") || !parse_number(request_query(request, "partNumber"), &number) || number < 1 ||
        number > UPLOAD_PARTS_MAX)
        return (Upload){0};
    return (Upload){.kind = UPLOAD_PART, .id = id, .part_number = (uint32_t)number};
}

static UploadKind kind_in_json(const Request *request)
{
    const char *type = request_query(request, "uploadType") ?: "";

    if (!streq(request->method, "POST"))
        return UPLOAD_NONE;
    if (streq(type, "resumable"))
        return UPLOAD_OPEN_SESSION;
    if (is_compressed_for_transport(request))
        return UPLOAD_NONE;
    return streq(type, "media") ? UPLOAD_WHOLE : streq(type, "multipart") ? UPLOAD_MULTIPART : UPLOAD_NONE;
}

static UploadKind kind_in_xml(const Request *request)
{
    if (streq(request->method, "POST") && request_header(request, "x-goog-resumable"))
        return UPLOAD_OPEN_SESSION;
    if (streq(request->method, "POST") && request_query(request, "uploads"))
        return UPLOAD_OPEN_PARTS;

    /* Any other parameter may make it a call on a sub-resource, such as ?compose. */
    size_t harmless = request_query(request, "userProject") ? 1 : 0;
    return streq(request->method, "PUT") && request->parameter_count == harmless ? UPLOAD_WHOLE : UPLOAD_NONE;
}

Upload upload_describe(const Request *request)
{
    bool is_json = request->route == ROUTE_UPLOAD && request->segment_count == 1 && streq(request->segments[0], "o");
    bool is_xml = request->api == API_XML && request->key && !request_header(request, "x-goog-copy-source") &&
                  !request_header(request, "x-amz-copy-source");
    const char *id;

    if ((!is_json && !is_xml) || !request->bucket || request->method_override)
        return (Upload){0};
    if ((id = request_query_value(request, "upload_id")))
        return describe_in_session(request, id);
    if (is_xml && (id = request_query_value(request, "uploadId")))
        return describe_in_parts(request, id);
    return (Upload){.kind = is_json ? kind_in_json(request) : kind_in_xml(request)};
}

char *upload_id_from_reply(UploadKind kind, const Headers *headers, const char *body, size_t size)
{
    if (kind == UPLOAD_OPEN_PARTS)
        return xml_first_text(body, size, "UploadId");

    _cleanup_(request_freep) Request *session = request_parse("PUT", headers_get(headers, "Location") ?: "", NULL, 0);
    const char *id = request_query_value(session, "upload_id");
    return id ? xstrdup(id) : NULL;
}

bool upload_read_commit(Api api, int status, const Headers *headers, const char *body, size_t size, ObjectFacts *ret)
{
    ResourceFacts resource = {0};

    if (status != 200 && status != 201)
        return false;

    int r = api == API_XML ? object_facts_parse(headers, &resource.object)
                           : resource_parse(body, size, false, &resource, NULL);
    if (r < 0 || !resource.object.has_crc32c)
        return false;
    *ret = resource.object;
    return true;
}

void payload_begin(Payload *payload, const Request *request, const Upload *upload, PayloadSink sink, void *context)
{
    *payload = (Payload){
        .sink = sink,
        .context = context,
        .offset = upload->offset,
        .state = upload->kind == UPLOAD_MULTIPART ? PAYLOAD_IN_HEAD : PAYLOAD_PLAIN,
        .content_type = request_header(request, "Content-Type"),
    };
}

static void pass_on(Payload *payload, const char *data, size_t size)
{
    if (size > 0)
        payload->sink(payload->context, payload->offset, data, size);
    payload->offset += size;
}

/* Looks for the end of the second part's headers in what is held, and drops all before it. */
static void find_payload(Payload *payload)
{
    Buffer *held = &payload->held, rest = {0};
    Multipart multipart;
    Part resource;

    if (!multipart_open(&multipart, payload->content_type, held->data, held->size) ||
        multipart_next(&multipart, &resource) != PART_WHOLE)
        return;

    const char *start = line_next(multipart.delimiter_line, multipart.end);
    Part part = part_split(start, multipart.end);
    if (part.content == part.end)
        return;

    /* Framed with bare LFs, a payload may end in a CR of its own. */
    stpcpy(stpcpy(stpcpy(payload->closing, start[-2] == '\r' ? "\r\n" : "\n"), multipart.delimiter), "--");
    buffer_append(&rest, part.content, (size_t)(part.end - part.content));
    buffer_clear(held);
    *held = rest;
    payload->state = PAYLOAD_IN_PART;
}

/* Passes on all but the last TAIL_BYTES of what is held and what is new, and copies no more than those. */
static void add_to_part(Payload *payload, const char *data, size_t size)
{
    Buffer *held = &payload->held;
    size_t safe = MAX(held->size + size, TAIL_BYTES) - TAIL_BYTES, from_held = MIN(safe, held->size);

    pass_on(payload, held->data, from_held);
    buffer_consume(held, from_held);
    pass_on(payload, data, safe - from_held);
    buffer_append(held, data + (safe - from_held), size - (safe - from_held));
}

void payload_add(Payload *payload, const char *data, size_t size)
{
    if (size == 0)
        return;
    while (payload->state == PAYLOAD_IN_HEAD && size > 0) {
        size_t count = MIN(MIN(size, HEAD_STEP), LIMIT_METADATA_BYTES - payload->held.size);

        buffer_append(&payload->held, data, count);
        data += count;
        size -= count;
        find_payload(payload);
        if (payload->state == PAYLOAD_IN_HEAD && payload->held.size == LIMIT_METADATA_BYTES)
            payload->state = PAYLOAD_BROKEN;
    }
    if (payload->state == PAYLOAD_IN_PART)
        add_to_part(payload, data, size);
    else if (payload->state == PAYLOAD_PLAIN)
        pass_on(payload, data, size);
}

bool payload_end(Payload *payload)
{
    const Buffer *held = &payload->held;

    if (payload->state != PAYLOAD_IN_PART)
        return payload->state == PAYLOAD_PLAIN;

    const char *end = memmem(held->data, held->size, payload->closing, strlen(payload->closing));
    if (end)
        pass_on(payload, held->data, (size_t)(end - held->data));
    return end;
}

void payload_clear(Payload *payload)
{
    buffer_clear(&payload->held);
}
