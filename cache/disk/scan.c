#include "cache/disk/scan.h"

#include "base/thread.h"
#include "cache/disk/pins.h"
#include "cache/index/walk.h"
#include "cache/parts.h"

#define COMMIT_WAIT_MAX (5 * SECOND)
#define UPKEEP_INTERVAL MINUTE

struct Scanner {
    Cache *cache;
    void (*upkeep)(Scanner *scanner, Cache *cache);
    EvictionGuard guard; /* Or NULL. */
    void *guard_context;
    pthread_t thread;
    _Atomic bool is_stopping;

    Lock lock;
    pthread_cond_t changed;
    TaskList scans;
    bool is_woken;
};

typedef struct ScanWalk {
    Scanner *scanner;
    ScanActions actions;
    CacheScan *scan;
    const char *key; /* Of the object, in a group, unless the index has only the start of it. */
} ScanWalk;

static _Thread_local bool is_scanner_thread;

bool scanner_is_cut_short(const Scanner *scanner)
{
    return scanner->is_stopping || scanner->cache->is_draining;
}

void scanner_await_commits(Scanner *scanner)
{
    assert(is_scanner_thread);
    if (scanner->cache->index && !scanner_is_cut_short(scanner))
        index_await_commits(scanner->cache->index, COMMIT_WAIT_MAX);
}

static void visit_block(uint64_t index, SegmentId segment, uint32_t size, void *context)
{
    const ScanWalk *walk = context;
    Cache *cache = walk->scanner->cache;

    if (!store_is_live(cache->store, segment))
        return;
    if (walk->actions.on_block)
        walk->actions.on_block(cache, segment);
    walk->scan->bytes += size;
    walk->scan->owned_bytes += !walk->key || cache_owns(cache, walk->key, index * BLOCK_BYTES) ? size : 0;
    walk->scan->pinned_bytes += store_is_pinned(cache->store, segment) ? size : 0;
}

static bool visit_name(Slice key, const NameRecord *record, void *context)
{
    ScanWalk *walk = context;
    CacheScan *scan = walk->scan;
    uint64_t before = scan->bytes;
    Slice name = record_name_in_key(key);
    _cleanup_free_ char *text = walk->scanner->cache->peers && name.data ? xstrndup(name.data, name.size) : NULL;

    if (text)
        *strchrnul(text, GENERATION_SEPARATOR) = '\0';
    walk->key = text;
    walk_blocks(walk->scanner->cache->index, record, visit_block, context);
    walk->key = NULL;

    bool is_whole = scan->bytes - before == record->info.size;
    scan->whole_objects += is_whole;
    scan->objects += is_whole || scan->bytes > before;
    if (walk->actions.on_name)
        walk->actions.on_name(walk->scanner, key);
    return !scanner_is_cut_short(walk->scanner);
}

void scanner_walk(Scanner *scanner, const Selection *selection, ScanActions actions, CacheScan *scan)
{
    Index *index = scanner->cache->index;

    assert(is_scanner_thread);
    if (index)
        walk_names(index, selection->key, selection->is_prefix, visit_name,
                   &(ScanWalk){scanner, actions, .scan = scan});
}

static void measure(Scanner *scanner, CacheScan *scan)
{
    scanner_await_commits(scanner);
    scanner_walk(scanner, &scan->selection, (ScanActions){0}, scan);
}

static void forget(Scanner *scanner, Slice key)
{
    Cache *cache = scanner->cache;
    Slice name = record_name_in_key(key);

    /* Wait for the index however long it takes: it discards itself if deletes pile up in its queue. */
    while (index_is_behind(cache->index) && !scanner_is_cut_short(scanner))
        scanner_await_commits(scanner);
    index_delete(cache->index, key);
    if (name.data) {
        _cleanup_free_ char *text = xstrndup(name.data, name.size);
        names_forget(cache->names, text, false);
    }
}

static void evict(Scanner *scanner, CacheScan *scan)
{
    scanner_await_commits(scanner);
    scanner_walk(scanner, &scan->selection, (ScanActions){.on_name = forget}, scan);
    names_forget(scanner->cache->names, scan->selection.key, scan->selection.is_prefix);
}

static void report(Task *task)
{
    CacheScan *scan = CONTAINER_OF(task, CacheScan, task);
    CacheWorker *worker = scan->worker;

    scan->done(scan);
    worker->operations--;
}

/* Stores the next scan's task, or NULL for upkeep alone. Returns false when it is time to stop. */
static bool await_work(Scanner *scanner, Task **ret)
{
    LOCK_SCOPE(&scanner->lock);

    if (STAILQ_EMPTY(&scanner->scans) && !scanner->is_woken)
        condition_wait_for(&scanner->changed, &scanner->lock, UPKEEP_INTERVAL);
    scanner->is_woken = false;
    *ret = task_list_pop(&scanner->scans);
    return !scanner->is_stopping;
}

static void *run_thread(void *context)
{
    Scanner *scanner = context;

    is_scanner_thread = true;
    for (Task *task; await_work(scanner, &task);) {
        scanner->upkeep(scanner, scanner->cache);
        if (task) {
            CacheScan *scan = CONTAINER_OF(task, CacheScan, task);

            scan->run(scanner, scan);
            loop_post(scan->worker->loop, task, report);
        }
    }
    return NULL;
}

Scanner *scanner_new(Cache *cache, void (*upkeep)(Scanner *scanner, Cache *cache))
{
    Scanner *scanner = xnew(Scanner);

    scanner->cache = cache;
    scanner->upkeep = upkeep;
    STAILQ_INIT(&scanner->scans);
    scanner->thread = thread_start("scanner", run_thread, scanner);
    return scanner;
}

void scanner_free(Scanner *scanner)
{
    scanner->is_stopping = true;
    scanner_wake(scanner);
    pthread_join(scanner->thread, NULL);
    free(scanner);
}

void scanner_wake(Scanner *scanner)
{
    LOCK_SCOPE(&scanner->lock);

    scanner->is_woken = true;
    pthread_cond_signal(&scanner->changed);
}

void scanner_submit(CacheWorker *worker, CacheScan *scan, void (*run)(Scanner *scanner, CacheScan *scan))
{
    Scanner *scanner = worker->cache->scanner;
    LOCK_SCOPE(&scanner->lock);

    *scan = (CacheScan){.selection = scan->selection, .done = scan->done, .run = run, .worker = worker};
    worker->operations++;
    STAILQ_INSERT_TAIL(&scanner->scans, &scan->task, link);
    pthread_cond_signal(&scanner->changed);
}

void cache_measure(CacheWorker *worker, CacheScan *scan)
{
    scanner_submit(worker, scan, measure);
}

void cache_guard_evictions(Cache *cache, EvictionGuard guard, void *context)
{
    cache->scanner->guard = guard;
    cache->scanner->guard_context = context;
}

static void evict_unless_held(Task *task)
{
    CacheScan *scan = CONTAINER_OF(task, CacheScan, task);
    const Scanner *scanner = scan->worker->cache->scanner;

    if (scanner->guard && scanner->guard(scanner->guard_context, scan->selection.key, task))
        return;
    scanner_submit(scan->worker, scan, evict);
    scan->worker->operations--;
}

void cache_evict(CacheWorker *worker, CacheScan *scan)
{
    scan->worker = worker;
    scan->task = (Task){.run = evict_unless_held, .loop = worker->loop};
    worker->operations++;
    evict_unless_held(&scan->task);
}
