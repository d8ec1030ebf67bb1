#include "bench/origin/counters.h"

#include <inttypes.h>

Counters counters;

bool reply_with_counters(Exchange *exchange)
{
    _cleanup_free_ char *json =
        xasprintf("{\"requests\":%" PRIu64 ",\"throttled\":%" PRIu64 ",\"listings\":%" PRIu64 ",\"reads\":%" PRIu64
                  ",\"bytes\":%" PRIu64 "}",
                  (uint64_t)counters.requests, (uint64_t)counters.throttled, (uint64_t)counters.listings,
                  (uint64_t)counters.reads, (uint64_t)counters.bytes);

    exchange->arrived = 0;
    return exchange_send_head(exchange, "200 OK", "", strlen(json)) && wire_send(exchange->wire, json, strlen(json));
}
