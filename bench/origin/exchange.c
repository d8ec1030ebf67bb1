#include "bench/origin/exchange.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/buffer.h"
#include "bench/origin/limits.h"

#define XML_TYPE "Content-Type: application/xml\r\n"
#define JSON_TYPE "Content-Type: application/json\r\n"

static void sleep_until(nsec_t time)
{
    struct timespec until = {.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};

    if (time > clock_now())
        clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL);
}

static void keep_pace(Exchange *exchange, size_t size)
{
    if (exchange->pace->bytes_per_second == 0)
        return;

    nsec_t earliest = clock_now() - CATCH_UP_MAX;
    exchange->body_due = MAX(exchange->body_due, earliest) + size * SECOND / exchange->pace->bytes_per_second;
    sleep_until(exchange->body_due);
}

static char *decode(const char *text, size_t size)
{
    char *decoded = size > 0 ? curl_easy_unescape(NULL, text, (int)size, NULL) : NULL;
    char *copy = xstrdup(decoded ?: "");

    curl_free(decoded);
    return copy;
}

static bool parse_head(Exchange *exchange)
{
    const char *target = strchr(exchange->head, ' ');
    if (!target || sscanf(exchange->head, "%7s", exchange->method) != 1)
        return false;

    size_t path_size = strcspn(++target, "? ");
    exchange->path = decode(target, path_size);
    exchange->query = xstrndup(target + path_size, strcspn(target + path_size, " "));
    exchange->body_left = strtoull(head_value(exchange->head, "\r\nContent-Length:") ?: "0", NULL, 10);
    exchange->arrived = exchange->body_due = clock_now();
    return exchange->early_body_size <= exchange->body_left;
}

bool exchange_receive_head(Exchange *exchange)
{
    char *head = exchange->head, *blank_line = NULL;
    size_t size = 0;

    while (!blank_line) {
        ssize_t received = wire_receive(exchange->wire, head + size, WIRE_HEAD_LIMIT - 1 - size);
        if (received < 0)
            return false;
        size += (size_t)received;
        head[size] = '\0';
        blank_line = strstr(head, "\r\n\r\n");
    }
    blank_line[2] = '\0';
    exchange->early_body = blank_line + 4;
    exchange->early_body_size = size - (size_t)(exchange->early_body - head);
    return parse_head(exchange);
}

void exchange_clear(Exchange *exchange)
{
    free(exchange->path);
    free(exchange->query);
}

char *exchange_parameter(const Exchange *exchange, const char *name)
{
    for (const char *separator = exchange->query; *separator; separator += 1 + strcspn(separator + 1, "&")) {
        const char *rest = startswith(separator + 1, name);

        if (rest && *rest == '=')
            return decode(rest + 1, strcspn(rest + 1, "&"));
    }
    return NULL;
}

size_t exchange_receive_body(Exchange *exchange, char *data)
{
    size_t wanted = MIN(exchange->body_left, CHUNK_SIZE), size = exchange->early_body_size;

    memcpy(data, exchange->early_body, size);
    exchange->early_body_size = 0;
    while (size < wanted) {
        ssize_t received = wire_receive(exchange->wire, data + size, wanted - size);
        if (received < 0)
            return 0;
        size += (size_t)received;
    }
    keep_pace(exchange, size);
    exchange->body_left -= size;
    exchange->arrived = clock_now();
    return size;
}

bool exchange_send_head(Exchange *exchange, const char *status, const char *headers, uint64_t body_size)
{
    _cleanup_free_ char *head =
        xasprintf("HTTP/1.1 %s\r\nContent-Length: %" PRIu64 "\r\n%s\r\n", status, body_size, headers);

    sleep_until(exchange->arrived + exchange->pace->delay);
    exchange->body_started = exchange->body_due = clock_now();
    return wire_send(exchange->wire, head, strlen(head));
}

size_t exchange_piece_size(void)
{
    size_t size = link_piece_size();

    return size > 0 ? MIN(size, CHUNK_SIZE) : CHUNK_SIZE;
}

bool exchange_send_body(Exchange *exchange, const char *data, size_t size)
{
    keep_pace(exchange, size);
    if (link_piece_size() > 0)
        sleep_until(link_book(size, exchange->body_started));
    return wire_send(exchange->wire, data, size);
}

bool exchange_send_text(Exchange *exchange, const char *status, const char *headers, const char *text)
{
    size_t size = strlen(text), piece_size = exchange_piece_size();
    bool usable = exchange_send_head(exchange, status, headers, size);

    for (size_t offset = 0; usable && offset < size && !streq(exchange->method, "HEAD"); offset += piece_size)
        usable = exchange_send_body(exchange, text + offset, MIN(size - offset, piece_size));
    return usable;
}

bool exchange_send_json(Exchange *exchange, const char *json)
{
    return exchange_send_text(exchange, "200 OK", JSON_TYPE, json);
}

bool exchange_send_error(Exchange *exchange, const char *status)
{
    _cleanup_free_ char *json = xasprintf("{\"error\":{\"code\":%.3s,\"message\":\"%s\"}}", status, status);

    return exchange_send_text(exchange, status, JSON_TYPE, json) && exchange->body_left == 0;
}

bool exchange_send_throttled(Exchange *exchange)
{
    static const char xml[] = "<?xml version='1.0' encoding='UTF-8'?><Error><Code>SlowDown</Code></Error>";
    static const char json[] = "{\"error\":{\"code\":429,\"errors\":[{\"reason\":\"rateLimitExceeded\"}]}}";
    bool is_xml = startswith(exchange->path, "/bench/");
    _cleanup_(buffer_clear) Buffer headers = {0};

    buffer_append_text(&headers, is_xml ? XML_TYPE : JSON_TYPE);
    if (exchange->pace->retry_after > 0)
        buffer_printf(&headers, "Retry-After: %" PRIu64 "\r\n", exchange->pace->retry_after);
    return exchange_send_text(exchange, "429 Too Many Requests", headers.data, is_xml ? xml : json) &&
           exchange->body_left == 0;
}
