/* The headers of GCS's reply to a read, and the blob that keeps them. The body stands in for a damaged blob. */
#include "protocol/media.h"
#include "protocol/object.h"
#include "protocol/text.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/message.h"

static void serve(const char *target, const MediaObject *object)
{
    static const Header headers[] = {
        {"Accept-Encoding", "gzip"},
        {"Range", "bytes=1-"},
        {"If-Modified-Since", "Sun, 06 Nov 1994 08:49:37 GMT"},
        {"If-None-Match", "\"e\""},
    };

    for (size_t count = 0; count <= ELEMENTSOF(headers); count++) {
        _cleanup_(request_freep) Request *request = request_parse("GET", target, headers, count);
        MediaAnswer answer = media_decide(request, object);

        if (answer.status != MEDIA_FORWARD)
            media_emit_headers(request, object, &answer, assert_header_is_safe, NULL);
    }
}

static void serve_by_both_apis(const MediaObject *object)
{
    serve("/bucket/name", object);
    serve("/b/bucket/o/name?alt=media", object);
}

static void assert_kept(const Headers *headers, const char *name, const char *kept)
{
    const char *sent = headers_get(headers, name);

    assert(sent ? kept && streq(sent, kept) : !kept);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(message_clear) Message message = message_read(data, size);
    _cleanup_(buffer_clear) Buffer blob = {0};
    ObjectHeaders kept;
    ObjectReply reply;
    uint64_t status;

    serve_by_both_apis(&(MediaObject){UINT64_MAX, UINT64_MAX, UINT64_MAX, message.body, message.body_size});

    if (!parse_number(message.first_word, &status) ||
        object_reply_parse((int)(status % 1000), &message.headers, &reply) < 0)
        return 0;
    assert(reply.offset <= reply.facts.size && reply.length <= reply.facts.size - reply.offset);

    object_headers_pack(&message.headers, &blob);
    assert(object_headers_unpack(blob.data, blob.size, &kept) == 0);
    assert_kept(&message.headers, "Content-Type", kept.content_type);
    assert_kept(&message.headers, "Cache-Control", kept.cache_control);
    assert_kept(&message.headers, "Last-Modified", kept.last_modified);
    assert_kept(&message.headers, "ETag", kept.etag);
    assert(reply.facts.has_crc32c == (kept.crc32c != NULL));
    assert(reply.is_stored_bytes || kept.was_transcoded);
    serve_by_both_apis(
        &(MediaObject){reply.facts.generation, reply.facts.metageneration, reply.facts.size, blob.data, blob.size});
    return 0;
}
