#include "protocol/listing.h"
#include "tests/unit/protocol/requests.h"
#include "tests/unit/unit.h"

#define STAT "GET /b/data/o/train%2Fa%20b.jpg?prettyPrint=false"
#define LIST "GET /b/data/o?"
#define TIME "\"2026-03-20T10:11:12.345Z\""
#define ACL ",\"acl\":[{\"entity\":\"e\",\"role\":\"OWNER\"}],\"owner\":{\"entity\":\"e\"}"
#define RESOURCE(self_host, media_host, more)                                                                         \
    "{\"kind\":\"storage#object\",\"id\":\"data/train/a b.jpg/1774001472345678\","                                    \
    "\"selfLink\":\"" self_host "/storage/v1/b/data/o/train%2Fa%20b.jpg\","                                           \
    "\"mediaLink\":\"" media_host "/download/storage/v1/b/data/o/train%2Fa%20b.jpg?generation=1774001472345678"       \
    "&alt=media\",\"name\":\"train/a b.jpg\",\"bucket\":\"data\",\"generation\":\"1774001472345678\","                \
    "\"metageneration\":\"1\",\"contentType\":\"image/jpeg\",\"storageClass\":\"STANDARD\",\"size\":\"9\","           \
    "\"md5Hash\":\"JfnnlDI7RTiF9RgfG2JNCw==\",\"crc32c\":\"4waSgw==\",\"etag\":\"CM6s3LyerpMDEAE=\","                 \
    "\"timeCreated\":" TIME ",\"updated\":" TIME ",\"timeStorageClassUpdated\":" TIME ",\"timeFinalized\":" TIME more \
    "}"
#define FROM_GCS(more) RESOURCE("https://www.googleapis.com", "https://storage.googleapis.com", more)
#define FROM_US(more) RESOURCE("http://us", "http://us", more)

static void expect_answer(const char *resource, const char *text, int status, const char *body)
{
    _cleanup_(buffer_clear) Buffer blob = {0};
    _cleanup_(reply_clear) Reply reply = {0};
    ResourceFacts facts;

    assert_int_equal(resource_parse(resource, strlen(resource), true, &facts, &blob), 0);
    assert_int_equal(resource_answer(request_of(text), blob.data, blob.size, "http://us", &reply), 0);
    assert_int_equal(reply.status, status);
    if (body)
        assert_string_equal(reply.body.data ?: "", body);
}

static void test_stat_is_the_resource_with_our_links(void **state)
{
#define METADATA ",\"metadata\":{\"mediaLink\":\"http://x/storage/v1/\",\"k\":\"\\u0001\\\"\u00e9\"}"
    expect_answer(FROM_GCS(METADATA), STAT, 200, FROM_US(METADATA));
    expect_answer(FROM_GCS(ACL), STAT "&projection=full", 200, FROM_US(ACL));
    expect_answer(FROM_GCS(ACL), STAT, 200, FROM_US(""));
}

static void test_fields(void **state)
{
    expect_answer(FROM_GCS(""), STAT "&fields=size,name", 200, "{\"name\":\"train/a b.jpg\",\"size\":\"9\"}");
    expect_answer(FROM_GCS(""), STAT "&fields=*", 200, FROM_US(""));
    expect_answer(FROM_GCS(""), "GET /b/data/o/train%2Fa%20b.jpg?fields=size", 200, "{\n  \"size\": \"9\"\n}\n");
    expect_answer(FROM_GCS(ACL), STAT "&projection=full&fields=acl(role)", 200, "{\"acl\":[{\"role\":\"OWNER\"}]}");
    expect_answer(FROM_GCS(",\"metadata\":{\"a\":\"1\",\"ab\":\"2\"}"), STAT "&fields=metadata/a", 200,
                  "{\"metadata\":{\"a\":\"1\"}}");
}

static void test_conditions(void **state)
{
    expect_answer(FROM_GCS(""), STAT "&ifMetagenerationMatch=1", 200, NULL);
    expect_answer(FROM_GCS(""), STAT "&ifMetagenerationMatch=2", 412, NULL);
    expect_answer(FROM_GCS(""), STAT "\nIf-None-Match: CM6s3LyerpMDEAE=", 304, "");
}

static void test_blob_is_small_and_knows_its_limits(void **state)
{
    _cleanup_(buffer_clear) Buffer blob = {0};
    _cleanup_(reply_clear) Reply reply = {0};
    ResourceFacts facts;

    assert_int_equal(resource_parse(FROM_GCS(""), strlen(FROM_GCS("")), false, &facts, &blob), 0);
    assert_true(facts.is_finalized && !facts.object.is_rapid && facts.object.crc32c == 0xE3069283);
    assert_in_range(blob.size, 1, 130);
    assert_int_equal(resource_answer(request_of(STAT "&projection=full"), blob.data, blob.size, "", &reply), -ENODATA);
    for (size_t size = 1; size < blob.size; size++)
        assert_int_equal(resource_answer(request_of(STAT), blob.data, size, "", &reply), -EBADMSG);
}

static void count_item(void *count, const ListingItem *item)
{
    assert_string_equal(item->name, "train/a b.jpg");
    assert_true(item->facts.object.size == 9 && resource_can_answer(request_of(STAT), item->blob, item->blob_size));
    ++*(size_t *)count;
}

static void test_page_is_walked_whole_or_not_at_all(void **state)
{
    static const char good[] = "{\"nextPageToken\":\"t\",\"prefixes\":[\"p/\"],\"items\":[" FROM_GCS("") "]}";
    static const char *const bad[] = {
        "{\"items\":[" FROM_GCS("") ",{\"name\":\"n\"}]}", "{\"items\":[", "{\"items\":1}", "{\"error\":{}}", "[]", "",
    };
    ListingPage page;
    size_t visits = 0;

    for (size_t i = 0; i < ELEMENTSOF(bad); i++)
        assert_int_equal(listing_walk(bad[i], strlen(bad[i]), LISTING_NO_BLOBS, count_item, &visits, &page), -EBADMSG);
    assert_int_equal(listing_walk(good, strlen(good), LISTING_NO_ACL_BLOBS, count_item, &visits, &page), 0);
    assert_true(visits == 1 && page.item_count == 1 && page.prefix_count == 1);
    assert_string_equal(page.next_page_token, "t");
    free(page.next_page_token);
}

static void test_what_a_listing_proves(void **state)
{
    ListingQuery query =
        listing_query(request_of(LIST "prefix=a&delimiter=&versions=false&projection=full&pageToken="));

    assert_true(query.hides_no_names && query.is_first_page);
    query = listing_query(request_of(LIST "matchGlob=*.jpg&pageToken=t"));
    assert_true(query.has_complete_items && !query.hides_no_names && !query.is_first_page);
    assert_false(listing_query(request_of(LIST "fields=items/name")).has_complete_items);
    assert_false(listing_query(request_of(LIST "versions=True")).has_complete_items);
    assert_false(listing_query(request_of(LIST "unheardOf=1")).hides_no_names);
    assert_true(listing_query(request_of(LIST "delimiter=/&prefix=a/&maxResults=1")).is_directory_probe);
    assert_false(listing_query(request_of(LIST "delimiter=/&prefix=a/&maxResults=1&startOffset=b")).is_directory_probe);
}

static bool share_a_key(const char *a, const char *b)
{
    _cleanup_free_ char *first = listing_cache_key(request_of(a)), *second = listing_cache_key(request_of(b));

    return streq(first, second);
}

static void test_listings_share_a_key_only_if_gcs_answers_them_alike(void **state)
{
    assert_true(share_a_key(LIST "prefix=a+b&delimiter=/&versions=True",
                            LIST "versions=true&delimiter=%2F&prefix=a%20b&maxResults=1000&pageToken=&alt=json"));
    assert_false(share_a_key(LIST "delimiter=/", LIST));
    assert_false(share_a_key(LIST "projection=full", LIST));
    assert_false(share_a_key(LIST "prettyPrint=false", LIST));
    assert_false(share_a_key(LIST "delimiter=a%26fields%3Db", LIST "delimiter=a&fields=b"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_stat_is_the_resource_with_our_links),
        cmocka_unit_test(test_fields),
        cmocka_unit_test(test_conditions),
        cmocka_unit_test(test_blob_is_small_and_knows_its_limits),
        cmocka_unit_test(test_page_is_walked_whole_or_not_at_all),
        cmocka_unit_test(test_what_a_listing_proves),
        cmocka_unit_test(test_listings_share_a_key_only_if_gcs_answers_them_alike),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
