#include "cache/fetch/lookup.h"

#include <inttypes.h>

#include "base/metrics.h"
#include "cache/fetch/fill.h"
#include "cache/fetch/pages.h"
#include "cache/fetch/revalidation.h"
#include "cache/fetch/tolerance.h"

#define WHOLE_BLOCK_LOOKUPS_MIN 32
#define SHORTEST_LOOKUP_BYTES (256 * KIB)

struct Lookup {
    _Atomic unsigned references;
    CacheWorker *worker;
    Query query; /* With strings of its own. */
    Call call;
    Run run;
    Ticket started_at;
    LookupResult result;
    bool is_settled;
    bool is_second_try;
    size_t promised_blocks;
    bool is_shortened;
    NameRange *range;

    /* Only in a group. */
    Tolerance tolerance;
    nsec_t checked_ttl; /* Above 0 if it checks a cached name that a listing could vouch for. */
    Version *known;     /* That the expected answer describes, or NULL. */
    Answer expected;

    /* Under the shard's lock. */
    char *identity;
    bool is_listed, is_promoted;
    Task promotion; /* Holds a reference. */
    TaskList waiters;
    UT_hash_handle hh;
};

typedef struct Shard {
    _Alignas(64) Lock lock;
    Lookup *table;
} Shard;

struct Lookups {
    Shard shards[SHARD_COUNT];
    _Atomic size_t promised_blocks; /* Of read-ahead's share, to clients' look-ups that await their answers. */
    _Atomic size_t shortened;
};

Lookups *lookups_new(void)
{
    return memset(xaligned_alloc(64, sizeof(Lookups)), 0, sizeof(Lookups));
}

size_t lookups_shortened(const Lookups *lookups)
{
    return lookups->shortened;
}

static Shard *shard_for(Lookups *lookups, const Query *query)
{
    return &lookups->shards[shard_of(hash64(query->key, strlen(query->key), 0))];
}

Lock *lookups_lock(Lookups *lookups, const Query *query)
{
    return &shard_for(lookups, query)->lock;
}

const LookupResult *lookup_result(const Lookup *lookup)
{
    return &lookup->result;
}

static const char *copy_text(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

Lookup *lookup_unref(Lookup *lookup)
{
    if (--lookup->references > 0)
        return NULL;

    const Query *query = &lookup->query;
    const char *texts[] = {query->key, query->project, query->target, query->prefix, query->probed_key};
    for (size_t i = 0; i < ELEMENTSOF(texts); i++)
        free((char *)texts[i]);
    version_unref(lookup->result.version);
    version_unref(lookup->known);
    free(lookup->identity);
    free(lookup);
    return NULL;
}

static void unlist(Shard *shard, Lookup *lookup)
{
    if (lookup->is_listed && shard->table)
        HASH_DELETE(hh, shard->table, lookup);
    lookup->is_listed = false;
}

static void settle(Lookup *lookup, ReadError error)
{
    Cache *cache = lookup->worker->cache;
    Shard *shard = shard_for(cache->lookups, &lookup->query);

    lookup->is_settled = true;
    cache->lookups->promised_blocks -= lookup->promised_blocks;
    cache->lookups->shortened -= lookup->is_shortened;
    if (lookup->query.want != WANT_LISTING)
        names_end_lookup(cache->names, lookup->query.key);
    lookup->result.error = error;
    if (lookup->range)
        revalidation_end_check(lookup->worker, lookup->range, error, lookup->call.kind != CALL_LISTING);

    LOCK_SCOPE(&shard->lock);
    unlist(shard, lookup);
    task_list_post_all(&lookup->waiters);
}

typedef struct Claim {
    Lookup *lookup;
    const Answer *answer;
} Claim;

/* Takes the answer's blocks that there is room and use for, before another reader can set out to fetch them too. */
static void claim_blocks(Version *version, void *context)
{
    Lookup *lookup = ((Claim *)context)->lookup;
    const Answer *answer = ((Claim *)context)->answer;
    uint64_t end = answer->offset + answer->length, size = answer->info.size;
    uint64_t wanted_from = lookup->query.is_suffix ? size - MIN(size, lookup->query.length) : answer->offset;
    Run *run = &lookup->run;

    run_begin_at(run, version, MAX(DIV_ROUND_UP(answer->offset, BLOCK_BYTES), wanted_from / BLOCK_BYTES),
                 priority_is_awaited(lookup->query.priority));
    run->position = answer->offset;
    if (lookup->query.is_for_peer)
        run->share = SHARE_PEERS;
    while (run->count < RUN_BLOCKS_MAX && run_end_offset(run) < end &&
           MIN(run_end_offset(run) + BLOCK_BYTES, size) <= end && run_extend(run, lookup->worker->cache) == 0)
        ;
    if (lookup->query.priority == PRIORITY_GUESS)
        run_count_as_ahead(run);
}

static Version *install(Lookup *lookup, const Answer *answer)
{
    const Query *query = &lookup->query;
    OriginResult result = {query->key,
                           query->project,
                           query->generation,
                           lookup->result.ticket,
                           .info = answer ? &answer->info : NULL,
                           .is_volatile = answer && answer->is_volatile,
                           .context = &(Claim){lookup, answer}};

    if (lookup->call.kind == CALL_BYTES)
        result.prepare = claim_blocks;
    if (answer)
        *(lookup->call.kind == CALL_RESOURCE ? &result.resource : &result.media) = answer->blob;
    return names_install(lookup->worker->cache->names, &result);
}

static Version *install_listing(Lookup *lookup, const Answer *answer)
{
    const Query *query = &lookup->query;
    Cache *cache = lookup->worker->cache;
    Ticket ticket = lookup->result.ticket;
    Version *listing =
        version_new(query->key, &(ObjectInfo){0}, NULL, slice_of_text(query->project), (Slice){0}, answer->blob);

    if (query->freshness.ttl > 0 || lookup->is_second_try)
        names_keep_listing(cache->names, query->key, listing, ticket);
    if (query->probed_key)
        facts_put(cache->facts, FACT_CHILDLESS, query->probed_key, NULL, answer->page.is_empty ? ticket : 0);
    if (query->probed_key && cache->peers && !answer->page.is_empty)
        trust_note_shown(cache->trust, query->probed_key);
    for (size_t i = 0; cache->peers && i < answer->page.count; i++)
        trust_note_shown(cache->trust, answer->page.objects[i].key);
    page_learn(cache, &answer->page, FACT_LISTED, query->project, ticket);
    return listing;
}

/* In a group, a folder's owner lists it for all. That does not pay where folders are small, which shows in checks that
 * reach GCS and are the first in their folder. Only those count towards a listing of this node's own. */
static void count_lone_check(Lookup *lookup)
{
    const Call *call = &lookup->call;
    Cache *cache = lookup->worker->cache;
    Ticket neighbour_read_at = facts_get(cache->facts, FACT_READABLE, call->key, NULL);

    if (!call->is_from_peer &&
        !trust_is_recent(cache->trust, neighbour_read_at, lookup->checked_ttl, lookup->started_at))
        lookup->range = revalidation_begin_check(lookup->worker, call->key, call->project, lookup->checked_ttl, false);
}

static uint64_t on_answer(Call *call, const Answer *answer)
{
    Lookup *lookup = CONTAINER_OF(call, Lookup, call);

    if (answer->age > 0) {
        lookup->result.ticket = tolerance_date(lookup->worker->cache, &lookup->tolerance, answer);
        lookup->result.is_dated_back = lookup->result.ticket < lookup->started_at;
    }
    if (lookup->checked_ttl > 0)
        count_lone_check(lookup);
    if (call->kind == CALL_LISTING)
        lookup->result.version = install_listing(lookup, answer);
    else {
        lookup->result.version = install(lookup, answer);
        facts_put(lookup->worker->cache->facts, FACT_READABLE, call->key, NULL, lookup->result.ticket);
    }

    uint64_t wanted = lookup->run.count > 0 ? run_end_offset(&lookup->run) - answer->offset : 0;
    settle(lookup, 0);
    return wanted;
}

static void on_data(Call *call, const void *data, size_t size)
{
    Lookup *lookup = CONTAINER_OF(call, Lookup, call);

    run_receive(&lookup->run, lookup->worker, call, data, size);
}

static void *find_place(Call *call)
{
    return run_place(&CONTAINER_OF(call, Lookup, call)->run);
}

static void note_failure(Lookup *lookup, ReadError error)
{
    const Query *query = &lookup->query;
    Cache *cache = lookup->worker->cache;

    if (query->want == WANT_LISTING)
        return;
    if (error == ERROR_DENIED)
        facts_put(cache->facts, FACT_READABLE, query->key, NULL, 0);

    /* A wrong guess must not make negative-ttl hide an object that no client has asked for yet. */
    if (error == ERROR_NOT_FOUND && priority_is_awaited(query->priority))
        install(lookup, NULL);
    else if (error == ERROR_NOT_FOUND || error == ERROR_DENIED || error == ERROR_NOT_CACHEABLE)
        names_expire(cache->names, query->key, query->generation);
}

static void on_done(Call *call, ReadError error)
{
    Lookup *lookup = CONTAINER_OF(call, Lookup, call);
    CacheWorker *worker = lookup->worker;

    if (!lookup->is_settled && error == ERROR_BAD_RANGE && call->kind == CALL_BYTES) {
        call->kind = CALL_HEAD;
        worker->origin->start(worker->origin, call);
        return;
    }
    if (!lookup->is_settled) {
        note_failure(lookup, error);
        settle(lookup, error < 0 ? error : ERROR_UNAVAILABLE);
    }
    if (lookup->run.version)
        run_end(&lookup->run, worker,
                error == ERROR_UNAVAILABLE && !priority_is_awaited(call->priority) ? ERROR_ABANDONED : error);
    lookup_unref(lookup);
    worker->operations--;
}

/* Bytes that find no memory when they arrive are thrown away. So among many clients a look-up asks for one block, and
 * among more than the pool can take, only for enough to bring a small object whole. */
static uint64_t promise_first_run(Lookup *lookup)
{
    const size_t extra = FIRST_RUN_BYTES / BLOCK_BYTES - 1;
    Cache *cache = lookup->worker->cache;
    size_t promised = cache->lookups->promised_blocks;

    if (!priority_is_awaited(lookup->query.priority) || lookup->query.length <= BLOCK_BYTES)
        return FIRST_RUN_BYTES;
    if (promised == 0 || promised + extra <= pool_share_left(cache->pool, SHARE_READ_AHEAD) / 2) {
        cache->lookups->promised_blocks += lookup->promised_blocks = extra;
        return FIRST_RUN_BYTES;
    }

    size_t whole_blocks = MAX(pool_share_limit(cache->pool, SHARE_READ_AHEAD), WHOLE_BLOCK_LOOKUPS_MIN);
    lookup->is_shortened = true;
    return ++cache->lookups->shortened <= whole_blocks ? BLOCK_BYTES : SHORTEST_LOOKUP_BYTES;
}

static void choose_range(Call *call, const Query *query, uint64_t bytes_max)
{
    uint64_t length = MIN(query->length, FIRST_RUN_BYTES), lead = query->offset % BLOCK_BYTES;

    if (query->is_suffix) {
        /* Where its first block begins is not known yet. */
        call->is_suffix = true;
        call->length = length + BLOCK_BYTES - 1;
    } else {
        call->offset = query->offset - lead;
        call->length = MIN(MAX(ROUND_UP(lead + length, BLOCK_BYTES), BLOCK_BYTES), bytes_max);
    }
    if (call->offset > INT64_MAX - FIRST_RUN_BYTES || (query->is_suffix && query->length > FIRST_RUN_BYTES))
        call->kind = CALL_HEAD;
}

/* In a group, a look-up stays within one stripe. One for the live version goes to the name's owner, which has only the
 * first. */
static bool can_bring_bytes_in_group(const Query *query)
{
    return !query->is_suffix && (!query->is_for_peer || query->length > 0) &&
           (query->generation != 0 || stripe_at(query->offset) == 0);
}

static void fit_to_group(Lookup *lookup)
{
    const Query *query = &lookup->query;
    Call *call = &lookup->call;

    lookup->tolerance = tolerance_of(lookup->worker->cache, query, lookup->started_at);
    call->age_limit = lookup->tolerance.limit;
    call->route = query->route;
    call->is_stat = query_is_stat(query);
    call->length = MIN(call->length, STRIPE_BYTES - call->offset % STRIPE_BYTES);
}

/* Lets the origin answer a check from what a listing has shown. */
static void expect_known_version(Lookup *lookup)
{
    const Query *query = &lookup->query;
    Call *call = &lookup->call;
    Version *known = lookup->known =
        names_find(lookup->worker->cache->names, query->key, query->generation, lookup->started_at).version;

    if (!known || known->project || !age_limit_knows(&call->age_limit, &known->info))
        return;
    lookup->expected = (Answer){known->info, .blob = call->kind == CALL_RESOURCE ? known->resource : known->media};
    if (lookup->expected.blob.size > 0)
        call->expected = &lookup->expected;
}

static void expect_no_folder(Lookup *lookup)
{
    lookup->tolerance = tolerance_of_probe(lookup->worker->cache, &lookup->query, lookup->started_at);
    lookup->expected = (Answer){.page = {.is_last = true, .is_empty = true}};
    lookup->call.age_limit = lookup->tolerance.limit;
    lookup->call.expected = &lookup->expected;
    lookup->call.probed_key = lookup->query.probed_key;
}

static Lookup *start(CacheWorker *worker, const Query *asked, const Need *need)
{
    Lookup *lookup = xnew(Lookup);
    Query *query = &lookup->query;

    lookup->references = 1;
    lookup->worker = worker;
    lookup->is_second_try = need->is_second_try;
    STAILQ_INIT(&lookup->waiters);
    *query = *asked;
    query->key = xstrdup(asked->key);
    query->project = copy_text(asked->project);
    query->target = copy_text(asked->target);
    query->prefix = copy_text(asked->prefix);
    query->probed_key = copy_text(asked->probed_key);

    lookup->call = (Call){.kind = need->kind,
                          .key = need->kind == CALL_LISTING ? query->prefix : query->key,
                          .project = query->project,
                          .generation = query->generation,
                          .priority = query->priority,
                          .likely_bytes = query->likely_size,
                          .full_projection = query->full_projection,
                          .target = query->target,
                          .wants_resources = query->object_ttl == FOREVER,
                          .place = find_place,
                          .answered = on_answer,
                          .received = on_data,
                          .done = on_done};
    if (need->kind == CALL_BYTES)
        choose_range(&lookup->call, query, promise_first_run(lookup));
    if (need->expired_key && worker->cache->peers)
        lookup->checked_ttl = need->kind == CALL_LISTING ? 0 : need->ttl;
    else if (need->expired_key)
        lookup->range =
            revalidation_begin_check(worker, need->expired_key, query->project,
                                     need->kind == CALL_LISTING ? query->object_ttl : need->ttl, need->is_name_trusted);

    lookup->started_at = trust_now(worker->cache->trust);
    lookup->result = (LookupResult){need->kind, lookup->started_at, .priority = query->priority};
    if (worker->cache->peers && query->want != WANT_LISTING)
        fit_to_group(lookup);
    if (lookup->checked_ttl > 0 && lookup->call.kind != CALL_BYTES)
        expect_known_version(lookup);
    if (worker->cache->peers && query->probed_key && !query->project)
        expect_no_folder(lookup);
    if (query->want != WANT_LISTING)
        names_begin_lookup(worker->cache->names, query->key);
    metric_count(lookups_total);
    worker->operations++;
    worker->origin->start(worker->origin, &lookup->call);
    return lookup;
}

/* Whether its answer will be of use to a request that arrives now, or at least bring bytes that are. */
static bool is_worth_awaiting(const Cache *cache, const Lookup *lookup)
{
    const Query *query = &lookup->query;
    Ticket ticket = lookup->started_at;

    if (trust_has_expired(cache->trust, ticket))
        return false;
    return query->want == WANT_LISTING ? trust_is_unwritten_below(cache->trust, query->prefix, ticket)
                                       : trust_is_unwritten(cache->trust, query->key, ticket);
}

static void promote(Task *task)
{
    Lookup *lookup = CONTAINER_OF(task, Lookup, promotion);
    CacheWorker *worker = lookup->worker;

    if (!lookup->is_settled)
        worker->origin->promote(worker->origin, &lookup->call);
    lookup_unref(lookup);
    worker->operations--;
}

/* Look-ups of different stripes wait for different members, so sharing one could make two owners wait for each other.
 * One that must wait for no member is kept apart too. */
static char *identify(const Cache *cache, const Query *query, CallKind kind)
{
    uint64_t stripe = cache->peers && kind == CALL_BYTES ? stripe_at(query->offset) : 0;

    return xasprintf("%d %d %d %" PRIu64 " %" PRIu64 " %s\n%s", kind == CALL_HEAD ? CALL_BYTES : kind,
                     query->full_projection, query->route == CALL_ROUTE_GCS, stripe, query->generation,
                     query->project ? query->project : "", query->key);
}

bool lookup_await(CacheWorker *worker, const Query *query, Need need, Task *waiter, Lookup **ret)
{
    if (worker->cache->peers && need.kind == CALL_BYTES && !can_bring_bytes_in_group(query))
        need.kind = CALL_HEAD;

    Shard *shard = shard_for(worker->cache->lookups, query);
    _cleanup_free_ char *identity = identify(worker->cache, query, need.kind);
    Lookup *lookup;

    HASH_FIND_STR(shard->table, identity, lookup);
    bool is_new = !lookup || !is_worth_awaiting(worker->cache, lookup);
    if (is_new) {
        if (lookup)
            unlist(shard, lookup);
        lookup = start(worker, query, &need);
        lookup->identity = TAKE_PTR(identity);
        lookup->is_listed = true;
        size_t length = strlen(lookup->identity);
        TABLE_ADD(shard->table, lookup->identity, length, hash64(lookup->identity, length, 0), lookup);
    }
    if (query->priority == PRIORITY_DEMAND && lookup->query.priority != PRIORITY_DEMAND && !lookup->is_promoted) {
        lookup->is_promoted = true;
        lookup->references++;
        lookup->worker->operations++;
        loop_post(lookup->worker->loop, &lookup->promotion, promote);
    }
    lookup->references++;
    STAILQ_INSERT_TAIL(&lookup->waiters, waiter, link);
    *ret = lookup;
    return is_new;
}
