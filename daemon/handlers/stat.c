#include "daemon/handlers/stat.h"

#include "daemon/handlers/cached.h"
#include "daemon/handlers/forward.h"
#include "protocol/resource.h"

static void respond(Exchange *exchange)
{
    Cached *cached = exchange->state;
    _cleanup_free_ char *base_url = xasprintf("http://%s", exchange->host);

    for (const Version *version; (version = cached_resolve(cached));) {
        _cleanup_(reply_clear) Reply reply = {0};

        int r = resource_answer(exchange->request, version->resource.data, version->resource.size, base_url, &reply);
        if ((r < 0 || cached_needs_check(cached, reply.status)) && cached_check_again(cached))
            continue;
        if (r < 0)
            forward_start(exchange);
        else
            exchange_send_reply(exchange, &reply, cached_status(cached));
        return;
    }
}

static void finish(Exchange *exchange)
{
    Cached *cached = exchange->state;

    resolve_end(&cached->resolve);
    free(cached);
}

void stat_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .finish = finish};
    const Request *request = exchange->request;
    const Policy *policy = cached_policy(exchange, request->key);

    if (!policy) {
        forward_start(exchange);
        return;
    }

    Cached *cached = xnew(Cached);
    Query query = cached_query(request, policy, WANT_RESOURCE);
    query.full_projection = request->full_projection;
    cached_begin(cached, exchange, &query);
    exchange_hand_over(exchange, &handler, cached);
}
