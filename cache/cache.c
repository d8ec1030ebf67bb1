#include "base/log.h"
#include "cache/disk/disk_write.h"
#include "cache/disk/disks.h"
#include "cache/disk/pins.h"
#include "cache/fetch/lookup.h"
#include "cache/fetch/revalidation.h"
#include "cache/names/quarantine.h"
#include "cache/parts.h"
#include "cache/prefetch/ahead.h"
#include "cache/prefetch/series.h"

/* Of the memory setting, in 96ths. The daemon's buffers take 12, and 4 are left for stacks and libraries. */
#define POOL_PARTS 64
#define NAMES_PARTS 8
#define FACTS_PARTS 4
#define INDEX_PARTS 3
#define REVALIDATION_PARTS 1

static void take_index(Index *index, void *context)
{
    Cache *cache = context;

    names_set_index(cache->names, index);
    cache->index = index;
    pins_renew(cache->pins);
}

int cache_open(const CacheOptions *options, Cache **ret)
{
    uint64_t part = options->memory / 96;
    Disks *disks;

    int r = disks_open(options, INDEX_PARTS * part, &disks);
    if (r < 0)
        return r;

    Cache *cache = xnew(Cache);
    cache->disks = disks;
    cache->store = disks_store(disks);
    cache->index = disks_index(disks);
    cache->pool = pool_new(POOL_PARTS * part);
    cache->peers = options->peers;
    if (cache->peers)
        pool_make_room_for_peers(cache->pool);
    cache->sendfile_cache = options->zero_copy ? sendfile_cache_new(cache->pool, POOL_PARTS * part) : NULL;
    cache->trust = trust_new(disks_earlier_trust(disks));
    cache->names = names_new(cache->index, cache->trust, NAMES_PARTS * part);
    cache->facts = facts_new(FACTS_PARTS * part);
    cache->lookups = lookups_new();
    cache->revalidation = revalidation_new(REVALIDATION_PARTS * part);
    cache->streams = streams_new();
    cache->series = series_table_new();
    cache->quarantine = quarantine_new();
    cache->workers = xcalloc(options->worker_count, sizeof(CacheWorker *));
    cache->worker_count = options->worker_count;
    cache->may_cache = options->may_cache;
    cache->context = options->context;
    cache->io_engine = options->io_engine;
    cache->disk_timeout = options->disk_timeout;
    cache->pins = pins_new(cache);
    cache->scanner = scanner_new(cache, pins_upkeep);
    disks_start_retrying(disks, take_index, cache);
    *ret = cache;
    return 0;
}

void cache_close(Cache *cache)
{
    disks_await_retrying(cache->disks);
    scanner_free(cache->scanner);
    pins_free(cache->pins);
    free(cache->quarantine);
    free(cache->series);
    free(cache->streams);
    free(cache->lookups);
    revalidation_free(cache->revalidation);
    facts_free(cache->facts);
    names_free(cache->names);
    sendfile_cache_free(cache->sendfile_cache);
    pool_free(cache->pool);

    TrustRecord trust = trust_free(cache->trust);
    disks_close(cache->disks, &trust);
    free(cache->workers);
    free(cache);
}

int cache_worker_new(Cache *cache, size_t number, Loop *loop, Origin *origin, CacheWorker **ret)
{
    IoQueue *io;

    int r = io_queue_new(loop, cache->io_engine, cache->disk_timeout, &io);
    if (r < 0)
        return r;

    CacheWorker *worker = xnew(CacheWorker);
    *worker = (CacheWorker){.cache = cache, .loop = loop, .origin = origin, .io = io, .next_helper = number};
    worker->disk_writer = disk_writer_new(worker);
    *ret = cache->workers[number] = worker;
    return 0;
}

void cache_worker_free(CacheWorker *worker)
{
    if (!worker)
        return;
    disk_writer_free(worker->disk_writer);
    io_queue_free(worker->io);
    free(worker);
}

void cache_set_identity(Cache *cache, const char *identity)
{
    trust_set_identity(cache->trust, identity);
}

bool cache_awaits_identity(const Cache *cache)
{
    return trust_awaits_identity(cache->trust);
}

void cache_drain(Cache *cache)
{
    cache->is_draining = true;
    disks_stop_retrying(cache->disks);
}

bool cache_is_idle(const Cache *cache)
{
    for (size_t i = 0; i < cache->worker_count; i++)
        if (cache->workers[i] && cache->workers[i]->operations > 0)
            return false;
    return !disks_are_being_tried(cache->disks);
}

DiskStatus cache_disk_status(const Cache *cache, size_t number)
{
    DiskStatus status = disks_status(cache->disks, number);

    /* A first disk that comes late is attached a moment before its index can be used. */
    status.is_degraded |= !cache->index;
    return status;
}

void cache_write_begin(Cache *cache, const char *key, bool is_prefix)
{
    trust_begin_write(cache->trust, key, is_prefix);
}

/* In this order there is no moment at which an older version passes: first it is refused as being written, then it
 * is expired, and the stamp keeps a look-up that is still on its way from bringing it back. */
static void end_write(Cache *cache, const char *key, bool is_prefix, bool is_outcome_known)
{
    trust_stamp_write(cache->trust, key, is_prefix, is_outcome_known);
    if (!is_prefix)
        names_expire(cache->names, key, 0);
    trust_end_write(cache->trust, key, is_prefix);
}

void cache_write_end(Cache *cache, const char *key, bool is_prefix, bool is_outcome_known)
{
    end_write(cache, key, is_prefix, is_outcome_known);
    if (cache->peers && !is_prefix)
        cache->peers->written(cache->peers->context, key);
}

bool cache_owns(const Cache *cache, const char *key, uint64_t offset)
{
    return !cache->peers || cache->peers->owns(cache->peers->context, key, stripe_at(offset));
}

void cache_note_peer_write(Cache *cache, const char *key)
{
    cache_write_begin(cache, key, false);
    end_write(cache, key, false, true);
}

void cache_forget(Cache *cache, const char *key)
{
    names_forget(cache->names, key, false);
    change_log_note_damage(trust_change_log(cache->trust));
}

void cache_note_removal(Cache *cache, const char *key)
{
    if (pins_match(cache->pins, key))
        names_remove(cache->names, key);

    /* It may have been all that was in its folders. */
    for (const char *slash = key; (slash = strchr(slash, '/')); slash++)
        change_log_add(trust_change_log(cache->trust), name_hash(key, (size_t)(slash - key)));
}

void cache_expire_if_different(Cache *cache, const char *key, const PartialInfo *told)
{
    if (cache->peers)
        trust_note_shown(cache->trust, key);
    names_expire_if_different(cache->names, key, told);
}

void cache_expire(Cache *cache)
{
    trust_expire(cache->trust);
}

void cache_end_leases(Cache *cache)
{
    change_log_add(trust_change_log(cache->trust), ALL_NAMES);
}

void cache_format_changes(Cache *cache, uint64_t cursor, Buffer *out)
{
    change_log_format(trust_change_log(cache->trust), cursor, out);
}
