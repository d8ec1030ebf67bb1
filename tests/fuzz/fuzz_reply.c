/* The bodies of GCS's replies: resources, listings, batches and XML errors. One also stands in for a damaged blob. */
#include "protocol/json.h"
#include "protocol/links.h"
#include "protocol/listing.h"
#include "protocol/mentions.h"
#include "protocol/upload.h"
#include "protocol/url.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/message.h"

#define BASE_URL "http://daemon"

static int answer(const char *bucket, const char *name, const void *blob, size_t size, Reply *reply)
{
    _cleanup_(buffer_clear) Buffer target = {0};

    buffer_printf(&target, "/b/%s/o/", bucket);
    url_append_encoded(&target, name);
    buffer_append_text(&target, "?projection=full");

    _cleanup_(request_freep) Request *request = request_parse("GET", target.data, NULL, 0);
    return resource_answer(request, blob, size, BASE_URL, reply);
}

/* A stat that is answered from the blob says what a forwarded one would. */
static void check_resource(const json_t *resource)
{
    _cleanup_(buffer_clear) Buffer json = {0}, blob = {0}, forwarded = {0};
    _cleanup_(reply_clear) Reply reply = {0};
    const char *bucket = json_member_text(resource, "bucket") ?: "bucket", *name = json_member_text(resource, "name");
    ResourceFacts facts;

    json_append(&json, resource, false);
    if (resource_parse(json.data, json.size, true, &facts, &blob) < 0 || !bucket_name_is_valid(bucket) ||
        !object_name_is_valid(name))
        return;
    assert(answer(bucket, name, blob.data, blob.size, &reply) == 0);
    links_rewrite_json(json.data, json.size, BASE_URL, &forwarded);

    json_auto_t *expected = json_parse_object(forwarded.data, forwarded.size);
    json_auto_t *actual = json_parse_object(reply.body.data, reply.body.size);
    assert(expected && json_equal(expected, actual));
}

static void count_item(void *count, const ListingItem *item)
{
    assert(*item->name && item->blob_size > 0);
    ++*(size_t *)count;
}

static void check_rewriting_by_the_byte(const Message *message, const Buffer *expected)
{
    _cleanup_(buffer_clear) Buffer out = {0};
    LinkRewriter rewriter = link_rewriter(BASE_URL);

    for (size_t i = 0; i < message->body_size; i++)
        json_scan(&rewriter.scanner, message->body + i, 1, &out);
    json_scan_end(&rewriter.scanner, &out);
    assert(slice_equal((Slice){out.data, out.size}, (Slice){expected->data, expected->size}));
}

static void check_mention(void *context, const Mention *mention)
{
    assert(object_name_is_valid(strchr(mention->key, '/') + 1));
}

static void find_mentions(const Message *message, const char *target)
{
    _cleanup_(request_freep) Request *request = request_parse("GET", target, NULL, 0);
    MentionScanner *scanner = mention_scanner_new(request, NULL, 200, &message->headers, check_mention, NULL);

    mention_scan(scanner, message->body, message->body_size);
    mention_scanner_free(scanner);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(message_clear) Message message = message_read(data, size);
    _cleanup_(buffer_clear) Buffer json = {0}, batch = {0};
    _cleanup_(reply_clear) Reply reply = {0};
    ListingPage page = {0};
    size_t visits = 0;

    json_auto_t *parsed = json_parse_object(message.body, message.body_size);
    if (parsed)
        check_resource(parsed);
    answer("bucket", "name", message.body, message.body_size, &reply);

    listing_walk(message.body, message.body_size, LISTING_FULL_BLOBS, count_item, &visits, &page);
    assert(visits == page.item_count);
    free(page.next_page_token);

    links_rewrite_json(message.body, message.body_size, BASE_URL, &json);
    check_rewriting_by_the_byte(&message, &json);
    find_mentions(&message, "/storage/v1/b/data/o/name");
    find_mentions(&message, "/data?encoding-type=url");
    links_rewrite_batch_reply(headers_get(&message.headers, "Content-Type"), message.body, message.body_size, BASE_URL,
                              &batch);
    free(links_rewrite_location(message.rest_of_line, "https://upstream/prefix/", BASE_URL, message.first_word));
    free(xml_error_code(message.body, message.body_size));

    ObjectFacts facts;
    upload_read_commit(API_JSON, 200, &message.headers, message.body, message.body_size, &facts);
    upload_read_commit(API_XML, 200, &message.headers, message.body, message.body_size, &facts);
    free(upload_id_from_reply(UPLOAD_OPEN_SESSION, &message.headers, message.body, message.body_size));
    free(upload_id_from_reply(UPLOAD_OPEN_PARTS, &message.headers, message.body, message.body_size));
    return 0;
}
