#include "cache/fetch/resolve.h"

#include "base/metrics.h"
#include "cache/disk/index_read.h"
#include "cache/disk/locations.h"
#include "cache/fetch/lookup.h"
#include "cache/fetch/revalidation.h"

/* How long a name that has been seen to change is trusted. */
#define VOLATILE_TTL SECOND

/* The trust that must be left after a stat, for the read that follows it. */
#define STAT_MARGIN (5 * SECOND)

void resolve_begin(Resolve *resolve, CacheWorker *worker, const Query *query)
{
    *resolve = (Resolve){.query = *query, .worker = worker, .arrived_at = trust_now(worker->cache->trust)};
}

void resolve_end(Resolve *resolve)
{
    /* A client may leave between its wake and the next step. */
    if (resolve->lookup)
        resolve->lookup = lookup_unref(resolve->lookup);
    resolve->version = version_unref(resolve->version);
}

void resolve_again(Resolve *resolve)
{
    resolve_end(resolve);
    resolve->query.freshness = (Freshness){0};
    resolve->arrived_at = trust_now(resolve->worker->cache->trust);
}

static nsec_t name_ttl(nsec_t ttl, const CachedName *cached)
{
    return cached->is_volatile && ttl != FOREVER ? MIN(ttl, VOLATILE_TTL) : ttl;
}

/* gcsfs stats, then reads by range with no generation or checksum, so an old size with new bytes is a silently cut
 * file. A stat is trusted only where the read after it is sure to be a hit on the same version. */
static nsec_t stat_ttl(Cache *cache, nsec_t ttl, const CachedName *cached)
{
    Content *content = cached->version->content;

    if (ttl == FOREVER)
        return ttl;
    if (cached->is_volatile || !content_is_small(content) || (content->size > 0 && !block_is_cached(cache, content, 0)))
        return 0;
    return ttl - MIN(STAT_MARGIN, ttl);
}

static nsec_t ttl_of(const Resolve *resolve, const CachedName *cached)
{
    const Query *query = &resolve->query;

    if (!query_is_stat(query))
        return name_ttl(query->freshness.ttl, cached);
    if (!cached->version)
        return query->freshness.ttl == FOREVER ? FOREVER : 0;
    return stat_ttl(resolve->worker->cache, query->freshness.ttl, cached);
}

static nsec_t limit_age(const Query *query, nsec_t ttl)
{
    return query->is_for_peer ? MIN(ttl, query->max_age) : ttl;
}

/* Whether the object of a stat is small and cached is for the peer to judge. */
nsec_t query_peer_ttl(const Query *query, const CachedName *cached)
{
    nsec_t ttl = name_ttl(query->freshness.ttl, cached);

    return limit_age(query, query_is_stat(query) && ttl != FOREVER ? ttl - MIN(STAT_MARGIN, ttl) : ttl);
}

static bool is_fit(const Query *query, const Version *version)
{
    const Slice *blob = query->want == WANT_RESOURCE ? &version->resource : &version->media;

    return blob->size > 0 && (!version->project || (query->project && streq(version->project, query->project)));
}

static bool is_trusted(const Resolve *resolve, Ticket ticket, nsec_t ttl, Ticket now)
{
    return ticket > resolve->arrived_at || trust_is_recent(resolve->worker->cache->trust, ticket, ttl, now);
}

/* When a listing last showed that the version is live. */
static Ticket vouched_at(Cache *cache, const CachedName *cached)
{
    const Version *version = cached->version;
    Ticket listed = MIN(facts_get(cache->facts, FACT_LISTED, version->key, &version->info),
                        facts_get(cache->facts, FACT_READABLE, version->key, NULL));
    Ticket ticket = MAX(listed, facts_get(cache->facts, FACT_REVALIDATED, version->key, &version->info));

    return ticket >= cached->heard_at && trust_is_unwritten(cache->trust, version->key, ticket) ? ticket : 0;
}

static bool believes(Resolve *resolve, const CachedName *cached, nsec_t ttl, Ticket now)
{
    Ticket ticket = cached->checked_at;

    if (!is_trusted(resolve, ticket, ttl, now) && ttl > 0)
        ticket = vouched_at(resolve->worker->cache, cached);
    resolve->checked_at = ticket;
    resolve->is_current = ticket > resolve->arrived_at;
    return is_trusted(resolve, ticket, ttl, now);
}

nsec_t resolve_stat_trust_left(const Resolve *resolve)
{
    Cache *cache = resolve->worker->cache;
    Ticket now = trust_now(cache->trust);
    CachedName cached = names_find(cache->names, resolve->query.key, 0, now);
    _cleanup_(version_unrefp) Version *version = cached.version;

    if (!version || version->content != resolve->version->content || version->info.may_grow)
        return 0;

    nsec_t ttl = stat_ttl(cache, resolve->query.freshness.ttl, &cached);
    Ticket ticket = MAX(cached.checked_at, vouched_at(cache, &cached));
    if (!trust_is_recent(cache->trust, ticket, ttl, now))
        return 0;
    return ttl == FOREVER ? FOREVER : ttl - (now - MIN(ticket, now));
}

static int accept(Resolve *resolve, Version *version)
{
    resolve->version = version_ref(version);
    return 1;
}

/* Whether the bytes that a look-up would bring are all of use, if the version is still the same. */
static bool lacks_first_run(const Resolve *resolve, Content *content)
{
    const Query *query = &resolve->query;
    uint64_t offset = query->is_suffix ? content->size - MIN(content->size, query->length) : query->offset;

    if (offset >= content->size)
        return false;

    uint64_t end = MIN(offset + MIN(query->length, FIRST_RUN_BYTES), content->size);
    for (uint64_t index = offset / BLOCK_BYTES; index * BLOCK_BYTES < end; index++)
        if (block_is_cached(resolve->worker->cache, content, index))
            return false;
    return true;
}

static int recall_object(Resolve *resolve, const CachedName *cached, Ticket now, Need *need)
{
    const Query *query = &resolve->query;
    Version *version = cached->version;

    need->ttl = ttl_of(resolve, cached);
    if (!version) {
        nsec_t ttl = name_ttl(query->freshness.negative_ttl, cached);
        return is_trusted(resolve, cached->checked_at, ttl, now) && !query->project ? ERROR_NOT_FOUND : 0;
    }
    if (!is_fit(query, version)) {
        /* The bytes of an upload are here before the origin has described them. */
        if (need->kind == CALL_BYTES && !lacks_first_run(resolve, version->content))
            need->kind = CALL_HEAD;
        return 0;
    }

    /* Only a stat tells whether it has been finalized. */
    if (version->info.may_grow) {
        *need = (Need){.kind = CALL_RESOURCE};
        return 0;
    }
    if (query->needs_no_check || believes(resolve, cached, limit_age(query, need->ttl), now))
        return accept(resolve, version);

    if (need->ttl > 0 && !cached->is_volatile)
        need->expired_key = query->key;
    if (need->kind == CALL_BYTES && !lacks_first_run(resolve, version->content))
        need->kind = CALL_HEAD;
    resolve->is_rechecking = need->kind != CALL_BYTES && !cached->is_volatile;
    return 0;
}

/* gcsfs asks this with every stat, so the answer "no" lasts as long as the object is trusted. */
static bool is_known_childless(Resolve *resolve, Ticket now, Need *need)
{
    const Query *query = &resolve->query;
    Cache *cache = resolve->worker->cache;
    CachedName cached = names_find(cache->names, query->probed_key, 0, now);
    _cleanup_(version_unrefp) Version *version = cached.version;

    if (!version || (version->project && !(query->project && streq(version->project, query->project))))
        return false;

    nsec_t ttl = name_ttl(query->object_ttl, &cached);
    Ticket ticket = facts_get(cache->facts, FACT_CHILDLESS, query->probed_key, NULL);
    if (ttl > 0 && !cached.is_volatile)
        need->expired_key = query->probed_key;
    need->is_name_trusted = believes(resolve, &cached, ttl, now);
    return need->is_name_trusted && trust_is_recent(cache->trust, ticket, ttl, now) &&
           trust_is_unwritten_below(cache->trust, query->prefix, ticket);
}

static int recall_listing(Resolve *resolve, Ticket now, Need *need)
{
    const Query *query = &resolve->query;
    Cache *cache = resolve->worker->cache;

    need->ttl = query->freshness.ttl;
    if (query->probed_key && is_known_childless(resolve, now, need)) {
        resolve->version = version_new(query->key, &(ObjectInfo){0}, NULL, (Slice){0}, (Slice){0}, (Slice){0});
        return 1;
    }
    if (need->ttl == 0 && !resolve->has_asked)
        return 0;

    CachedName cached = names_find_listing(cache->names, query->key);
    _cleanup_(version_unrefp) Version *listing = cached.version;
    if (listing && slice_equal(slice_of_text(listing->project), slice_of_text(query->project)) &&
        is_trusted(resolve, cached.checked_at, need->ttl, now) &&
        trust_is_unwritten_below(cache->trust, query->prefix, cached.checked_at))
        return accept(resolve, listing);
    return 0;
}

/* Returns 0, and what to ask, unless the answer is known. */
static int recall(Resolve *resolve, Ticket now, Need *ret_need)
{
    static const CallKind kinds[] = {[WANT_BYTES] = CALL_BYTES,
                                     [WANT_HEAD] = CALL_HEAD,
                                     [WANT_RESOURCE] = CALL_RESOURCE,
                                     [WANT_LISTING] = CALL_LISTING};
    const Query *query = &resolve->query;

    *ret_need = (Need){.kind = query->want == WANT_HEAD && query->expects_all ? CALL_BYTES : kinds[query->want]};
    resolve->is_rechecking = false;
    if (query->want == WANT_LISTING)
        return recall_listing(resolve, now, ret_need);

    CachedName cached = names_find(resolve->worker->cache->names, query->key, query->generation, now);
    int r = recall_object(resolve, &cached, now, ret_need);
    version_unref(cached.version);
    return r;
}

/* Returns 0 if what the look-up found does not settle this request. */
static int take_result(Resolve *resolve)
{
    const Query *query = &resolve->query;
    _cleanup_(lookup_unrefp) Lookup *lookup = TAKE_PTR(resolve->lookup);
    const LookupResult *result = lookup_result(lookup);

    resolve->checked_at = result->ticket;
    resolve->is_current = (resolve->owns_lookup && !result->is_dated_back) || result->ticket > resolve->arrived_at;
    if (result->error == ERROR_UNAVAILABLE && !priority_is_awaited(result->priority) &&
        priority_is_awaited(query->priority))
        return 0;
    if (result->error < 0)
        return result->error != ERROR_NOT_FOUND || resolve->is_current ? result->error : 0;
    if (!resolve->is_current && !resolve->owns_lookup)
        return 0;

    Version *version = result->version;
    if (query->want == WANT_LISTING || query->want == WANT_RESOURCE)
        return accept(resolve, version);
    if (version->info.may_grow)
        return result->kind == CALL_RESOURCE ? ERROR_NOT_CACHEABLE : 0;
    return is_fit(query, version) ? accept(resolve, version) : 0;
}

int resolve_step(Resolve *resolve, Task *waiter)
{
    Cache *cache = resolve->worker->cache;
    bool has_waited = resolve->lookup || resolve->has_awaited_listing;
    Need need;

    if (resolve->version)
        return 1;

    resolve->awaits_disk = !resolve->has_asked_for_record && resolve->query.want != WANT_LISTING &&
                           !index_has_name_at_hand(resolve->worker, resolve->query.key, waiter);
    resolve->has_asked_for_record = true;
    if (resolve->awaits_disk)
        return 0;

    int r = resolve->lookup ? take_result(resolve) : 0;
    if (r == 0)
        r = recall(resolve, has_waited ? trust_now(cache->trust) : resolve->arrived_at, &need);
    if (r != 0)
        return r;

    resolve->has_asked = true;
    if (need.expired_key && !resolve->has_awaited_listing && revalidation_await(cache, need.expired_key, waiter)) {
        resolve->has_awaited_listing = true;
        return 0;
    }

    /* A look-up installs its result before it leaves the table, so looking again under the table's lock misses none. */
    LOCK_SCOPE(lookups_lock(cache->lookups, &resolve->query));
    r = recall(resolve, trust_now(cache->trust), &need);
    if (r != 0)
        return r;
    need.is_second_try = has_waited;
    resolve->owns_lookup = lookup_await(resolve->worker, &resolve->query, need, waiter, &resolve->lookup);
    if (!resolve->owns_lookup && !has_waited)
        metric_count(reads_coalesced_total);
    return 0;
}
