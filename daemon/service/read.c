#include "daemon/service/read.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/metrics.h"
#include "cache/read/reader.h"
#include "daemon/service/dataset/prefetcher.h"
#include "daemon/service/policy.h"
#include "daemon/service/read_feed.h"

#define RESTARTS_MAX 3

/* A listing up to this size counts as part of its client's connection. */
#define UNCHARGED_PAGE_BYTES_MAX (32 * KIB)

struct Read {
    Worker *worker;
    ReadKind kind;
    const ReadClient *client; /* NULL once closed. */
    void *owner;
    Account *account;

    ReadStatus refusal; /* READ_WAIT unless the settings keep the read out of the cache. */
    Task waiter;
    bool is_waiting; /* The cache holds the waiter, and will post it. */
    bool is_counted, sends_page, may_prefetch, takes_no_file;
    unsigned restarts;
    char *probed_key;
    ByteSpan span;
    uint64_t bytes_taken; /* Of the span, by read_take_served(). */

    Resolve resolve;
    Reader reader; /* Has no version until there are bytes to send. */
};

/* Many clients may send one page, each at its own pace, so the first takes its memory from the budget for all. */
static bool begin_sending_page(Read *read, Version *page)
{
    Budget *buffers = &read->worker->service->buffers;

    if (page->cost <= UNCHARGED_PAGE_BYTES_MAX)
        return true;
    if (page->senders == 0 && budget_left(buffers) < page->cost)
        return false;
    if (page->senders++ == 0)
        buffers->used += page->cost;
    return read->sends_page = true;
}

static void read_free(Read *read)
{
    Version *version = read->resolve.version;

    if (read->sends_page && --version->senders == 0)
        budget_give(&read->worker->service->buffers, version->cost);
    reader_end(&read->reader);
    resolve_end(&read->resolve);
    free(read->probed_key);
    free(read);
}

static void on_wake(Task *task)
{
    Read *read = CONTAINER_OF(task, Read, waiter);

    read->is_waiting = false;
    if (read->client)
        read->client->wake(read->owner);
    else
        read_free(read);
}

/* The cache's waits cannot be withdrawn, so a read that is waiting is freed by its wake. */
Read *read_close(Read *read)
{
    if (read && read->is_waiting)
        read->client = NULL;
    else if (read)
        read_free(read);
    return NULL;
}

static void describe_range(const Range *range, Query *query)
{
    query->is_suffix = range->kind == RANGE_SUFFIX;
    query->length = query->is_suffix ? range->suffix_length : UINT64_MAX;
    if (range->kind == RANGE_SPAN) {
        query->offset = range->first;
        query->length = MIN(range->last - range->first, UINT64_MAX - 1) + 1;
    }
}

static Query describe_object(const ReadRequest *request, const Policy *policy)
{
    static const Want wants[] = {[READ_BYTES] = WANT_BYTES, [READ_HEAD] = WANT_HEAD, [READ_STAT] = WANT_RESOURCE};
    Query query = {.want = wants[request->kind],
                   .key = request->key,
                   .project = request->project,
                   .generation = request->generation,
                   .freshness = {policy->metadata_ttl, policy->negative_ttl},
                   .forbids_guesses = !policy->read_ahead,
                   .expects_all = request->expects_all && policy->read_ahead,
                   .is_also_stat = request->wants_lease,
                   .full_projection = request->full_projection};

    describe_range(&request->range, &query);
    if (request->kind == READ_HEAD)
        query.length = MIN(query.length, BLOCK_BYTES);
    return query;
}

static Query describe_listing(Read *read, const ReadRequest *request, const Policy *policy)
{
    const Policy *object_policy = policy;
    nsec_t ttl = policy->list_ttl;

    if (request->listing.is_directory_probe) {
        read->probed_key = xstrndup(request->key, strlen(request->key) - 1);
        object_policy = settings_policy(read->worker->service->settings, read->probed_key);

        /* To a mount this is the other half of a stat: a name is missing only if it is no folder either. */
        if (request->wants_lease)
            ttl = object_policy->negative_ttl;
    }
    return (Query){.want = WANT_LISTING,
                   .key = request->listing.cache_key,
                   .project = request->project,
                   .freshness.ttl = ttl,
                   .target = request->listing.target,
                   .prefix = request->key,
                   .probed_key = read->probed_key,
                   .object_ttl = object_policy->cache ? object_policy->metadata_ttl : 0};
}

Read *read_start(Worker *worker, const ReadRequest *request, const ReadClient *client, void *owner)
{
    const Settings *settings = worker->service->settings;
    const Policy *policy = settings_policy(settings, request->key);
    Read *read = xmalloc(sizeof(Read));

    /* The resolve and the reader are large, and are filled in when they begin. */
    memset(read, 0, offsetof(Read, resolve));
    read->reader.version = NULL;
    read->worker = worker;
    read->kind = request->kind;
    read->may_prefetch = policy_prefetches_datasets(policy) && !request->project;
    read->takes_no_file = request->takes_no_file;
    read->client = client;
    read->owner = owner;
    read->account = request->account;
    read->waiter = (Task){.run = on_wake, .loop = worker->loop};
    if (policy_check(settings, request->bucket, INTENT_READ))
        read->refusal = READ_DENIED;
    else if (!policy->cache)
        read->refusal = READ_NOT_CACHEABLE;
    else if (request->kind == READ_BYTES)
        read_feed_put(request->key);

    Query query =
        request->kind == READ_LISTING ? describe_listing(read, request, policy) : describe_object(request, policy);
    resolve_begin(&read->resolve, worker->cache_worker, &query);
    return read;
}

static ReadStatus status_of_error(ReadError error)
{
    switch (error) {
    case ERROR_NOT_FOUND:
        return READ_NOT_FOUND;
    case ERROR_DENIED:
        return READ_DENIED;
    case ERROR_NOT_CACHEABLE:
    case ERROR_VERSION_GONE: /* Writers keep getting in between a check and its fetch, but cannot overtake a single
                                request. */
        return READ_NOT_CACHEABLE;
    case ERROR_NO_MEMORY:
        return READ_NO_MEMORY;
    case ERROR_CANCELLED:
        return READ_STOPPING;
    case ERROR_CORRUPT:
        return READ_CORRUPT;
    case ERROR_QUARANTINED:
        return READ_QUARANTINED;
    default:
        return READ_UNAVAILABLE;
    }
}

/* A client such as TensorStore takes a failed condition as current, so none is failed on trust alone. A stat whose
 * cached resource lacks what was asked for is checked too, since that brings a fuller one. */
static bool needs_current_version(const Read *read, ReadStatus status)
{
    return status == READ_CONDITION_FAILED ||
           (status == READ_NOT_MODIFIED && read->resolve.query.freshness.ttl != FOREVER) ||
           (status == READ_NOT_CACHEABLE && read->kind == READ_STAT);
}

/* Finds the version to answer with, and has the front end judge it. */
static ReadStatus find_version(Read *read)
{
    for (Resolve *resolve = &read->resolve;; resolve_again(resolve)) {
        int r = resolve_step(resolve, &read->waiter);
        if (r <= 0)
            return r == 0 ? READ_WAIT : status_of_error(r);

        read->span = (ByteSpan){0};
        ReadStatus status =
            read->client->judge ? read->client->judge(read->owner, resolve->version, &read->span) : READ_READY;
        if (resolve->is_current || !needs_current_version(read, status))
            return status;
    }
}

/* Nothing has been sent yet, so a version that has vanished, or came damaged, can still be replaced. An object of one
 * block that came damaged has been fetched again already. */
static bool may_restart(Read *read, ReadError error)
{
    return (error == ERROR_VERSION_GONE ||
            (error == ERROR_CORRUPT && !content_is_small(read->resolve.version->content))) &&
           read->restarts++ < RESTARTS_MAX;
}

static ReadStatus find_bytes(Read *read, Plan *ret_plan)
{
    for (;; resolve_again(&read->resolve)) {
        if (!read->reader.version) {
            ReadStatus status = find_version(read);

            if (status != READ_READY || read->span.length == 0)
                return status;
            reader_begin(&read->reader, &read->resolve, read->span.offset, read->span.length);
            read->reader.takes_no_file = read->takes_no_file;
        }

        int r = reader_plan(&read->reader, &read->waiter, ret_plan);
        if (r >= 0)
            return r == 0 ? READ_WAIT : READ_READY;
        reader_end(&read->reader);
        if (!may_restart(read, r))
            return status_of_error(r);
    }
}

static ReadStatus advance(Read *read, Plan *ret_plan)
{
    if (read->is_waiting || read->refusal != READ_WAIT)
        return read->refusal;
    if (read->kind == READ_BYTES)
        return find_bytes(read, ret_plan);

    ReadStatus status = find_version(read);
    if (read->kind != READ_LISTING)
        return status;
    if (status == READ_READY && !read->sends_page && !begin_sending_page(read, read->resolve.version))
        return READ_NO_MEMORY;
    return status == READ_NOT_FOUND ? READ_NOT_CACHEABLE : status;
}

static Outcome count_bytes_found(Read *read, BlockSource source)
{
    static const Metric counters[] = {[SOURCE_RAM] = METRIC_read_hits_total,
                                      [SOURCE_DISK] = METRIC_read_hits_total,
                                      [SOURCE_UPSTREAM] = METRIC_read_misses_total,
                                      [SOURCE_PEER] = METRIC_read_peer_hits_total};
    bool is_miss = source == SOURCE_UPSTREAM || source == SOURCE_PEER;

    if (!read->is_counted && read->may_prefetch)
        prefetcher_note_read(read->worker->service->prefetcher, read->resolve.version, read->span.length, is_miss);
    if (!read->is_counted)
        metric_add_to(counters[source], 1);
    read->is_counted = true;
    if (is_miss)
        return OUTCOME_MISS;
    return read->resolve.has_asked ? OUTCOME_REVALIDATED : OUTCOME_HIT;
}

static WaitCause awaited(const Read *read)
{
    const Reader *reader = &read->reader;

    if (reader->version)
        return reader->starved_since != 0 ? WAIT_MEMORY : reader->awaits_disk ? WAIT_DISK : WAIT_GCS;
    if (read->resolve.awaits_disk)
        return WAIT_DISK;
    if (read->resolve.is_rechecking)
        return WAIT_RECHECK;
    return read->kind == READ_LISTING && !read->probed_key ? WAIT_LISTING : WAIT_GCS;
}

static void set_waiting(Read *read, bool is_waiting)
{
    read->is_waiting = is_waiting;
    if (is_waiting && read->account)
        account_set_cause(read->account, awaited(read),
                          read->reader.version ? read->reader.offset : read->resolve.query.offset);
}

ReadStatus read_poll(Read *read, ReadHead *ret)
{
    ReadStatus status = advance(read, &ret->plan);

    set_waiting(read, status == READ_WAIT);
    ret->version = read->resolve.version;
    ret->span = read->span;
    ret->wait_is_short = read->reader.version ? read->reader.awaits_disk : read->resolve.awaits_disk;
    if (status == READ_READY && read->reader.version)
        ret->outcome = count_bytes_found(read, ret->plan.source);
    else
        ret->outcome = !read->resolve.has_asked && (read_status_has_version(status) || status == READ_NOT_FOUND)
                           ? OUTCOME_HIT
                           : OUTCOME_MISS;
    return status;
}

void read_decline_file(Read *read, const Plan *plan)
{
    assert(plan->kind == PLAN_FILE);
    memfd_unref(plan->file.memfd);
    read->reader.served[SOURCE_RAM] = 0;
}

/* The shortest of those that hold for any name directly in the folder. */
static nsec_t ttl_in_folder(const Settings *first, const char *prefix)
{
    const Settings *settings = settings_current(first);
    nsec_t ttl = settings_policy(first, prefix)->metadata_ttl;

    for (size_t i = 0; i < settings->rules.count; i++) {
        const Rule *rule = &settings->rules.items[i];
        const char *name = startswith(rule->prefix, prefix);

        if (name && !strchr(name, '/'))
            ttl = MIN(ttl, rule->policy.cache ? rule->policy.metadata_ttl : 0);
    }
    return ttl;
}

nsec_t read_lease(const Read *read)
{
    const Resolve *resolve = &read->resolve;

    if (read->kind != READ_LISTING)
        return resolve_stat_trust_left(resolve);

    nsec_t ttl = ttl_in_folder(read->worker->service->settings, resolve->query.prefix);
    nsec_t greatest_age = resolve->is_current ? 0 : resolve->query.freshness.ttl;
    return ttl == FOREVER ? FOREVER : ttl - MIN(greatest_age, ttl);
}

static const char *describe_cut(ReadError error)
{
    switch (error) {
    case ERROR_VERSION_GONE:
        return "the object was replaced or deleted";
    case ERROR_CORRUPT:
        return "it does not match its CRC32C";
    case ERROR_NO_MEMORY:
        return "no memory came free for it";
    case ERROR_CANCELLED:
        return "the daemon is stopping";
    default:
        return "its next bytes cannot be had from GCS";
    }
}

bool read_borrow(Read *read, Loan *ret)
{
    return !read->is_waiting && reader_lend(&read->reader, ret);
}

ssize_t read_body(Read *read, void *buffer, size_t size)
{
    ssize_t count = read->is_waiting ? 0 : reader_read(&read->reader, buffer, size, &read->waiter);

    set_waiting(read, count == 0);
    if (count >= 0)
        return count;
    metric_count(reads_cut_total);
    log_warning_limited("cut a download of gs://%s: %s", read->resolve.query.key, describe_cut((ReadError)count));
    return -1;
}

static void note_blocks(Read *read, uint64_t bytes)
{
    const Content *content = read->reader.version->content;
    uint64_t start = read->span.offset + read->bytes_taken;
    uint64_t index = read->bytes_taken == 0 ? start / BLOCK_BYTES : DIV_ROUND_UP(start, BLOCK_BYTES);

    for (; index * BLOCK_BYTES < start + bytes; index++)
        account_note_block(read->account, hash64(&index, sizeof(index), content->lasting_hash),
                           content_block_size(content, index));
    read->bytes_taken += bytes;
}

uint64_t read_take_served(Read *read, Tier tier)
{
    static const BlockSource sources[] = {[TIER_RAM] = SOURCE_RAM,
                                          [TIER_DISK] = SOURCE_DISK,
                                          [TIER_PEER] = SOURCE_PEER,
                                          [TIER_UPSTREAM] = SOURCE_UPSTREAM};

    assert(tier < ELEMENTSOF(sources));
    if (!read->reader.version)
        return 0;

    uint64_t bytes = read->reader.served[sources[tier]];
    read->reader.served[sources[tier]] = 0;
    if (bytes > 0 && read->account)
        note_blocks(read, bytes);
    return bytes;
}
