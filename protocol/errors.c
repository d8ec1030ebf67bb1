#include "protocol/errors.h"

#include <inttypes.h>

#include "protocol/json.h"
#include "protocol/text.h"
#include "protocol/xml.h"

typedef enum ErrorFormat {
    FORMAT_JSON,
    FORMAT_HTML, /* The bare message, as the JSON API answers a read of bytes. */
    FORMAT_XML,
} ErrorFormat;

typedef struct ErrorNames {
    int status;
    const char *json_reason;
    const char *xml_code;
} ErrorNames;

static const char *const content_types[] = {
    [FORMAT_JSON] = JSON_CONTENT_TYPE,
    [FORMAT_HTML] = "text/html; charset=UTF-8",
    [FORMAT_XML] = "application/xml; charset=UTF-8",
};

static ErrorNames names_of(int status)
{
    static const ErrorNames known[] = {
        {401, "authError", "AuthenticationRequired"},
        {403, "forbidden", "AccessDenied"},
        {404, "notFound", "NoSuchKey"},
        {405, "methodNotAllowed", "MethodNotAllowed"},
        {412, "conditionNotMet", "PreconditionFailed"},
        {413, "uploadTooLarge", "EntityTooLarge"},
        {416, "requestedRangeNotSatisfiable", "InvalidRange"},
        {429, "rateLimitExceeded", "SlowDown"},
        {503, "backendError", "ServiceUnavailable"},
    };

    for (size_t i = 0; i < ELEMENTSOF(known); i++)
        if (known[i].status == status)
            return known[i];
    return status >= 500 ? (ErrorNames){status, "backendError", "InternalError"}
                         : (ErrorNames){status, "invalid", "InvalidArgument"};
}

static ErrorFormat format_of(const Request *request)
{
    if (request->api == API_XML)
        return FORMAT_XML;
    return streq(request_query(request, "alt") ?: "", "media") ? FORMAT_HTML : FORMAT_JSON;
}

/* Messages quote what clients sent, which need not be UTF-8. Returns a copy that is. */
static char *copy_as_utf8(const char *text)
{
    char *copy = xstrdup(text);

    if (!utf8_is_valid(copy))
        for (char *c = copy; *c; c++)
            if ((unsigned char)*c >= 0x80)
                *c = '?';
    return copy;
}

/* Returns the length of the character if XML cannot express it at all, else 0. */
static size_t inexpressible_length(const char *text)
{
    if ((unsigned char)*text < ' ')
        return *text != '\t' && *text != '\n';
    return startswith(text, "\uFFFE") || startswith(text, "\uFFFF") ? 3 : 0;
}

static void append_markup(Buffer *out, const char *text, ErrorFormat format)
{
    for (size_t lost; *text; text += MAX(lost, 1)) {
        lost = format == FORMAT_XML ? inexpressible_length(text) : 0;
        if (lost > 0)
            buffer_append_char(out, '?');
        else if (*text == '&')
            buffer_append_text(out, "&amp;");
        else if (*text == '<')
            buffer_append_text(out, "&lt;");
        else if (*text == '>')
            buffer_append_text(out, "&gt;");
        else if (format == FORMAT_HTML && (*text == '"' || *text == '\''))
            buffer_append_text(out, *text == '"' ? "&quot;" : "&#x27;");
        else
            buffer_append_char(out, *text);
    }
}

static void append_element(Buffer *out, const char *name, const char *text)
{
    buffer_printf(out, "<%s>", name);
    append_markup(out, text, FORMAT_XML);
    buffer_printf(out, "</%s>", name);
}

/* Where the XML API has a fixed summary, the message becomes its Details. */
static void fill(Reply *reply, ErrorFormat format, int status, const char *xml_summary, const char *raw_message)
{
    _cleanup_free_ char *message = copy_as_utf8(raw_message);
    ErrorNames names = names_of(status);

    reply->status = status;
    headers_add(&reply->headers, "Content-Type", content_types[format]);
    if (format == FORMAT_HTML) {
        append_markup(&reply->body, message, FORMAT_HTML);
    } else if (format == FORMAT_XML) {
        buffer_append_text(&reply->body, "<?xml version='1.0' encoding='UTF-8'?><Error>");
        append_element(&reply->body, "Code", names.xml_code);
        append_element(&reply->body, "Message", xml_summary ?: message);
        if (xml_summary)
            append_element(&reply->body, "Details", message);
        buffer_append_text(&reply->body, "</Error>");
    } else {
        json_auto_t *error =
            json_pack("{s:{s:i, s:s, s:[{s:s, s:s, s:s}]}}", "error", "code", status, "message", message, "errors",
                      "message", message, "domain", "global", "reason", names.json_reason);

        json_append(&reply->body, error, true);
    }
}

void reply_clear(Reply *reply)
{
    headers_clear(&reply->headers);
    buffer_clear(&reply->body);
    reply->status = 0;
}

void reply_not_found(const Request *request, Reply *reply)
{
    _cleanup_free_ char *message = xasprintf("No such object: %s", request->key);

    fill(reply, format_of(request), 404, "The specified key does not exist.", message);
}

void reply_precondition_failed(const Request *request, Reply *reply)
{
    fill(reply, format_of(request), 412, NULL, "At least one of the pre-conditions you specified did not hold.");
}

void reply_range_not_satisfiable(const Request *request, uint64_t size, Reply *reply)
{
    if (request->api == API_XML) {
        fill(reply, FORMAT_XML, 416, "The requested range cannot be satisfied.",
             request_header(request, "Range") ?: "");
        return;
    }
    fill(reply, format_of(request), 416, NULL, "Request range not satisfiable");
    headers_addf(&reply->headers, "Content-Range", "bytes */%" PRIu64, size);
}

void reply_error(const Request *request, int status, const char *message, Reply *reply)
{
    _cleanup_free_ char *text = xstrdup(message);

    for (char *word = text; status >= 500 && (word = strcasestr(word, "invalid"));)
        word = mempcpy(word, "unsound", strlen("invalid"));
    fill(reply, request && request->api == API_XML ? FORMAT_XML : FORMAT_JSON, status, NULL, text);
}

const char *error_content_type(const Request *request)
{
    return content_types[format_of(request)];
}

char *xml_error_code(const char *body, size_t size)
{
    return xml_first_text(body, size, "Code");
}
