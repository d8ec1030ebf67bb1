#include "protocol/framing.h"
#include "tests/unit/protocol/requests.h"
#include "tests/unit/unit.h"

static void expect_kind(RequestKind kind, const char *const *texts)
{
    for (; *texts; texts++)
        if (request_of(*texts)->kind != kind)
            fail_msg("kind %d, not %d: %s", request_of(*texts)->kind, kind, *texts);
}

static void test_every_spelling_of_a_read_has_one_key(void **state)
{
    static const char *const spellings[] = {
        "GET /download/storage/v1/b/data/o/a%2Fb?alt=media",
        "GET //download/storage/v1/b/data/o/a%2fb?alt=media",
        "GET /storage/v1/b/data/o/a%2Fb?alt=media&tensorstore=81f\nCache-Control: no-store",
        "GET /b/data/o/a%2Fb?alt=media&generation=&\nContent-Length: 0",
        "GET /data/a/b?",
        "HEAD //%64ata/a%2Fb\nAuthorization: Bearer ",
        "GET http://localhost:7427/data/a/b",
    };

    for (size_t i = 0; i < ELEMENTSOF(spellings); i++) {
        const Request *request = request_of(spellings[i]);

        assert_int_equal(request->kind, REQUEST_MEDIA);
        assert_string_equal(request->key, "data/a/b");
        assert_false(request->has_token || request->is_signed);
    }
}

static void test_names_are_decoded_once_and_never_tidied(void **state)
{
    assert_string_equal(request_of("GET /data/a%252Fb")->name, "a%2Fb");
    assert_string_equal(request_of("GET /data/a+b%20c")->name, "a+b c");
    assert_string_equal(request_of("GET /data//a///b/")->name, "/a///b/");
    assert_string_equal(request_of("GET /data/a/../b")->name, "a/../b");
    assert_string_equal(request_of("GET /b/data/o/..%2F..%2Fb")->name, "../../b");
    assert_string_equal(request_of("GET /b/data/o/a%2Facl")->name, "a/acl");
    assert_string_equal(request_query(request_of("GET /b/data/o?prefix=a+b%2B"), "prefix"), "a b+");
}

static void test_name_limits(void **state)
{
    char name[OBJECT_NAME_MAX + 2] = "";

    assert_true(object_name_is_valid(memset(name, 'n', OBJECT_NAME_MAX)));
    assert_false(object_name_is_valid(memset(name, 'n', OBJECT_NAME_MAX + 1)));
    assert_true(object_name_is_valid("\U0010FFFF\t"));
    assert_true(bucket_name_is_valid("a.b_c-d"));
    assert_false(bucket_name_is_valid("ab") || bucket_name_is_valid("_abc") || bucket_name_is_valid("Abc"));
}

static void test_what_the_cache_cannot_reproduce_is_forwarded(void **state)
{
    expect_kind(REQUEST_OTHER, (const char *[]){
                                   "PUT /data/n",
                                   "GET /data",
                                   "GET /data/n?acl",
                                   "GET /data/n?uploadId=1",
                                   "GET /data/n?generation=x",
                                   "GET /data/n?generation=1&generation=2",
                                   "GET /data/n?generation=9223372036854775808",
                                   "GET /data/n?response-content-type=a%0D%0Ab:c",
                                   "GET /data/n\nRange: bytes=0-1,3-4",
                                   "GET /data/n\nIf-Range: x",
                                   "GET /data/n\nIf-Modified-Since: yesterday",
                                   "GET /data/n\nOrigin: http://page",
                                   "GET /data/n\nx-goog-encryption-key: k",
                                   "GET /data/n\nContent-Length: 1",
                                   "GET /data/a%00b",
                                   "GET /data/a%0Ab",
                                   "GET /data/a%zz",
                                   "GET /data/%C0%AF",
                                   "GET /data/%ED%A0%80",
                                   "GET /data/../other/n",
                                   "GET /b/data/o/a/b?alt=media",
                                   "GET /b/data/o/n/acl",
                                   "GET /b/data/o/n?softDeleted=true",
                                   "GET /b/data/o/n?fields=nonsense",
                                   "GET /b/data/o/n?fields=acl(role",
                                   "GET /b/data/o/n?projection=some",
                                   "GET /b/data/o/n\nX-HTTP-Method-Override: DELETE",
                                   "GET /b/data/storageLayout",
                                   NULL,
                               });
}

static void test_stats_listings_and_our_own_routes(void **state)
{
    expect_kind(REQUEST_STAT, (const char *[]){"GET /storage/v1/b/data/o/n?projection=full&prettyPrint=false&alt=json",
                                               "GET /b/data/o/n?fields=name,metadata/a,acl(role,entity)", NULL});
    expect_kind(REQUEST_MEDIA, (const char *[]){"GET /download/storage/v1/b/data/o/n?alt=media&key=k", NULL});
    expect_kind(REQUEST_OTHER, (const char *[]){"GET /b/data/o?key=k", NULL});
    expect_kind(REQUEST_LISTING, (const char *[]){"GET /b/data/o", "GET /b/data/o?softDeleted=false&pageToken=", NULL});
    assert_string_equal(request_of("POST /_gcscache/expire?a")->own_path, "expire");
}

static void test_credentials_are_recognised(void **state)
{
    static const char *const signed_requests[] = {
        "GET /data/n?X-Goog-Signature=0",
        "GET /data/n?GoogleAccessId=a&Signature=0",
        "GET /data/n?x-amz-signature=0",
        "GET /data/n\nAuthorization: AWS4-HMAC-SHA256 x",
        NULL,
    };

    expect_kind(REQUEST_OTHER, signed_requests);
    for (const char *const *text = signed_requests; *text; text++)
        assert_true(request_of(*text)->is_signed);
    assert_true(request_of("GET /data/n\nauthorization: bearer t")->has_token);
    assert_string_equal(request_of("GET /data/n\nx-goog-user-project: p")->billing_project, "p");
    assert_string_equal(request_of("GET /b/data/o/n?userProject=p")->billing_project, "p");
}

static void test_upstream_target(void **state)
{
    assert_string_equal(request_of("GET //b/data/o/a%2fb?x=+")->upstream_target, "/storage/v1/b/data/o/a%2fb?x=+");
    assert_string_equal(request_of("GET //data//n?Signature=%2b")->upstream_target, "//data//n?Signature=%2b");
    assert_string_equal(request_of("GET @elsewhere/n")->upstream_target, "/@elsewhere/n");

    const Request *chunk = request_of("PUT /upload/storage/v1/b/data/o?gcscache_name=a%26b&upload_id=1");
    assert_string_equal(chunk->upstream_target, "/upload/storage/v1/b/data/o?upload_id=1");
    assert_string_equal(chunk->session_name, "a&b");
}

static int refusal_of(const char *text)
{
    const Refusal *refusal = framing_check(request_of(text));

    return refusal ? refusal->status : 0;
}

static void test_ambiguous_framing_is_refused(void **state)
{
    _cleanup_free_ char *long_target = xasprintf("GET /%0*d", (int)LIMIT_TARGET_BYTES, 0);
    _cleanup_free_ char *long_header = xasprintf("GET /\nA: %0*d", (int)LIMIT_HEADER_BYTES, 0);

    assert_int_equal(refusal_of("PUT /data/n\nContent-Length: 1\nContent-Length: 1"), 0);
    assert_int_equal(refusal_of("PUT /data/n\nContent-Length: 1\nContent-Length: 2"), 400);
    assert_int_equal(refusal_of("PUT /data/n\nContent-Length: -1"), 400);
    assert_int_equal(refusal_of("PUT /data/n\nContent-Length: 1\nTransfer-Encoding: chunked"), 400);
    assert_int_equal(refusal_of("PUT /data/n\nTransfer-Encoding: gzip, chunked"), 400);
    assert_int_equal(refusal_of("PUT /data/n\nHost: a\nHost: b"), 400);
    assert_int_equal(refusal_of("DELETE /data/n#m"), 400);
    assert_int_equal(refusal_of(long_target), 414);
    assert_int_equal(refusal_of(long_header), 431);
}

static void test_hop_by_hop_headers_stay_behind(void **state)
{
    const Headers *headers = headers_of("Connection: close, X-Private");

    assert_false(header_is_passed_on(headers, "x-private") || header_is_passed_on(headers, "transfer-encoding"));
    assert_true(header_is_passed_on(headers, "Range"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_spelling_of_a_read_has_one_key),
        cmocka_unit_test(test_names_are_decoded_once_and_never_tidied),
        cmocka_unit_test(test_name_limits),
        cmocka_unit_test(test_what_the_cache_cannot_reproduce_is_forwarded),
        cmocka_unit_test(test_stats_listings_and_our_own_routes),
        cmocka_unit_test(test_credentials_are_recognised),
        cmocka_unit_test(test_upstream_target),
        cmocka_unit_test(test_ambiguous_framing_is_refused),
        cmocka_unit_test(test_hop_by_hop_headers_stay_behind),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
