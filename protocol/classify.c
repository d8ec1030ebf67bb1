#include "protocol/classify.h"

#include "protocol/fields.h"
#include "protocol/text.h"

/* The read_*() functions return false for what the cache cannot reproduce. They run on every request, since they
 * also find its credentials. */

#define XML_SUBRESOURCES                                                                                            \
    "acl attributes billing compose cors delete encryption encryptionConfig legal-hold lifecycle location logging " \
    "object-lock partNumber policy restore retention storageClass tagging torrent uploadId upload_id uploads "      \
    "versionId versioning versions website websiteConfig"

static bool is_false(const char *value)
{
    return strcaseeq(value, "false");
}

static bool read_number(const char *value, NumberCondition *condition)
{
    bool is_repeat = condition->is_set;

    condition->is_set = true;
    return !is_repeat && parse_number(value, &condition->value);
}

static bool read_date(const char *value, NumberCondition *condition)
{
    bool is_repeat = condition->is_set;

    condition->is_set = true;
    return !is_repeat && http_date_parse(value, &condition->value);
}

static bool read_etags(const char *value, const char **list)
{
    bool is_repeat = *list;

    *list = value;
    return !is_repeat && *value && !strstr(value, "W/");
}

static bool read_billing_project(Request *request, const char *value)
{
    if (!*value)
        return true;
    if (request->billing_project)
        return streq(request->billing_project, value);
    if (has_control_bytes(value))
        return false;
    request->billing_project = value;
    return true;
}

static bool read_method_override(Request *request, const char *value)
{
    if (!strcaseeq(value, "GET") && !strcaseeq(value, "HEAD"))
        request->only_reads = false;
    /* Of two that disagree, we cannot know which GCS obeys. */
    request->method_override = request->method_override && !streq(request->method_override, value) ? "" : value;
    return false;
}

static bool read_authorization(Request *request, const char *value)
{
    const char *token = startswith_no_case(value, "Bearer");

    if (token && (!*token || *token == ' '))
        request->has_token |= token[strspn(token, " \t")] != '\0';
    else if (*value)
        request->is_signed = true;
    return true;
}

/* The name is what follows "x-goog-". */
static bool read_google_header(Request *request, const char *name, const char *value)
{
    if (strcaseeq(name, "user-project"))
        return read_billing_project(request, value);
    if (startswith_no_case(name, "encryption-") || startswith_no_case(name, "copy-source-encryption-")) {
        request->has_encryption_key |= !strcasestr(name, "kms");
        return false;
    }
    if (request->api == API_XML && strcaseeq(name, "if-generation-match"))
        return read_number(value, &request->conditions.generation_match);
    if (request->api == API_XML && strcaseeq(name, "if-metageneration-match"))
        return read_number(value, &request->conditions.metageneration_match);
    return !startswith_no_case(name, "if-") && !strcaseeq(name, "allowed-resources");
}

static bool read_conditional_header(Request *request, const char *name, const char *value)
{
    if (strcaseeq(name, "If-Match"))
        return read_etags(value, &request->conditions.etag_match);
    if (strcaseeq(name, "If-None-Match"))
        return read_etags(value, &request->conditions.etag_none_match);
    if (request->api == API_JSON)
        return true;
    if (strcaseeq(name, "If-Modified-Since"))
        return read_date(value, &request->conditions.modified_since);
    if (strcaseeq(name, "If-Unmodified-Since"))
        return read_date(value, &request->conditions.unmodified_since);
    return !strcaseeq(name, "If-Range");
}

static bool read_header(Request *request, const char *name, const char *value)
{
    const char *rest;

    switch (*name | 0x20) {
    case 'a':
        if (strcaseeq(name, "Accept-Encoding"))
            request->accepts_gzip |= header_list_has(value, "gzip");
        return !strcaseeq(name, "Authorization") || read_authorization(request, value);
    case 'c':
        return !strcaseeq(name, "Content-Length") || streq(value, "0");
    case 'i':
        return read_conditional_header(request, name, value);
    case 'o':
        return !strcaseeq(name, "Origin");
    case 'r':
        if (strcaseeq(name, "Range"))
            request->range = request->range.kind == RANGE_NONE ? range_parse(value) : (Range){.kind = RANGE_SEVERAL};
        return true;
    case 't':
        return !strcaseeq(name, "Transfer-Encoding");
    case 'x':
        if ((rest = startswith_no_case(name, "x-goog-")))
            return read_google_header(request, rest, value);
        if (strcaseeq(name, "X-HTTP-Method-Override") || strcaseeq(name, "X-HTTP-Method") ||
            strcaseeq(name, "X-Method-Override"))
            return read_method_override(request, value);
        if (!startswith_no_case(name, "x-amz-"))
            return true;
        request->has_encryption_key |= strcasestr(name, "encryption-customer") != NULL;
        return false;
    default:
        return true;
    }
}

static bool read_json_parameter(Request *request, const char *name, const char *value)
{
    if (streq(name, "alt"))
        return streq(value, "media") || streq(value, "json");
    if (streq(name, "prettyPrint")) {
        request->pretty_print = !is_false(value);
        return is_false(value) || strcaseeq(value, "true");
    }
    if (streq(name, "projection")) {
        request->full_projection = streq(value, "full");
        return request->full_projection || streq(value, "noAcl");
    }
    if (streq(name, "fields")) {
        request->fields = value;
        return true;
    }
    if (streq(name, "ifGenerationMatch"))
        return read_number(value, &request->conditions.generation_match);
    if (streq(name, "ifGenerationNotMatch"))
        return read_number(value, &request->conditions.generation_not_match);
    if (streq(name, "ifMetagenerationMatch"))
        return read_number(value, &request->conditions.metageneration_match);
    if (streq(name, "ifMetagenerationNotMatch"))
        return read_number(value, &request->conditions.metageneration_not_match);
    /* An API key, as gsutil sends without credentials, grants nothing. A cached listing would keep it in its query. */
    if (streq(name, "key"))
        return request->key;
    return *name != '$' && !is_one_of(name, "callback restoreToken uploadType upload_id upload_protocol");
}

static bool read_xml_parameter(const char *name, const char *value)
{
    if (startswith(name, "response-"))
        return !has_control_bytes(value);
    return !startswith(name, "if") && !is_one_of(name, XML_SUBRESOURCES);
}

static bool is_credential(const char *name)
{
    switch (*name | 0x20) {
    case 'x':
        return strcaseeq(name, "X-Goog-Signature") || strcaseeq(name, "X-Goog-Credential") ||
               strcaseeq(name, "X-Amz-Signature") || strcaseeq(name, "X-Amz-Credential");
    case 'a':
        return streq(name, "access_token") || streq(name, "AWSAccessKeyId");
    default:
        return streq(name, "Signature") || streq(name, "GoogleAccessId") || streq(name, "oauth_token");
    }
}

static bool read_parameter(Request *request, const char *name, const char *value)
{
    if (is_credential(name)) {
        request->is_signed |= *value != '\0';
        return false;
    }
    /* An empty value counts as absent, but a sub-resource never has one. */
    if (!*value)
        return request->api == API_JSON || read_xml_parameter(name, value);
    if (streq(name, "generation"))
        return parse_number(value, &request->generation) && request->generation > 0;
    if (streq(name, "userProject"))
        return read_billing_project(request, value);
    if (streq(name, "softDeleted"))
        return is_false(value);
    if (streq(name, "$httpMethod"))
        return read_method_override(request, value);
    if (startswith_no_case(name, "x-goog-") || startswith_no_case(name, "x-amz-"))
        return false;
    return request->api == API_JSON ? read_json_parameter(request, name, value) : read_xml_parameter(name, value);
}

/* Which of two values GCS takes is not known. No real query is long, so a long one is not searched. */
static bool may_repeat_a_parameter(const Request *request)
{
    if (request->parameter_count > 32)
        return true;
    for (size_t i = 1; i < request->parameter_count; i++)
        for (size_t j = 0; j < i; j++)
            if (streq(request->parameters[i].name, request->parameters[j].name) &&
                !streq(request->parameters[i].value, request->parameters[j].value))
                return true;
    return false;
}

static RequestKind kind_of_read(const Request *request)
{
    RequestKind media = request->range.kind == RANGE_SEVERAL ? REQUEST_OTHER : REQUEST_MEDIA;

    if (request->api == API_XML)
        return request->key ? media : REQUEST_OTHER;
    if (!request->bucket || request->route == ROUTE_UPLOAD)
        return REQUEST_OTHER;

    bool is_object = request->key && request->segment_count == 2;
    if (streq(request_query(request, "alt") ?: "", "media"))
        return is_object ? media : REQUEST_OTHER;
    if (request->is_head || request->route != ROUTE_JSON)
        return REQUEST_OTHER;
    if (is_object)
        return !request->fields || fields_are_known(request->fields) ? REQUEST_STAT : REQUEST_OTHER;
    return request->segment_count == 1 && streq(request->segments[0], "o") ? REQUEST_LISTING : REQUEST_OTHER;
}

/* Where a POST belongs to an upload of another kind, the type is that of the object. */
static bool is_form_upload(const Request *request)
{
    return request->api == API_XML && streq(request->method, "POST") &&
           startswith_no_case(request_header(request, "Content-Type") ?: "", "multipart/form-data") &&
           !request_header(request, "x-goog-resumable") && !request_query(request, "uploads") &&
           !request_query(request, "uploadId");
}

void request_classify(Request *request)
{
    request->is_head = streq(request->method, "HEAD");
    request->pretty_print = true;

    bool is_plain = request->is_head || streq(request->method, "GET");
    request->only_reads = is_plain || streq(request->method, "OPTIONS");

    for (size_t i = 0; i < request->parameter_count; i++)
        is_plain &= read_parameter(request, request->parameters[i].name, request->parameters[i].value);
    for (size_t i = 0; i < request->headers.count; i++)
        is_plain &= read_header(request, request->headers.items[i].name, request->headers.items[i].value);
    request->is_signed |= is_form_upload(request);

    if (request->route == ROUTE_OWN)
        request->kind = REQUEST_OWN;
    else if (is_plain && !request->is_signed && !request->has_broken_escape && !may_repeat_a_parameter(request))
        request->kind = kind_of_read(request);
}
