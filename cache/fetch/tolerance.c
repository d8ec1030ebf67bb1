#include "cache/fetch/tolerance.h"

static nsec_t age_of(Ticket ticket, Ticket now)
{
    return ticket == 0 ? FOREVER : now - MIN(ticket, now);
}

Tolerance tolerance_of(Cache *cache, const Query *query, Ticket asked_at)
{
    CachedName cached = names_find(cache->names, query->key, query->generation, asked_at);
    _cleanup_(version_unrefp) Version *known = cached.version;
    nsec_t ttl = query_peer_ttl(query, &cached);
    Ticket floor = trust_floor(cache->trust, query->key, ttl, asked_at);

    /* Another version must also be later news than all that this node has heard, or has shown to a client. */
    Ticket news_floor = MAX(MAX(floor, cached.heard_at), trust_last_shown(cache->trust, query->key));
    Tolerance tolerance = {.limit.max_age = age_of(news_floor, asked_at), .ttl = ttl, .asked_at = asked_at};

    if (known && cached.checked_at != 0) {
        tolerance.limit.known_generation = known->info.generation;
        tolerance.limit.known_metageneration = known->info.metageneration;
        tolerance.limit.known_max_age = age_of(floor, asked_at);
        tolerance.known_at = cached.checked_at;
    }
    return tolerance;
}

Tolerance tolerance_of_probe(Cache *cache, const Query *query, Ticket asked_at)
{
    const char *key = query->probed_key;
    CachedName cached = names_find(cache->names, key, 0, asked_at);
    _cleanup_(version_unrefp) Version *known = cached.version;
    Ticket floor =
        MAX(trust_floor(cache->trust, key, query->object_ttl, asked_at), trust_last_shown(cache->trust, key));
    Tolerance tolerance = {.asked_at = asked_at};

    /* An object that has been seen to be gone may have made way for a folder. */
    floor = MAX(floor, known ? 0 : cached.heard_at);
    if (floor < asked_at && !cached.is_volatile && trust_is_unwritten_below(cache->trust, query->prefix, floor + 1))
        tolerance.limit.known_max_age = age_of(floor, asked_at);
    return tolerance;
}

Ticket tolerance_date(const Cache *cache, const Tolerance *tolerance, const Answer *answer)
{
    bool is_known = age_limit_knows(&tolerance->limit, &answer->info);
    nsec_t max_age = is_known ? tolerance->limit.known_max_age : tolerance->limit.max_age;
    nsec_t age = MIN(answer->age, max_age - MIN(max_age, 1));

    return MAX(trust_date_back(cache->trust, tolerance->asked_at, age), is_known ? tolerance->known_at : 0);
}
