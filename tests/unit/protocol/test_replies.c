#include "protocol/errors.h"
#include "protocol/links.h"
#include "tests/unit/protocol/requests.h"
#include "tests/unit/unit.h"

#define MIXED "multipart/mixed; boundary=B"
#define XML_ERROR(elements) "<?xml version='1.0' encoding='UTF-8'?><Error>" elements "</Error>"

static void test_not_found_in_each_format(void **state)
{
    _cleanup_(reply_clear) Reply xml = {0}, media = {0}, stat = {0};

    reply_not_found(request_of("GET /data/%3Ca%3E%01%EF%BF%BF"), &xml);
    assert_string_equal(xml.body.data, XML_ERROR("<Code>NoSuchKey</Code><Message>The specified key does not exist."
                                                 "</Message><Details>No such object: data/&lt;a&gt;\?\?</Details>"));
    reply_not_found(request_of("GET /b/data/o/%3C%22?alt=media"), &media);
    assert_string_equal(media.body.data, "No such object: data/&lt;&quot;");
    assert_string_equal(text_of(&media.headers), "Content-Type: text/html; charset=UTF-8\n");
    reply_not_found(request_of("GET /b/data/o/%22"), &stat);
    assert_non_null(strstr(stat.body.data, "\"message\": \"No such object: data/\\\"\""));
    assert_non_null(strstr(stat.body.data, "\"reason\": \"notFound\""));
}

static void test_our_503_is_one_that_gcsfs_retries(void **state)
{
    _cleanup_(reply_clear) Reply reply = {0};

    reply_error(request_of("GET /b/data/o/n?alt=media"), 503, "Invalid token, invalid_grant \xff", &reply);
    assert_non_null(strstr(reply.body.data, "\"code\": 503"));
    assert_null(strcasestr(reply.body.data, "invalid"));
}

static void test_xml_error_code(void **state)
{
    static const char body[] = XML_ERROR("<Code>NoSuchBucket</Code>");
    _cleanup_free_ char *code = xml_error_code(body, strlen(body));

    assert_string_equal(code, "NoSuchBucket");
    assert_null(xml_error_code(body, strlen(body) - 1));
    assert_null(xml_error_code(NULL, 0));
}

static void test_only_the_apis_own_links_are_rewritten(void **state)
{
#define PAGE(host)                                                                                \
    "{\"items\": [{\"name\": \"\\\\\", \"metadata\": {\"selfLink\": \"http://x/storage/v1/\"},\n" \
    "\"contentType\": \"http://x/storage/v1/\", \"mediaLink\": \"" host "/download/storage/v1/b/data/o/n\"}]}"
    _cleanup_(buffer_clear) Buffer out = {0};

    links_rewrite_json(PAGE("https://gcs/prefix"), strlen(PAGE("https://gcs/prefix")), "http://u\"s", &out);
    assert_string_equal(out.data, PAGE("http://u\\u0022s"));
    assert_false(links_may_be_in_reply(request_of("GET /b/data/o/n?alt=media")));
    assert_false(links_may_be_in_reply(request_of("GET /data/n")));
}

static void test_batch_reply_keeps_its_lengths_true(void **state)
{
#define REPLY(length, host)                                                                              \
    "--B\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: " length "\r\n\r\n" \
    "{\"selfLink\":\"" host "/storage/v1/\"}\r\n--B--\r\n"
    _cleanup_(buffer_clear) Buffer out = {0};

    links_rewrite_batch_reply(MIXED, REPLY("38", "https://gcs"), strlen(REPLY("38", "https://gcs")), "http://us", &out);
    assert_string_equal(out.data, REPLY("36", "http://us"));
}

static void test_calls_in_a_batch_lose_our_host(void **state)
{
    static const char batch[] = "--B\n\nDELETE http://us/b/data/o/n HTTP/1.1\n\n\n--B--";
    _cleanup_(buffer_clear) Buffer out = {0};

    links_rewrite_batch_request(MIXED, batch, strlen(batch), &out);
    assert_string_equal(out.data, "--B\n\nDELETE /storage/v1/b/data/o/n HTTP/1.1\n\n\n--B--");
}

static void test_location_comes_to_us_with_the_name(void **state)
{
    _cleanup_free_ char *location = links_rewrite_location("https://gcs/prefix/upload/storage/v1/b/data/o?upload_id=1",
                                                           "https://gcs/prefix/", "http://us", "a&b/c");

    assert_string_equal(location, "http://us/upload/storage/v1/b/data/o?upload_id=1&gcscache_name=a%26b%2Fc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_not_found_in_each_format),
        cmocka_unit_test(test_our_503_is_one_that_gcsfs_retries),
        cmocka_unit_test(test_xml_error_code),
        cmocka_unit_test(test_only_the_apis_own_links_are_rewritten),
        cmocka_unit_test(test_batch_reply_keeps_its_lengths_true),
        cmocka_unit_test(test_calls_in_a_batch_lose_our_host),
        cmocka_unit_test(test_location_comes_to_us_with_the_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
