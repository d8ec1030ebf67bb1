#include "protocol/request.h"

#include "protocol/classify.h"
#include "protocol/text.h"
#include "protocol/url.h"

#define JSON_PREFIX "/storage/v1"

/* Fills the room for strings that follows the Request in its allocation. */
typedef struct Parser {
    Request *request;
    char *room;
} Parser;

static bool is_lower_or_digit(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9');
}

/* Names with "google" in them pass: nobody else may create one, but anybody may read Google's. */
bool bucket_name_is_valid(const char *bucket)
{
    size_t length = 0, label_length = 0;

    for (char c; (c = bucket[length]); length++) {
        label_length = c == '.' ? 0 : label_length + 1;
        if (label_length > 63 || !(is_lower_or_digit(c) || c == '-' || c == '_' || c == '.'))
            return false;
    }
    return length >= 3 && length <= BUCKET_NAME_MAX && is_lower_or_digit(bucket[0]) &&
           is_lower_or_digit(bucket[length - 1]);
}

bool object_name_is_valid(const char *name)
{
    size_t length = strcspn(name, "\r\n");

    return length > 0 && length <= OBJECT_NAME_MAX && !name[length] && !streq(name, ".") && !streq(name, "..") &&
           !startswith(name, ".well-known/acme-challenge/") && utf8_is_valid(name);
}

static const char *find(const char *text, const char *end, char c)
{
    return memchr(text, c, (size_t)(end - text)) ?: end;
}

static size_t count(const char *text, const char *end, char c)
{
    size_t found = 0;

    for (; (text = find(text, end, c)) < end; text++)
        found++;
    return found;
}

static const char *decode(Parser *parser, const char *text, const char *end, bool in_query)
{
    char *decoded = parser->room;
    size_t length;

    if (!url_decode(text, (size_t)(end - text), in_query, decoded, &length))
        parser->request->has_broken_escape = true;
    parser->room += length + 1;
    return decoded;
}

static void set_bucket(Request *request, const char *bucket)
{
    if (!bucket_name_is_valid(bucket))
        return;
    request->bucket = bucket;
    request->bucket_scope = BUCKET_NAMED;
}

static void set_name(Parser *parser, const char *name)
{
    Request *request = parser->request;

    if (!request->bucket || request->has_broken_escape || !object_name_is_valid(name))
        return;

    char *end = stpcpy(stpcpy(stpcpy(parser->room, request->bucket), "/"), name);
    request->name = name;
    request->key = parser->room;
    request->key_length = (size_t)(end - parser->room);
    parser->room = end + 1;
}

/* Splits before decoding, since a name's slashes arrive as %2F. */
static void parse_json_path(Parser *parser, const char *path, const char *end)
{
    Request *request = parser->request;
    const char **segments = request->segments;
    size_t found = 0;

    for (const char *next; path <= end; path = next + 1) {
        next = find(path, end, '/');
        segments[found] = decode(parser, path, next, false);
        if (streq(segments[found], ".") || streq(segments[found], ".."))
            request->has_dot_segments = true;
        found++;
    }
    if (found == 0 || request->has_dot_segments)
        return;

    if (!streq(segments[0], "b")) {
        if (is_one_of(segments[0], "projects channels"))
            request->bucket_scope = BUCKET_NONE;
    } else if (found == 1 || (found == 2 && !*segments[1])) {
        request->bucket_scope = BUCKET_NONE;
    } else {
        set_bucket(request, segments[1]);
        request->segments += 2;
        request->segment_count = found - 2;
        if (found >= 4 && streq(segments[2], "o"))
            set_name(parser, segments[3]);
    }
}

/* Notes dot segments, and returns whether collapsing them would climb above the path's first segment. */
static bool path_leaves_bucket(Parser *parser, const char *path, const char *end)
{
    int depth = 0;

    for (const char *next; path < end; path = next + 1) {
        char segment[sizeof("%2E%2E")] = "";

        next = find(path, end, '/');
        if ((size_t)(next - path) < sizeof(segment))
            url_decode(path, (size_t)(next - path), false, segment, NULL);
        if (streq(segment, ".") || streq(segment, "..")) {
            parser->request->has_dot_segments = true;
            if (segment[1])
                depth--;
            if (depth <= 0)
                return true;
        } else if (next > path) {
            depth++;
        }
    }
    return false;
}

static void parse_xml_path(Parser *parser, const char *path, const char *end)
{
    Request *request = parser->request;
    const char *slash = find(path, end, '/');

    if (path == end) {
        request->bucket_scope = BUCKET_NONE;
        return;
    }

    /* Under these GCS may know JSON routes that we do not, to any bucket. */
    const char *bucket = decode(parser, path, slash, false);
    if (path_leaves_bucket(parser, path, end) || is_one_of(bucket, "storage download upload resumable batch"))
        return;

    set_bucket(request, bucket);
    if (end - slash > 1) {
        request->segments[request->segment_count++] = decode(parser, slash + 1, end, false);
        set_name(parser, request->segments[0]);
    }
}

/* The path has lost its leading slashes. */
static void parse_path(Parser *parser, const char *path, const char *end)
{
    static const struct {
        const char *prefix;
        Route route;
    } json_routes[] = {
        {"download/storage/v1/", ROUTE_DOWNLOAD},
        {"storage/v1/", ROUTE_JSON},
        {"upload/storage/v1/", ROUTE_UPLOAD},
        {"resumable/upload/storage/v1/", ROUTE_UPLOAD},
    };
    Request *request = parser->request;
    const char *rest;

    for (size_t i = 0; i < ELEMENTSOF(json_routes); i++)
        if (*path == *json_routes[i].prefix && (rest = startswith(path, json_routes[i].prefix))) {
            request->route = json_routes[i].route;
            parse_json_path(parser, rest, end);
            return;
        }

    if (*path == 'b' && find(path, end, '/') == path + 1) {
        request->route = ROUTE_JSON;
        parse_json_path(parser, path, end);
    } else if (span_is_one_of(path, (size_t)(end - path), "batch/storage/v1 batch/storage/v1/ batch")) {
        request->route = ROUTE_BATCH;
        request->bucket_scope = BUCKET_NONE;
    } else if ((rest = startswith(path, "_gcscache/"))) {
        request->route = ROUTE_OWN;
        request->bucket_scope = BUCKET_NONE;
        request->own_path = decode(parser, rest, end, false);
    } else {
        request->api = API_XML;
        parse_xml_path(parser, path, end);
    }
}

static bool is_session_name(const char *parameter)
{
    return startswith(parameter, SESSION_NAME_PARAMETER "=");
}

/* The query begins at its "?", or is empty. */
static void parse_query(Parser *parser, const char *query, const char *end)
{
    Request *request = parser->request;

    for (const char *next; query < end; query = next) {
        next = find(++query, end, '&');
        if (next == query)
            continue;

        const char *equals = find(query, next, '=');
        const char *value = equals < next ? decode(parser, equals + 1, next, true) : "";
        if (is_session_name(query))
            request->session_name = value;
        else
            request->parameters[request->parameter_count++] = (Parameter){decode(parser, query, equals, true), value};
    }
}

static const char *make_upstream_target(Parser *parser, const char *as_sent, const char *path, const char *query)
{
    const Request *request = parser->request;
    bool lacks_prefix = request->route == ROUTE_JSON && *path == 'b' && !request->is_signed;
    char *out = parser->room, separator = '?';

    if (*as_sent == '/' && request->is_signed)
        path = as_sent + 1;
    if (*as_sent == '/' && !lacks_prefix && !request->session_name)
        return path - 1;

    /* It begins with a slash whatever was sent, so that it cannot extend the upstream's host name. */
    out = mempcpy(stpcpy(out, lacks_prefix ? JSON_PREFIX "/" : "/"), path, (size_t)(query - path));
    for (const char *next; *query; query = next) {
        next = strchrnul(++query, '&');
        if (is_session_name(query))
            continue;
        *out++ = separator;
        out = mempcpy(out, query, (size_t)(next - query));
        separator = '&';
    }
    *out = '\0';
    return parser->room;
}

Request *request_parse(const char *method, const char *target, const Header *headers, size_t header_count)
{
    const char *as_sent = url_skip_origin(target), *path = as_sent + strspn(as_sent, "/");
    const char *query = strchrnul(path, '?'), *end = query + strlen(query);
    size_t segments = count(path, query, '/') + 1, parameters = count(query, end, '&') + 1;

    /* The decoded parts, the key and the upstream target each need about the target's length at most. */
    size_t room = 3 * (size_t)(end - as_sent + 2) + sizeof(JSON_PREFIX);
    Request *request = xmalloc(sizeof(Request) + parameters * sizeof(Parameter) + segments * sizeof(char *) + room);

    *request = (Request){
        .method = method,
        .target = target,
        .headers = {.items = (Header *)headers, .count = header_count},
        .bucket_scope = BUCKET_UNCLEAR,
        .parameters = (Parameter *)(request + 1),
    };
    request->segments = (const char **)(request->parameters + parameters);

    Parser parser = {request, (char *)(request->segments + segments)};
    parse_path(&parser, path, query);
    parse_query(&parser, query, end);
    request_classify(request);
    request->upstream_target = make_upstream_target(&parser, as_sent, path, query);
    return request;
}

Request *request_free(Request *request)
{
    free(request);
    return NULL;
}

const char *request_query(const Request *request, const char *name)
{
    for (size_t i = 0; i < request->parameter_count; i++)
        if (streq(request->parameters[i].name, name))
            return request->parameters[i].value;
    return NULL;
}

const char *request_query_value(const Request *request, const char *name)
{
    const char *value = request_query(request, name);

    return isempty(value) ? NULL : value;
}
