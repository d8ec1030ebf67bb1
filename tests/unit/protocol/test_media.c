#include <time.h>

#include "protocol/media.h"
#include "protocol/object.h"
#include "tests/unit/protocol/requests.h"
#include "tests/unit/unit.h"

#define XML "GET /data/n\n"
#define JSON "GET /b/data/o/n?alt=media"
#define DATE "Sun, 06 Nov 1994 08:49:37 GMT"
#define MD5_ETAG "\"25f9e794323b453885f5181f1b624d0b\""
#define VERSION "x-goog-generation: 7\nx-goog-metageneration: 2\nx-goog-stored-content-length: 9\n"
#define DESCRIPTION \
    "Last-Modified: " DATE "\n" VERSION "x-goog-stored-content-encoding: identity\nx-goog-storage-class: STANDARD\n"
#define GZIP VERSION "x-goog-stored-content-encoding: gzip\n"

/* Of the object "123456789". */
#define ORDINARY                                                                                    \
    "Content-Type: image/jpeg\nCache-Control: private, max-age=0\nETag: " MD5_ETAG "\n" DESCRIPTION \
    "x-goog-hash: crc32c=4waSgw==\nx-goog-hash: md5=JfnnlDI7RTiF9RgfG2JNCw==\nAccept-Ranges: bytes\n"

typedef struct Served {
    MediaAnswer answer;
    const char *headers;
} Served;

static Served serve(const char *stored, uint64_t size, const char *text)
{
    _cleanup_(buffer_clear) Buffer blob = {0};
    _cleanup_(headers_clear) Headers headers = {0};
    const Request *request = request_of(text);

    assert_int_equal(request->kind, REQUEST_MEDIA);
    object_headers_pack(headers_of(stored), &blob);

    MediaObject object = {7, 2, size, blob.data, blob.size};
    MediaAnswer answer = media_decide(request, &object);
    if (answer.status != MEDIA_FORWARD)
        media_emit_headers(request, &object, &answer, headers_sink, &headers);
    return (Served){answer, text_of(&headers)};
}

static int status_of(const char *stored, const char *text)
{
    return serve(stored, 9, text).answer.status;
}

static void test_xml_hit_has_the_headers_that_were_stored(void **state)
{
    assert_string_equal(serve(ORDINARY "Date: " DATE "\nX-GUploader-UploadID: 1", 9, XML).headers, ORDINARY);
    assert_non_null(strstr(serve("x-goog-meta-Key: \u00e9, b", 9, XML).headers, "x-goog-meta-Key: \u00e9, b\n"));
    assert_non_null(strstr(serve("Last-Modified: some day", 9, XML).headers, "Last-Modified: some day\n"));
    assert_non_null(strstr(serve(ORDINARY, 9, "GET /data/n?response-content-type=a/b").headers, "Content-Type: a/b\n"));
}

static void test_json_hit_has_its_own_headers(void **state)
{
    assert_string_equal(serve(ORDINARY, 9, JSON).headers,
                        "Content-Type: image/jpeg\nContent-Disposition: attachment\n"
                        "Cache-Control: no-cache, no-store, max-age=0, must-revalidate\nPragma: no-cache\n"
                        "Vary: Origin\nVary: X-Origin\nx-goog-hash: crc32c=4waSgw==,md5=JfnnlDI7RTiF9RgfG2JNCw==\n"
                        "ETag: CAcQAg==\n" DESCRIPTION);
    assert_non_null(strstr(serve(ORDINARY, 9, JSON "\nRange: bytes=0-").headers, "x-goog-hash: crc32c=4waSgw==\n"));
    assert_null(strstr(serve(ORDINARY, 9, JSON "\nRange: bytes=1-").headers, "x-goog-hash"));
}

static void test_json_etag_is_the_one_that_gcs_makes(void **state)
{
    char etag[JSON_ETAG_SIZE];

    object_json_etag(1773932878481292, 1, etag);
    assert_string_equal(etag, "CIyPz/ierJMDEAE=");
    object_json_etag(UINT64_MAX, UINT64_MAX, etag);
    assert_int_equal(strlen(etag), JSON_ETAG_SIZE - 1);
}

static void test_range_edges(void **state)
{
    static const struct {
        uint64_t size;
        const char *range;
        MediaAnswer answer;
        const char *content_range;
    } cases[] = {
        {9, "2-4", {206, 2, 3}, "bytes 2-4/9\n"},
        {9, "8-", {206, 8, 1}, "bytes 8-8/9\n"},
        {9, "5-99999999999999999999999", {206, 5, 4}, "bytes 5-8/9\n"},
        {9, "-3", {206, 6, 3}, "bytes 6-8/9\n"},
        {9, "-30", {206, 0, 9}, "bytes 0-8/9\n"},
        {9, "9-", {416, 0, 0}, "bytes */9\n"},
        {9, "-0", {416, 0, 0}, "bytes */9\n"},
        {9, "4-2", {200, 0, 9}, NULL},
        {9, "abc", {200, 0, 9}, NULL},
        {0, "0-", {416, 0, 0}, "bytes */0\n"},
        {0, "-1", {206, 0, 0}, "bytes 0-0/0\n"},
        {5 * GIB, "-1", {206, 5 * GIB - 1, 1}, "bytes 5368709119-5368709119/5368709120\n"},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        _cleanup_free_ char *text = xasprintf(JSON "\nRange: bytes=%s", cases[i].range);
        Served served = serve(ORDINARY, cases[i].size, text);

        assert_int_equal(served.answer.status, cases[i].answer.status);
        assert_int_equal(served.answer.offset, cases[i].answer.offset);
        assert_int_equal(served.answer.length, cases[i].answer.length);
        assert_true(cases[i].content_range ? strstr(served.headers, cases[i].content_range) != NULL
                                           : !strstr(served.headers, "Content-Range"));
    }
    assert_null(strstr(serve(ORDINARY, 9, XML "Range: bytes=9-").headers, "Content-Range"));
}

static void test_conditions(void **state)
{
    assert_int_equal(status_of(ORDINARY, JSON "&ifGenerationMatch=7&ifMetagenerationNotMatch=1"), 200);
    assert_int_equal(status_of(ORDINARY, JSON "&ifGenerationMatch=0"), 412);
    assert_int_equal(status_of(ORDINARY, JSON "&ifGenerationNotMatch=7\nRange: bytes=99-"), 304);
    assert_int_equal(status_of(ORDINARY, JSON "&ifGenerationNotMatch=7&ifMetagenerationMatch=1"), 412);
    assert_int_equal(status_of(ORDINARY, JSON "\nIf-Match: " MD5_ETAG), 412);
    assert_int_equal(status_of(ORDINARY, JSON "\nIf-Match: x\nIf-None-Match: \"CAcQAg==\""), 304);
    assert_int_equal(status_of(ORDINARY, JSON "\nIf-Modified-Since: " DATE), 200);

    assert_int_equal(status_of(ORDINARY, XML "x-goog-if-metageneration-match: 1"), 412);
    assert_int_equal(status_of(ORDINARY, XML "If-Match: x, " MD5_ETAG), 200);
    assert_int_equal(status_of(ORDINARY, XML "If-Match: x\nIf-None-Match: *"), 412);
    assert_int_equal(status_of(ORDINARY, XML "If-Modified-Since: " DATE), 304);
    assert_int_equal(status_of(ORDINARY, XML "If-Unmodified-Since: " DATE), 200);
    assert_int_equal(status_of(ORDINARY, XML "If-Unmodified-Since: Sun, 06 Nov 1994 08:49:36 GMT"), 412);
    assert_int_equal(status_of(VERSION, XML "If-Match: x"), MEDIA_FORWARD);
}

static void test_only_gcs_transcodes(void **state)
{
    assert_int_equal(status_of(GZIP "Content-Encoding: gzip", XML), MEDIA_FORWARD);
    assert_int_equal(status_of(GZIP "Content-Encoding: gzip", XML "Accept-Encoding: br, gzip"), 200);
    assert_int_equal(status_of(GZIP "Content-Encoding: gzip\nCache-Control: public, no-transform", XML), 200);
    assert_int_equal(status_of(GZIP, XML "Accept-Encoding: gzip"), MEDIA_FORWARD);
}

static void test_reply_says_which_bytes_it_holds(void **state)
{
    ObjectReply reply;

    assert_int_equal(object_reply_parse(206, headers_of(ORDINARY "Content-Range: bytes 2-4/9"), &reply), 0);
    assert_true(reply.is_stored_bytes && reply.offset == 2 && reply.length == 3 && reply.facts.size == 9);
    assert_true(reply.facts.generation == 7 && reply.facts.metageneration == 2 && reply.facts.has_crc32c);
    assert_int_equal(reply.facts.crc32c, 0xE3069283);

    assert_int_equal(object_reply_parse(416, headers_of(VERSION "Content-Length: 200"), &reply), 0);
    assert_true(reply.length == 0 && reply.facts.size == 9);
    assert_int_equal(object_reply_parse(200, headers_of(GZIP "Content-Length: 200"), &reply), 0);
    assert_true(!reply.is_stored_bytes && reply.length == 0);
    assert_int_equal(object_reply_parse(200, headers_of(VERSION "x-goog-encryption-key-sha256: h"), &reply), 0);
    assert_false(reply.is_stored_bytes);
    assert_int_equal(
        object_reply_parse(200, headers_of(VERSION "x-goog-storage-class: RAPID\nContent-Length: 12"), &reply), 0);
    assert_true(reply.facts.is_rapid && reply.facts.size == 12);
}

static void test_contradictory_reply_is_rejected(void **state)
{
    static const struct {
        int status;
        const char *headers;
    } cases[] = {
        {500, VERSION},
        {200, "Content-Length: 9"},
        {200, "x-goog-generation: 7"},
        {200, VERSION "Content-Length: 8"},
        {200, VERSION "x-goog-generation: 8"},
        {206, VERSION},
        {206, VERSION "Content-Range: bytes 0-3/10"},
        {206, VERSION "Content-Range: bytes 0-9/9"},
        {206, VERSION "Content-Range: bytes 0-3/9\nContent-Length: 9"},
    };
    ObjectReply reply;

    for (size_t i = 0; i < ELEMENTSOF(cases); i++)
        assert_int_equal(object_reply_parse(cases[i].status, headers_of(cases[i].headers), &reply), -EBADMSG);
}

static void test_blob_is_small_and_a_cut_one_is_noticed(void **state)
{
    _cleanup_(buffer_clear) Buffer blob = {0};
    ObjectHeaders headers;

    object_headers_pack(headers_of(ORDINARY), &blob);
    assert_int_equal(blob.size, 33);
    for (size_t size = 0; size < blob.size; size++)
        assert_int_equal(object_headers_unpack(blob.data, size, &headers), -EBADMSG);
}

static void test_dates_agree_with_the_c_library(void **state)
{
    for (time_t seconds = 0; seconds <= UINT32_MAX; seconds += 86399) {
        char ours[HTTP_DATE_SIZE], theirs[HTTP_DATE_SIZE];
        uint64_t parsed;

        http_date_format((uint32_t)seconds, ours);
        strftime(theirs, sizeof(theirs), "%a, %d %b %Y %H:%M:%S GMT", gmtime(&seconds));
        assert_string_equal(ours, theirs);
        assert_true(http_date_parse(ours, &parsed) && parsed == (uint64_t)seconds);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_xml_hit_has_the_headers_that_were_stored),
        cmocka_unit_test(test_json_hit_has_its_own_headers),
        cmocka_unit_test(test_json_etag_is_the_one_that_gcs_makes),
        cmocka_unit_test(test_range_edges),
        cmocka_unit_test(test_conditions),
        cmocka_unit_test(test_only_gcs_transcodes),
        cmocka_unit_test(test_reply_says_which_bytes_it_holds),
        cmocka_unit_test(test_contradictory_reply_is_rejected),
        cmocka_unit_test(test_blob_is_small_and_a_cut_one_is_noticed),
        cmocka_unit_test(test_dates_agree_with_the_c_library),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
