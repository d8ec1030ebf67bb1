#include "daemon/http/handlers/stat.h"

#include "daemon/http/handlers/cached.h"
#include "daemon/http/handlers/forward.h"
#include "protocol/resource.h"

static int make_reply(const Exchange *exchange, const Version *version, Reply *reply)
{
    _cleanup_free_ char *base_url = exchange_base_url(exchange);

    return resource_answer(exchange->request, version->resource.data, version->resource.size, base_url, reply);
}

static ReadStatus judge(void *owner, const Version *version, ByteSpan *ret_span)
{
    const Exchange *exchange = owner;
    _cleanup_(reply_clear) Reply reply = {0};

    if (!resource_can_answer(exchange->request, version->resource.data, version->resource.size))
        return READ_NOT_CACHEABLE;
    if (!conditions_are_set(&exchange->request->conditions))
        return READ_READY;
    return make_reply(exchange, version, &reply) < 0 ? READ_NOT_CACHEABLE : cached_judgement(reply.status);
}

static void respond(Exchange *exchange)
{
    _cleanup_(reply_clear) Reply reply = {0};
    ReadStatus status;
    ReadHead head;

    if (!cached_poll(exchange, exchange->state, &status, &head))
        return;
    if (make_reply(exchange, head.version, &reply) < 0) {
        forward_start(exchange);
        return;
    }
    exchange_set_outcome(exchange, head.outcome);
    exchange_send_reply(exchange, &reply);
}

static void finish(Exchange *exchange)
{
    read_close(exchange->state);
}

void stat_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .finish = finish};
    static const ReadClient client = {judge, cached_wake};
    ReadRequest request = cached_request(exchange, READ_STAT);

    exchange_hand_over(exchange, &handler, read_start(exchange->worker, &request, &client, exchange));
}
