#include "protocol/upload.h"
#include "tests/unit/protocol/requests.h"
#include "tests/unit/unit.h"

#define JSON "POST /upload/storage/v1/b/data/o?"
#define CHUNK "PUT /upload/storage/v1/b/data/o?uploadType=resumable&upload_id=1\nContent-Range: "
#define MULTIPART JSON "uploadType=multipart\nContent-Type: multipart/related; boundary=B"
#define UNKNOWN UPLOAD_SIZE_UNKNOWN

static void test_kinds(void **state)
{
    static const struct {
        const char *text;
        UploadKind kind;
    } cases[] = {
        {JSON "uploadType=media&name=n", UPLOAD_WHOLE},
        {JSON "uploadType=media&name=n\nContent-Encoding: gzip", UPLOAD_NONE},
        {MULTIPART, UPLOAD_MULTIPART},
        {JSON "uploadType=resumable\nContent-Encoding: gzip", UPLOAD_OPEN_SESSION},
        {JSON "upload_id=1", UPLOAD_CHUNK},
        {JSON "upload_id=1\nX-HTTP-Method-Override: DELETE", UPLOAD_NONE},
        {"DELETE /upload/storage/v1/b/data/o?upload_id=1", UPLOAD_CANCEL},
        {"PUT /data/n\nContent-Encoding: gzip", UPLOAD_WHOLE},
        {"PUT /data/n?compose", UPLOAD_NONE},
        {"PUT /data/n\nx-goog-copy-source: data/m", UPLOAD_NONE},
        {"POST /data/n\nx-goog-resumable: start", UPLOAD_OPEN_SESSION},
        {"POST /data/n?uploads=", UPLOAD_OPEN_PARTS},
        {"PUT /data/n?uploadId=1&partNumber=10000", UPLOAD_PART},
        {"PUT /data/n?uploadId=1&partNumber=10001", UPLOAD_NONE},
        {"POST /data/n?uploadId=1", UPLOAD_JOIN_PARTS},
        {"GET /data/n?uploadId=1", UPLOAD_NONE},
        {CHUNK "bytes 5-3/*", UPLOAD_NONE},
        {CHUNK "bytes 0-1", UPLOAD_NONE},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++)
        if (upload_describe(request_of(cases[i].text)).kind != cases[i].kind)
            fail_msg("%s", cases[i].text);
}

static void expect_chunk(const char *text, uint64_t offset, uint64_t length, uint64_t total)
{
    Upload upload = upload_describe(request_of(text));

    assert_int_equal(upload.kind, UPLOAD_CHUNK);
    assert_int_equal(upload.offset, offset);
    assert_int_equal(upload.length, length);
    assert_int_equal(upload.total, total);
}

static void test_content_range_of_a_chunk(void **state)
{
    expect_chunk(CHUNK "bytes 5368709120-5368709129/*", 5 * GIB, 10, UNKNOWN);
    expect_chunk(CHUNK "bytes 0-*/*", 0, UNKNOWN, UNKNOWN);
    expect_chunk(CHUNK "bytes */9", 0, 0, 9);
    expect_chunk(CHUNK "bytes 0--1/0", 0, 0, 0);
}

static void gather(void *context, uint64_t offset, const void *data, size_t size)
{
    Buffer *bytes = context;

    assert_int_equal(offset, bytes->size);
    buffer_append(bytes, data, size);
}

/* Expects NULL for a body that is not understood. */
static void expect_payload(const char *body, size_t piece, const char *expected)
{
    _cleanup_(buffer_clear) Buffer bytes = {0};
    _cleanup_(payload_clear) Payload payload;
    const Request *request = request_of(MULTIPART);
    Upload upload = upload_describe(request);

    payload_begin(&payload, request, &upload, gather, &bytes);
    for (size_t done = 0, size = strlen(body); done < size; done += piece)
        payload_add(&payload, body + done, MIN(piece, size - done));
    assert_int_equal(payload_end(&payload), expected != NULL);
    if (expected)
        assert_string_equal(bytes.data ?: "", expected);
}

static void test_multipart_payload_however_it_is_framed_and_cut(void **state)
{
    _cleanup_free_ char *long_data = xasprintf("\n\n%02000d\r\n--", 1);
    const char *const payloads[] = {"", "\r", "\n", "\r\n", long_data};

    for (size_t i = 0; i < ELEMENTSOF(payloads); i++) {
        _cleanup_free_ char *strict = xasprintf("--B\r\n\r\n{}\r\n--B\r\nA: b\r\n\r\n%s\r\n--B--\r\n", payloads[i]);
        _cleanup_free_ char *bare = xasprintf("\n--B\nA: b\n\n{}\n--B\n\n%s\n--B--", payloads[i]);

        for (size_t piece = 1; piece < 4000; piece += 1 + piece / 4) {
            expect_payload(strict, piece, payloads[i]);
            expect_payload(bare, piece, payloads[i]);
        }
    }
}

static void test_multipart_body_that_is_not_understood(void **state)
{
    _cleanup_free_ char *long_head = xasprintf("--B\n\n%270000s\n--B\n\nabc\n--B--", "{}");

    expect_payload("--B\n\n{}\n--B\n\nabc", 9, NULL);
    expect_payload("--B\n\n{}\n--B--", 9, NULL);
    expect_payload(long_head, 9000, NULL);
}

static void test_commit_needs_generation_size_and_crc(void **state)
{
#define SIZE_AND_CRC "Content-Length: 0\nx-goog-stored-content-length: 9\nx-goog-hash: crc32c=4waSgw==\n"
    static const char json[] = "{\"name\":\"n\",\"generation\":\"7\",\"metageneration\":\"1\",\"size\":\"9\"}";
    ObjectFacts facts;

    assert_true(upload_read_commit(API_XML, 200, headers_of(SIZE_AND_CRC "x-goog-generation: 7"), NULL, 0, &facts));
    assert_true(facts.generation == 7 && facts.size == 9 && facts.crc32c == 0xE3069283);
    assert_false(upload_read_commit(API_XML, 308, headers_of(SIZE_AND_CRC "x-goog-generation: 7"), NULL, 0, &facts));
    assert_false(upload_read_commit(API_XML, 200, headers_of(SIZE_AND_CRC), NULL, 0, &facts));
    assert_false(upload_read_commit(API_JSON, 200, headers_of(""), json, strlen(json), &facts));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_kinds),
        cmocka_unit_test(test_content_range_of_a_chunk),
        cmocka_unit_test(test_multipart_payload_however_it_is_framed_and_cut),
        cmocka_unit_test(test_multipart_body_that_is_not_understood),
        cmocka_unit_test(test_commit_needs_generation_size_and_crc),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
