#include "cache/prefetch/series.h"

#include "base/metrics.h"
#include "cache/fetch/resolve.h"
#include "cache/prefetch/ahead.h"
#include "cache/prefetch/pattern.h"

#define SERIES_COUNT 64
#define FIRST_BUDGET (32 * MIB) /* Doubles with every guess that is read. */
#define DOUBLINGS_MAX 3
#define REPEAT_INTERVAL (5 * SECOND)

typedef struct Series {
    uint64_t hash; /* Of the name without its number. */
    nsec_t used_at;
    Pattern pattern;
} Series;

struct SeriesTable {
    Lock lock;
    Series series[SERIES_COUNT];
};

typedef struct Prefetch {
    Resolve resolve;
    Task step;
    char *key, *project;
    uint64_t bytes;
} Prefetch;

SeriesTable *series_table_new(void)
{
    return xnew(SeriesTable);
}

static void step(Task *task)
{
    Prefetch *prefetch = CONTAINER_OF(task, Prefetch, step);
    CacheWorker *worker = prefetch->resolve.worker;

    int r = resolve_step(&prefetch->resolve, task);
    if (r == 0)
        return;
    if (r > 0 && !worker->cache->is_draining)
        read_ahead_guess(worker, prefetch->resolve.version, prefetch->bytes);

    resolve_end(&prefetch->resolve);
    free(prefetch->key);
    free(prefetch->project);
    free(prefetch);
    worker->operations--;
}

static void prefetch_start(CacheWorker *worker, char *key, const char *project, uint64_t bytes, nsec_t ttl)
{
    Prefetch *prefetch = xnew(Prefetch);

    prefetch->key = key;
    prefetch->project = project ? xstrdup(project) : NULL;
    prefetch->bytes = bytes;
    resolve_begin(&prefetch->resolve, worker,
                  &(Query){WANT_BYTES, key, prefetch->project, .freshness.ttl = ttl, .priority = PRIORITY_GUESS,
                           .length = bytes});
    metric_count(read_ahead_objects_total);
    worker->operations++;
    loop_post(worker->loop, &prefetch->step, step);
}

static Series *find_series(SeriesTable *table, uint64_t hash)
{
    Series *idlest = table->series;

    for (Series *series = table->series; series < table->series + SERIES_COUNT; series++) {
        if (series->hash == hash)
            return series;
        if (series->used_at < idlest->used_at)
            idlest = series;
    }
    *idlest = (Series){.hash = hash};
    return idlest;
}

/* Several requests, or several ranks, may report one shard. */
static bool is_repeat(const Series *series, uint64_t number, nsec_t now)
{
    const Pattern *pattern = &series->pattern;

    if (series->used_at + REPEAT_INTERVAL < now)
        return false;
    for (uint64_t back = 1; back <= MIN(pattern->read_count, PATTERN_MEMORY / 4); back++)
        if (pattern->recent[(pattern->read_count - back) % PATTERN_MEMORY] == number)
            return true;
    return false;
}

static size_t guess(Cache *cache, const Version *version, const ShardName *name, uint64_t *guesses, uint64_t *ret_bytes)
{
    const char *tail = version->key + name->start + name->width;
    uint64_t hash = hash64(version->key, name->start, hash64(tail, strlen(tail), 0));
    uint64_t share = pool_share_limit(cache->pool, SHARE_READ_AHEAD) * BLOCK_BYTES;
    nsec_t now = clock_now();
    LOCK_SCOPE(&cache->series->lock);
    Series *series = find_series(cache->series, hash);

    *ret_bytes = MIN(FIRST_BUDGET << MIN(series->pattern.hits, DOUBLINGS_MAX), ahead_allowance(cache));
    if (is_repeat(series, name->number, now))
        return 0;
    series->used_at = now;

    if (*ret_bytes == 0)
        return 0;
    uint64_t each = MIN(version->info.size, *ret_bytes);
    return pattern_follow(&series->pattern, name, *ret_bytes / each, MAX(share / each, 2), guesses);
}

void series_note_read(CacheWorker *worker, const Version *version, nsec_t ttl)
{
    uint64_t guesses[PATTERN_MEMORY], bytes;
    ShardName name;

    if (worker->cache->is_draining || !shard_name_parse(version->key, &name))
        return;

    size_t count = guess(worker->cache, version, &name, guesses, &bytes);
    for (size_t i = 0; i < count; i++) {
        _cleanup_free_ char *key = shard_name_format(version->key, &name, guesses[i]);

        if (worker->cache->may_cache(worker->cache->context, key))
            prefetch_start(worker, TAKE_PTR(key), version->project, bytes, ttl);
    }
}
