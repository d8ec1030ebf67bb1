#include "bench/origin/reads.h"

#include <inttypes.h>
#include <stdatomic.h>

#define PAGE_OBJECTS 1000

static _Atomic uint64_t reads_served;
static _Atomic uint64_t bytes_served;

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

bool reply_with_bytes(Exchange *exchange, const Object *object)
{
    uint64_t read_number = ++reads_served, start = 0, end = object->size;
    if (exchange->pace->stall_every > 0 && read_number % exchange->pace->stall_every == 0)
        exchange->arrived += exchange->pace->stall;

    bool is_partial = parse_range(exchange->head, object->size, &start, &end);
    if (start >= end)
        return exchange_send_error(exchange, "416 Requested range not satisfiable");

    _cleanup_(buffer_clear) Buffer headers = {0};
    object_append_headers(object, &headers);
    if (is_partial)
        buffer_printf(&headers, "Content-Range: bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64 "\r\n", start, end - 1,
                      object->size);
    if (!exchange_send_head(exchange, is_partial ? "206 Partial Content" : "200 OK", headers.data, end - start))
        return false;

    for (uint64_t offset = start; offset < end && !streq(exchange->method, "HEAD"); offset += CHUNK_SIZE) {
        size_t size = MIN(end - offset, CHUNK_SIZE);

        bytes_served += size;
        if (!exchange_send_body(exchange, content_at(object->content, offset), size))
            return false;
    }
    return true;
}

bool reply_with_resource(Exchange *exchange, const Object *object)
{
    _cleanup_(buffer_clear) Buffer json = {0};

    object_append_resource(object, &json);
    return exchange_send_json(exchange, json.data);
}

bool reply_with_listing(Exchange *exchange)
{
    _cleanup_free_ char *prefix = exchange_parameter(exchange, "prefix");
    _cleanup_free_ char *token = exchange_parameter(exchange, "pageToken");
    _cleanup_(buffer_clear) Buffer json = {0};
    uint64_t count = 0, first = strtoull(token ?: "0", NULL, 10);
    const char *rest = prefix ? object_skip_folder(prefix, &count) : NULL;
    if (!rest || *rest)
        count = 0;
    uint64_t end = MIN(count, first + PAGE_OBJECTS);

    buffer_append_text(&json, "{\"kind\":\"storage#objects\"");
    if (end < count)
        buffer_printf(&json, ",\"nextPageToken\":\"%" PRIu64 "\"", end);
    for (uint64_t number = first; number < end; number++) {
        _cleanup_free_ char *name = xasprintf("%s%06" PRIu64, prefix, number);
        Object object;

        if (!object_find(name, &object))
            return exchange_send_error(exchange, "400 Bad prefix");
        buffer_append_text(&json, number == first ? ",\"items\":[" : ",");
        object_append_resource(&object, &json);
    }
    buffer_append_text(&json, first < end ? "]}" : "}");
    return exchange_send_json(exchange, json.data);
}

bool reply_with_counters(Exchange *exchange)
{
    _cleanup_free_ char *json =
        xasprintf("{\"reads\":%" PRIu64 ",\"bytes\":%" PRIu64 "}", (uint64_t)reads_served, (uint64_t)bytes_served);

    exchange->arrived = 0;
    return exchange_send_json(exchange, json);
}
