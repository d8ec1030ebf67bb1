#include "daemon/handlers/listing.h"

#include "daemon/handlers/cached.h"
#include "daemon/handlers/forward.h"
#include "protocol/links.h"
#include "protocol/listing.h"

typedef struct Listing {
    Cached cached;
    char *key, *prefix, *probed_key;
} Listing;

static void respond(Exchange *exchange)
{
    Listing *listing = exchange->state;
    const Version *version = cached_resolve(&listing->cached);

    if (!version)
        return;

    _cleanup_free_ char *base_url = xasprintf("http://%s", exchange->host);
    Reply reply = {.status = 200};
    if (version->resource.size > 0)
        links_rewrite_json(version->resource.data, version->resource.size, base_url, &reply.body);
    else if (exchange->request->pretty_print)
        buffer_append_text(&reply.body, "{\n  \"kind\": \"storage#objects\"\n}\n");
    else
        buffer_append_text(&reply.body, "{\"kind\":\"storage#objects\"}");
    headers_add(&reply.headers, "Content-Type", "application/json; charset=UTF-8");
    headers_add(&reply.headers, "Cache-Control", "private, max-age=0, must-revalidate, no-transform");
    exchange_send_reply(exchange, &reply, cached_status(&listing->cached));
    resolve_end(&listing->cached.resolve);
}

static void finish(Exchange *exchange)
{
    Listing *listing = exchange->state;

    resolve_end(&listing->cached.resolve);
    free(listing->key);
    free(listing->prefix);
    free(listing->probed_key);
    free(listing);
}

void listing_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .finish = finish};
    const Request *request = exchange->request;
    ListingQuery asked = listing_query(request);
    _cleanup_free_ char *prefix = xasprintf("%s/%s", request->bucket, asked.prefix);
    const Policy *policy = cached_policy(exchange, prefix);

    if (!policy) {
        forward_start(exchange);
        return;
    }

    Listing *listing = xnew(Listing);
    listing->key = listing_cache_key(request);
    listing->probed_key = asked.is_directory_probe ? xstrndup(prefix, strlen(prefix) - 1) : NULL;
    listing->prefix = TAKE_PTR(prefix);

    const Policy *object_policy = listing->probed_key ? cached_policy(exchange, listing->probed_key) : policy;
    cached_begin(&listing->cached, exchange,
                 &(Query){WANT_LISTING, listing->key, request->billing_project, .freshness.ttl = policy->list_ttl,
                          .target = request->upstream_target, .prefix = listing->prefix,
                          .probed_key = listing->probed_key,
                          .object_ttl = object_policy ? object_policy->metadata_ttl : 0});
    exchange_hand_over(exchange, &handler, listing);
}
