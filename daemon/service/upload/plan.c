#include "daemon/service/upload/plan.h"

#include <ctype.h>

#include "daemon/service/policy.h"
#include "protocol/fields.h"
#include "protocol/links.h"
#include "protocol/object.h"
#include "protocol/text.h"
#include "protocol/url.h"

/* A storage class or a KMS key would have to be that of the staged object too, and a composite has no MD5. */
#define PROPERTIES_KEPT                                                                                         \
    "acl bucket cacheControl contentDisposition contentEncoding contentLanguage contentType crc32c customTime " \
    "eventBasedHold kind metadata name temporaryHold"
#define PARAMETERS_WITHOUT_EFFECT "name prettyPrint projection tensorstore uploadType userProject"
#define HEADERS_WITHOUT_EFFECT "api-client gcs-idempotency-token hash storage-gcsfs-features user-project"

static bool set_text(json_t *object, const char *key, const char *text)
{
    return json_object_set_new(object, key, json_string(text)) == 0;
}

static void add_condition(UploadPlan *plan, const char *name, const char *value)
{
    Buffer conditions = {0};

    buffer_printf(&conditions, "%s&%s=", plan->conditions, name);
    url_append_encoded(&conditions, value);
    free(plan->conditions);
    plan->conditions = buffer_take(&conditions);
}

static bool read_parameter(UploadPlan *plan, const char *name, const char *value)
{
    if (!*value || is_one_of(name, PARAMETERS_WITHOUT_EFFECT))
        return true;
    if (streq(name, "alt"))
        return streq(value, "json");
    if (streq(name, "contentEncoding"))
        return set_text(plan->resource, name, value);
    if (streq(name, "fields") && !plan->fields) {
        plan->fields = xstrdup(value);
        return fields_are_known(value);
    }
    if (streq(name, "predefinedAcl"))
        name = "destinationPredefinedAcl";
    else if (!is_one_of(name, "ifGenerationMatch ifMetagenerationMatch"))
        return false;
    add_condition(plan, name, value);
    return true;
}

static bool read_xml_header(UploadPlan *plan, const char *name, const char *value)
{
    static const char *const properties[][2] = {
        {"cache-control", "cacheControl"},       {"content-disposition", "contentDisposition"},
        {"content-encoding", "contentEncoding"}, {"content-language", "contentLanguage"},
        {"x-goog-custom-time", "customTime"},
    };

    for (size_t i = 0; i < ELEMENTSOF(properties); i++)
        if (streq(name, properties[i][0]))
            return set_text(plan->resource, properties[i][1], value);
    if (streq(name, "x-goog-if-generation-match"))
        add_condition(plan, "ifGenerationMatch", value);
    else if (streq(name, "x-goog-if-metageneration-match"))
        add_condition(plan, "ifMetagenerationMatch", value);
    else
        return false;
    return true;
}

static char *lower_case(const char *text)
{
    char *copy = xstrdup(text);

    for (char *c = copy; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return copy;
}

static bool read_header(UploadPlan *plan, Api api, const Header *header)
{
    _cleanup_free_ char *name = lower_case(header->name);
    const char *google = startswith(name, "x-goog-");

    if (api == API_XML && read_xml_header(plan, name, header->value))
        return true;
    if (google)
        return is_one_of(google, HEADERS_WITHOUT_EFFECT) || (api == API_XML && startswith(google, "meta-"));
    return !startswith(name, "x-amz-") && !startswith(name, "if-") &&
           !is_one_of(name, "content-encoding content-range");
}

static bool read_resource(UploadPlan *plan, json_t *resource)
{
    const char *key;
    json_t *value;

    json_object_foreach (resource, key, value) {
        if (json_is_null(value))
            continue;
        if (!is_one_of(key, PROPERTIES_KEPT))
            return false;
        json_object_set_new(plan->resource, key, json_deep_copy(value));
    }
    return true;
}

/* gcloud deletes an object that it has uploaded if the reply has no MD5. It cuts large files into parts itself. */
static bool client_demands_md5(const Request *request)
{
    return strstr(request_header(request, "User-Agent") ?: "", "google-cloud-sdk");
}

bool plan_make(const Request *request, json_t *resource, const char *content_type, UploadPlan *plan)
{
    const char *name = request->name ?: request_query_value(request, "name") ?: json_member_text(resource, "name");

    plan->resource = json_object();
    plan->conditions = xstrdup("");
    plan->pretty_print = request->pretty_print;
    plan->project = request->billing_project ? xstrdup(request->billing_project) : NULL;
    plan->authorization = request->has_token ? xstrdup(request_header(request, "Authorization")) : NULL;
    if (!policy_may_share(proof_of_request(request)) || request->has_broken_escape || request->has_dot_segments)
        return false;
    if (client_demands_md5(request) || !name || !object_name_is_valid(name) || !read_resource(plan, resource))
        return false;
    plan->key = xasprintf("%s/%s", request->bucket, name);

    if (!set_text(plan->resource, "name", name) ||
        (!isempty(content_type) && isempty(json_member_text(resource, "contentType")) &&
         !set_text(plan->resource, "contentType", content_type)))
        return false;
    for (size_t i = 0; i < request->parameter_count; i++)
        if (request->api == API_XML || !read_parameter(plan, request->parameters[i].name, request->parameters[i].value))
            return false;
    for (size_t i = 0; i < request->headers.count; i++)
        if (!read_header(plan, request->api, &request->headers.items[i]))
            return false;
    return plan_add_headers(plan, request);
}

bool plan_make_resumable(const Request *request, const Buffer *body, UploadPlan *plan)
{
    const char *stated = request_header(request, "X-Upload-Content-Length");
    json_auto_t *resource = body->size > 0 ? json_parse_object(body->data, body->size) : json_object();

    plan->is_resumable = true;
    plan->length = UPLOAD_SIZE_UNKNOWN;
    return request->api == API_JSON && resource && (!stated || parse_number(stated, &plan->length)) &&
           plan_make(request, resource, request_header(request, "X-Upload-Content-Type"), plan);
}

/* No bytes have two CRCs, so claims that differ leave one that nothing matches. */
static bool add_crc32c(UploadPlan *plan, const char *claim)
{
    const char *earlier = json_member_text(plan->resource, "crc32c");

    return set_text(plan->resource, "crc32c", isempty(earlier) || streq(earlier, claim) ? claim : "contradictory");
}

static bool add_hashes(UploadPlan *plan, const char *list)
{
    size_t length;

    for (const char *element; (element = header_list_next(&list, &length));) {
        _cleanup_free_ char *hash = xstrndup(element, length);

        if (!startswith(hash, "crc32c=") || !add_crc32c(plan, startswith(hash, "crc32c=")))
            return false;
    }
    return true;
}

static bool add_metadata(UploadPlan *plan, const char *name, const char *value)
{
    _cleanup_free_ char *key = lower_case(name);

    if (!json_object_get(plan->resource, "metadata"))
        json_object_set_new(plan->resource, "metadata", json_object());
    return set_text(json_object_get(plan->resource, "metadata"), key, value);
}

bool plan_add_headers(UploadPlan *plan, const Request *request)
{
    for (size_t i = 0; i < request->headers.count; i++) {
        const Header *header = &request->headers.items[i];
        const char *key = startswith_no_case(header->name, "x-goog-meta-");

        if (strcaseeq(header->name, "Content-MD5") || (key && !add_metadata(plan, key, header->value)) ||
            (strcaseeq(header->name, "x-goog-hash") && !add_hashes(plan, header->value)))
            return false;
    }
    return true;
}

bool plan_accepts_crc32c(const UploadPlan *plan, uint32_t crc)
{
    const char *text = json_member_text(plan->resource, "crc32c");
    uint32_t stated;

    return isempty(text) || (object_crc32c_parse(text, strlen(text), &stated) && stated == crc);
}

bool plan_could_have_made(const UploadPlan *plan, const json_t *resource)
{
    json_t *wanted = json_object_get(plan->resource, "metadata"), *found = json_object_get(resource, "metadata"),
           *value;
    const char *key;
    size_t count = 0;

    json_object_foreach (wanted, key, value) {
        if (json_is_null(value))
            continue;
        if (!json_equal(value, json_object_get(found, key)))
            return false;
        count++;
    }
    return count == json_object_size(found) && json_object_get(resource, "componentCount");
}

void plan_append_path(const UploadPlan *plan, Buffer *target)
{
    buffer_printf(target, "/storage/v1/b/%.*s/o/", plan_bucket_length(plan), plan->key);
    url_append_encoded(target, plan->key + plan_bucket_length(plan) + 1);
}

void plan_add_source(json_t *sources, const char *name, uint64_t generation)
{
    char digits[DECIMAL_SIZE];

    format_number(digits, generation);
    /* As a precondition: naming the generation would let a late compose use it even once it is noncurrent. */
    json_array_append_new(sources,
                          json_pack("{ss s{ss}}", "name", name, "objectPreconditions", "ifGenerationMatch", digits));
}

void plan_describe_compose(const UploadPlan *plan, json_t *sources, Buffer *target, Buffer *body)
{
    json_auto_t *compose =
        json_pack("{sO sO sb}", "destination", plan->resource, "sourceObjects", sources, "deleteSourceObjects", true);

    json_append(body, compose, false);
    plan_append_path(plan, target);
    buffer_printf(target, "/compose?prettyPrint=false%s", plan->conditions);
}

static void reply_as_xml(json_t *resource, Headers *headers)
{
    static const char *const names[][2] = {{"x-goog-generation", "generation"},
                                           {"x-goog-metageneration", "metageneration"},
                                           {"x-goog-stored-content-length", "size"}};

    for (size_t i = 0; i < ELEMENTSOF(names); i++)
        headers_add(headers, names[i][0], json_member_text(resource, names[i][1]) ?: "");
    headers_add(headers, "x-goog-stored-content-encoding", json_member_text(resource, "contentEncoding") ?: "identity");
    headers_addf(headers, "x-goog-hash", "crc32c=%s", json_member_text(resource, "crc32c") ?: "");
    headers_addf(headers, "ETag", "\"-%s\"", json_member_text(resource, "etag") ?: "");
}

void plan_reply(const UploadPlan *plan, const Request *request, const char *base_url, json_t *resource, Reply *reply)
{
    reply->status = 200;
    if (request->api == API_XML) {
        reply_as_xml(resource, &reply->headers);
        return;
    }

    _cleanup_(buffer_clear) Buffer text = {0};
    json_auto_t *selected = plan->fields ? fields_select(plan->fields, resource) : json_incref(resource);

    json_append(&text, selected, plan->pretty_print);
    links_rewrite_json(text.data, text.size, base_url, &reply->body);
    headers_add(&reply->headers, "Content-Type", JSON_CONTENT_TYPE);
    headers_add(&reply->headers, "ETag", json_member_text(resource, "etag") ?: "");
}

json_t *plan_to_json(const UploadPlan *plan)
{
    return json_pack("{sO ss ss? sb sI}", "resource", plan->resource, "conditions", plan->conditions, "fields",
                     plan->fields, "pretty_print", plan->pretty_print, "length", (json_int_t)plan->length);
}

bool plan_from_json(json_t *json, UploadPlan *plan)
{
    const char *conditions, *fields = json_member_text(json, "fields");
    json_t *resource;
    json_int_t length;
    int pretty_print;

    if (json_unpack(json, "{so ss sb sI}", "resource", &resource, "conditions", &conditions, "pretty_print",
                    &pretty_print, "length", &length) < 0 ||
        !json_is_object(resource) || has_control_bytes(conditions) || (fields && !fields_are_known(fields)))
        return false;
    plan->resource = json_incref(resource);
    plan->conditions = xstrdup(conditions);
    plan->fields = fields ? xstrdup(fields) : NULL;
    plan->pretty_print = pretty_print;
    plan->is_resumable = true;
    plan->length = (uint64_t)length;
    return true;
}

void plan_clear(UploadPlan *plan)
{
    free(plan->key);
    free(plan->project);
    free(plan->authorization);
    free(plan->conditions);
    free(plan->fields);
    json_decref(plan->resource);
    *plan = (UploadPlan){0};
}
