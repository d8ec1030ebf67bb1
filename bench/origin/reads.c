#include "bench/origin/reads.h"

#include <inttypes.h>

#include "bench/origin/counters.h"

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
    uint64_t read_number = ++counters.reads, start = 0, end = object->size;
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

    size_t piece_size = exchange_piece_size();
    for (uint64_t offset = start; offset < end && !streq(exchange->method, "HEAD"); offset += piece_size) {
        size_t size = MIN(end - offset, piece_size);

        counters.bytes += size;
        if (!exchange_send_body(exchange, object_bytes_at(object, offset), size))
            return false;
    }
    return true;
}

bool reply_with_resource(Exchange *exchange, const Object *object)
{
    _cleanup_(buffer_clear) Buffer json = {0};

    object_append_resource(object, NULL, &json);
    return exchange_send_json(exchange, json.data);
}
