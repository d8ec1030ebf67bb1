#include "bench/origin/reply.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/buffer.h"
#include "bench/support/content.h"

#define GENERATION "1700000000000000"
#define CHUNK_SIZE (256 * KIB)
/* How far a stream that was held up may catch up at full speed, as it could within a TCP window. */
#define CATCH_UP_LIMIT (20 * MILLISECOND)

typedef struct Object {
    const char *name;
    uint64_t size;
    Content content;
    char crc32c_base64[9];
} Object;

static _Atomic uint64_t reads_served;
static _Atomic uint64_t bytes_served;

static void sleep_until(nsec_t time)
{
    struct timespec until = {.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};

    if (time > clock_now())
        clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL);
}

static bool find_object(const char *name, Object *ret)
{
    char *rest;
    uint64_t size = strtoull(name, &rest, 10);
    if (size == 0 || *rest != '/' || name[strlen(name) - 1] == '/' || strpbrk(name, "\"\\"))
        return false;

    *ret = (Object){.name = name, .size = size, .content = content_of(name)};
    uint32_t crc = htonl(content_crc32c(ret->content, size));
    EVP_EncodeBlock((unsigned char *)ret->crc32c_base64, (unsigned char *)&crc, sizeof(crc));
    return true;
}

static bool send_json(Wire *wire, const char *head, const char *status, const char *json)
{
    _cleanup_free_ char *reply =
        xasprintf("HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s", status,
                  strlen(json), startswith(head, "HEAD ") ? "" : json);
    return wire_send(wire, reply, strlen(reply));
}

static bool send_resource(Wire *wire, const char *head, const Object *object)
{
    _cleanup_free_ char *json =
        xasprintf("{\"kind\":\"storage#object\",\"bucket\":\"bench\",\"name\":\"%s\",\"size\":\"%" PRIu64 "\","
                  "\"generation\":\"" GENERATION "\",\"metageneration\":\"1\",\"crc32c\":\"%s\","
                  "\"contentType\":\"application/octet-stream\",\"storageClass\":\"STANDARD\","
                  "\"timeCreated\":\"2023-11-14T22:13:20.000Z\",\"updated\":\"2023-11-14T22:13:20.000Z\","
                  "\"timeFinalized\":\"2023-11-14T22:13:20.000Z\"}",
                  object->name, object->size, object->crc32c_base64);
    return send_json(wire, head, "200 OK", json);
}

/* Leaves the bounds alone and returns false if the request has no range. */
static bool parse_range(const char *head, uint64_t size, uint64_t *start, uint64_t *end)
{
    const char *value = head_value(head, "\r\nRange:");
    const char *bounds = value ? startswith(value, "bytes=") : NULL;
    if (!bounds)
        return false;

    if (*bounds == '-') {
        uint64_t suffix = strtoull(bounds + 1, NULL, 10);
        *start = size - MIN(suffix, size);
        return true;
    }
    char *dash;
    *start = strtoull(bounds, &dash, 10);
    if (dash[0] == '-' && dash[1] != '\r') {
        uint64_t last = strtoull(dash + 1, NULL, 10);
        *end = MIN(last, size - 1) + 1;
    }
    return true;
}

static bool send_body(Wire *wire, Content content, uint64_t offset, uint64_t end, uint64_t bytes_per_second)
{
    nsec_t due = clock_now();

    while (offset < end) {
        size_t size = MIN(end - offset, CHUNK_SIZE);
        if (bytes_per_second > 0) {
            nsec_t earliest = clock_now() - CATCH_UP_LIMIT;
            due = MAX(due, earliest) + size * SECOND / bytes_per_second;
            sleep_until(due);
        }
        bytes_served += size;
        if (!wire_send(wire, content_at(content, offset), size))
            return false;
        offset += size;
    }
    return true;
}

static bool send_object(Wire *wire, const char *head, const Object *object, const Pace *pace)
{
    uint64_t read_number = ++reads_served;
    if (pace->stall_every > 0 && read_number % pace->stall_every == 0)
        sleep_until(clock_now() + pace->stall);

    _cleanup_(buffer_clear) Buffer reply = {0};
    uint64_t start = 0, end = object->size;
    if (!parse_range(head, object->size, &start, &end)) {
        buffer_append_text(&reply, "HTTP/1.1 200 OK\r\n");
    } else if (start < end) {
        buffer_printf(&reply, "HTTP/1.1 206 Partial Content\r\nContent-Range: bytes %" PRIu64 "-%" PRIu64, start,
                      end - 1);
        buffer_printf(&reply, "/%" PRIu64 "\r\n", object->size);
    } else {
        buffer_append_text(&reply, "HTTP/1.1 416 Requested range not satisfiable\r\n");
        start = end;
    }
    buffer_printf(&reply,
                  "Content-Length: %" PRIu64 "\r\nContent-Type: application/octet-stream\r\n"
                  "Accept-Ranges: bytes\r\nCache-Control: private, max-age=0\r\n"
                  "Last-Modified: Tue, 14 Nov 2023 22:13:20 GMT\r\nETag: \"%032" PRIx64 "\"\r\n"
                  "x-goog-generation: " GENERATION "\r\nx-goog-metageneration: 1\r\n"
                  "x-goog-storage-class: STANDARD\r\nx-goog-stored-content-encoding: identity\r\n"
                  "x-goog-stored-content-length: %" PRIu64 "\r\nx-goog-hash: crc32c=%s\r\n\r\n",
                  end - start, object->content.start, object->size, object->crc32c_base64);

    if (!wire_send(wire, reply.data, reply.size))
        return false;
    return startswith(head, "HEAD ") || send_body(wire, object->content, start, end, pace->bytes_per_second);
}

bool reply_to(Wire *wire, const char *head, const Pace *pace)
{
    nsec_t due = clock_now() + pace->delay;
    const char *target = startswith(head, "GET ") ?: startswith(head, "HEAD ");
    if (!target)
        return false;

    if (startswith(target, "/_counters ")) {
        _cleanup_free_ char *json =
            xasprintf("{\"reads\":%" PRIu64 ",\"bytes\":%" PRIu64 "}", (uint64_t)reads_served, (uint64_t)bytes_served);
        return send_json(wire, head, "200 OK", json);
    }

    _cleanup_(buffer_clear) Buffer path = {0};
    int path_size = 0;
    char *decoded = curl_easy_unescape(NULL, target, (int)strcspn(target, "? "), &path_size);
    if (!decoded)
        return false;
    buffer_append(&path, decoded, (size_t)path_size);
    curl_free(decoded);

    const char *json_name = startswith(path.data, "/storage/v1/b/bench/o/");
    const char *name =
        json_name ?: startswith(path.data, "/download/storage/v1/b/bench/o/") ?: startswith(path.data, "/bench/");
    Object object;
    bool found = name && find_object(name, &object);

    sleep_until(due);
    if (streq(path.data, "/storage/v1/b/bench/o"))
        return send_json(wire, head, "200 OK", "{\"kind\":\"storage#objects\"}");
    if (!found)
        return send_json(wire, head, "404 Not Found", "{\"error\":{\"code\":404,\"message\":\"Not found\"}}");
    if (json_name && !strstr(target, "alt=media"))
        return send_resource(wire, head, &object);
    return send_object(wire, head, &object, pace);
}
