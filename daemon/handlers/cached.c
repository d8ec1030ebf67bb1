#include "daemon/handlers/cached.h"

#include "daemon/handlers/forward.h"
#include "daemon/worker.h"
#include "protocol/limits.h"

const Policy *cached_policy(const Exchange *exchange, const char *key)
{
    const Policy *policy = settings_policy(exchange->worker->service->settings, key);
    return policy->cache ? policy : NULL;
}

Query cached_query(const Request *request, const Policy *policy, Want want)
{
    return (Query){want, request->key, request->billing_project, request->generation,
                   .freshness = {policy->metadata_ttl, policy->negative_ttl}};
}

static void wake(Task *task)
{
    exchange_wake(CONTAINER_OF(task, Cached, waiter)->exchange);
}

void cached_begin(Cached *cached, Exchange *exchange, const Query *query)
{
    cached->exchange = exchange;
    cached->waiter = (Task){.run = wake, .loop = exchange->worker->loop};
    resolve_begin(&cached->resolve, exchange->worker->lane, query);
}

const Version *cached_resolve(Cached *cached)
{
    int r = resolve_step(&cached->resolve, &cached->waiter);

    if (r < 0)
        cached_fail(cached, r);
    return r > 0 ? cached->resolve.version : NULL;
}

bool cached_needs_check(const Cached *cached, int status)
{
    return status == 412 || (status == 304 && cached->resolve.query.freshness.ttl != FOREVER);
}

bool cached_check_again(Cached *cached)
{
    if (cached->resolve.is_current)
        return false;
    resolve_again(&cached->resolve);
    return true;
}

const char *cached_status(const Cached *cached)
{
    return cached->resolve.has_asked ? STATUS_MISS : STATUS_HIT;
}

static Refusal describe(int error)
{
    switch (error) {
    case -EBADMSG:
        return (Refusal){502, "The bytes that GCS sent do not match the object's CRC32C."};
    case -EILSEQ:
        return (Refusal){409, "A download of this object has just failed its CRC32C. Read it again from the start."};
    case -ENOBUFS:
        return (Refusal){503, "gcscache has no memory free for this read."};
    case -ECANCELED:
        return (Refusal){503, "gcscache is stopping."};
    default:
        return (Refusal){503, "gcscache cannot get an answer from GCS. Its log has the cause."};
    }
}

void cached_fail(Cached *cached, int error)
{
    Exchange *exchange = cached->exchange;
    Reply reply = {0};

    /* GCS words its own refusals, and may accept the client's token. A writer that keeps getting in between a check
     * and its fetch cannot overtake a single request. */
    if (error == -EACCES || error == -ESTALE || (error == -ENOENT && !exchange->request->key)) {
        forward_start(exchange);
        return;
    }
    if (error == -ENOENT)
        reply_not_found(exchange->request, &reply);
    else
        reply_error(exchange->request, describe(error).status, describe(error).message, &reply);
    exchange_send_reply(exchange, &reply, error == -ENOENT ? cached_status(cached) : STATUS_MISS);
}
