#include "bench/origin/uploads.h"

#include <inttypes.h>
#include <pthread.h>

#include "base/checksum.h"
#include "base/lock.h"

/* A part's ETag holds its CRC32C and size, so the list of parts is all the state that an upload needs. */
#define ETAG_MARK "crc-"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *staged_name;
static Object staged;

static bool receive_text(Exchange *exchange, Buffer *text)
{
    _cleanup_free_ char *data = xmalloc(CHUNK_SIZE);

    buffer_append_text(text, " ");
    for (size_t size; exchange->body_left > 0 && (size = exchange_receive_body(exchange, data)) > 0;)
        buffer_append(text, data, size);
    return exchange->body_left == 0;
}

bool take_object(Exchange *exchange, const Object *object)
{
    _cleanup_free_ char *data = xmalloc(CHUNK_SIZE);
    _cleanup_(buffer_clear) Buffer headers = {0};

    if (exchange->body_left != object->size)
        return exchange_send_error(exchange, "400 Wrong size");
    while (exchange->body_left > 0) {
        uint64_t offset = object->size - exchange->body_left;
        size_t size = exchange_receive_body(exchange, data);

        if (size == 0 || !content_matches(object->content, offset, data, size))
            return exchange_send_error(exchange, "400 Wrong bytes");
    }
    object_append_headers(object, &headers);
    return exchange_send_text(exchange, "200 OK", headers.data, "");
}

static bool take_part(Exchange *exchange)
{
    _cleanup_free_ char *data = xmalloc(CHUNK_SIZE);
    uint64_t total = exchange->body_left;
    uint32_t crc = 0;

    for (size_t size; exchange->body_left > 0 && (size = exchange_receive_body(exchange, data)) > 0;)
        crc = crc32c(crc, data, size);
    _cleanup_free_ char *headers = xasprintf("ETag: \"" ETAG_MARK "%" PRIu32 "-%" PRIu64 "\"\r\n", crc, total);
    return exchange->body_left == 0 && exchange_send_text(exchange, "200 OK", headers, "");
}

static bool join_parts(Exchange *exchange, const char *name)
{
    _cleanup_(buffer_clear) Buffer list = {0};
    if (!receive_text(exchange, &list))
        return false;

    LOCK_SCOPE(&lock);
    free(staged_name);
    staged_name = xstrdup(name);
    staged = (Object){.name = staged_name};
    for (char *text = list.data; (text = strstr(text, ETAG_MARK));) {
        uint32_t crc = (uint32_t)strtoull(text + strlen(ETAG_MARK), &text, 10);
        uint64_t size = *text == '-' ? strtoull(text + 1, &text, 10) : 0;

        staged.crc32c = crc32c_shift(staged.crc32c, size) ^ crc;
        staged.size += size;
    }
    return exchange_send_text(exchange, "200 OK", "", "<CompleteMultipartUploadResult/>");
}

static bool describe_staged(Exchange *exchange, const char *name)
{
    _cleanup_(buffer_clear) Buffer headers = {0};
    LOCK_SCOPE(&lock);

    if (!staged_name || !streq(name, staged_name))
        return exchange_send_error(exchange, "404 Not found");
    object_append_headers(&staged, &headers);
    return exchange_send_head(exchange, "200 OK", headers.data, staged.size);
}

bool reply_about_staged(Exchange *exchange, const char *name)
{
    if (streq(exchange->method, "PUT"))
        return take_part(exchange);
    if (streq(exchange->query, "?uploads"))
        return exchange_send_text(
            exchange, "200 OK", "",
            "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>");
    if (streq(exchange->method, "POST"))
        return join_parts(exchange, name);
    if (streq(exchange->method, "HEAD"))
        return describe_staged(exchange, name);
    return exchange_send_error(exchange, "404 Not found");
}

bool compose_from_staged(Exchange *exchange, const Object *object)
{
    _cleanup_(buffer_clear) Buffer request = {0};
    _cleanup_(buffer_clear) Buffer resource = {0};
    if (!receive_text(exchange, &request))
        return false;

    LOCK_SCOPE(&lock);
    if (!staged_name || !strstr(request.data, staged_name) || staged.size != object->size ||
        staged.crc32c != object->crc32c)
        return exchange_send_error(exchange, "400 Wrong bytes");
    object_append_resource(object, NULL, &resource);
    return exchange_send_json(exchange, resource.data);
}
