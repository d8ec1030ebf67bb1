/* A client's target and headers, and every answer that the cache may give to them. */
#include "protocol/framing.h"
#include "protocol/json.h"
#include "protocol/links.h"
#include "protocol/listing.h"
#include "protocol/media.h"
#include "protocol/url.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/message.h"

static bool same_text(const char *a, const char *b)
{
    return a && b ? streq(a, b) : a == b;
}

/* GCS must act on the name that the cache acts on. */
static void check_upstream_target(const Request *request)
{
    _cleanup_(request_freep) Request *sent =
        request_parse(request->method, request->upstream_target, request->headers.items, request->headers.count);

    assert(*request->upstream_target == '/' && !sent->session_name);
    assert(request->has_broken_escape || same_text(sent->key, request->key));
}

static void check_key(const Request *request)
{
    _cleanup_(buffer_clear) Buffer target = {0};

    buffer_printf(&target, "/storage/v1/b/%s/o/", request->bucket);
    url_append_encoded(&target, request->name);

    _cleanup_(request_freep) Request *stat = request_parse("GET", target.data, NULL, 0);
    assert(stat->kind == REQUEST_STAT && streq(stat->key, request->key) && strlen(stat->key) == request->key_length);
}

static void answer_media(const Request *request, uint64_t size)
{
    _cleanup_(headers_clear) Headers stored = {0};
    _cleanup_(buffer_clear) Buffer blob = {0}, body = {0};

    headers_add(&stored, "ETag", "\"e\"");
    headers_add(&stored, "Last-Modified", "Sun, 06 Nov 1994 08:49:37 GMT");
    object_headers_pack(&stored, &blob);

    MediaObject object = {7, 1, size, blob.data, blob.size};
    MediaAnswer answer = media_decide(request, &object);
    assert(answer.status != MEDIA_FORWARD && answer.offset <= size && answer.length <= size - answer.offset);
    media_emit_headers(request, &object, &answer, assert_header_is_safe, NULL);
    media_append_error_body(request, &object, &answer, &body);
}

static void answer_stat(const Request *request)
{
    static const char resource[] = "{\"name\":\"n\",\"generation\":\"7\",\"metageneration\":\"1\",\"size\":\"9\","
                                   "\"metadata\":{\"a\":\"b\"},\"acl\":[{\"role\":\"OWNER\",\"projectTeam\":{}}]}";
    _cleanup_(buffer_clear) Buffer blob = {0};
    _cleanup_(reply_clear) Reply reply = {0};
    ResourceFacts facts;

    assert(resource_parse(resource, strlen(resource), true, &facts, &blob) == 0);
    assert(resource_answer(request, blob.data, blob.size, "http://h", &reply) == 0);

    json_auto_t *body = json_parse_object(reply.body.data, reply.body.size);
    assert(body || reply.status == 304);
}

static void check_errors(const Request *request)
{
    _cleanup_(reply_clear) Reply ours = {0}, missing = {0};

    reply_error(request, 503, request->target, &ours);
    assert(!strcasestr(ours.body.data, "invalid"));

    json_auto_t *json = json_parse_object(ours.body.data, ours.body.size);
    _cleanup_free_ char *code = xml_error_code(ours.body.data, ours.body.size);
    assert(request->api == API_XML ? code != NULL : json != NULL);
    if (request->key)
        reply_not_found(request, &missing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(message_clear) Message message = message_read(data, size);
    _cleanup_(request_freep) Request *request =
        request_parse(message.first_word, message.rest_of_line, message.headers.items, message.headers.count);

    if (!framing_check(request))
        check_upstream_target(request);
    check_errors(request);
    links_may_be_in_reply(request);
    if (request->key)
        check_key(request);
    if (request->kind != REQUEST_OTHER && request->kind != REQUEST_OWN)
        assert(request->only_reads && !request->is_signed && !request->has_encryption_key && request->bucket);

    if (request->kind == REQUEST_MEDIA) {
        answer_media(request, 0);
        answer_media(request, 1000);
    } else if (request->kind == REQUEST_STAT) {
        answer_stat(request);
    } else if (request->kind == REQUEST_LISTING) {
        _cleanup_free_ char *key = listing_cache_key(request);
        ListingQuery query = listing_query(request);

        assert(strrchr(key, '\n') == key + strlen(request->bucket) + 1 + strlen(query.prefix));
        assert(query.has_complete_items || !query.hides_no_names);
    }
    return 0;
}
