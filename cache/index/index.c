#include "cache/index/index.h"

#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/metrics.h"
#include "base/table.h"
#include "base/thread.h"

#define GROUP_MAX 1024
#define GROUPING_DELAY (10 * MILLISECOND)
#define SWEEP_STEP 2048
#define PRESSURE_SWEEP_INTERVAL SECOND
#define REOPEN_INTERVAL SECOND

/* A writer that finds the queue full waits for GROUP_MAX changes to be committed, for this many steps at most.
 * A step counts once however long it lasts, so that a pause of the process is not taken for a stalled disk. */
#define WAIT_STEPS_MAX 4
#define WAIT_STEP (250 * MILLISECOND)

/* The most that one change adds to the file, besides its value: a copy of each page on its path, and their splits. */
#define GROWTH_PER_CHANGE (32 * KIB)

typedef struct Change {
    DatabaseChange change;
    uint64_t hash;
    bool is_essential;
    bool is_superseded; /* Under the shard's lock. */
    STAILQ_ENTRY(Change) link;
    UT_hash_handle hh;
    char bytes[];
} Change;

typedef STAILQ_HEAD(ChangeList, Change) ChangeList;

/* A shard of the overlay. A read of the database holds a shard's lock too, so that the thread can wait out every reader
 * by taking each lock in turn. */
typedef struct Shard {
    _Alignas(64) Lock lock;
    Database *database; /* NULL while there is none, and changes are dropped. */
    Change *overlay;
} Shard;

struct Index {
    Shard shards[SHARD_COUNT];
    IndexOptions options;
    char *path;
    _Atomic uint64_t pending_bytes;
    _Atomic uint64_t retired_count;
    _Atomic int failure;
    _Atomic bool is_full;
    _Atomic bool is_half_full;
    _Atomic bool is_stalled; /* A writer has waited in vain. No other waits until the queue is half empty. */
    _Atomic bool wants_sweep;

    Lock lock; /* Taken after a shard's. */
    pthread_cond_t changed;
    pthread_cond_t committed;
    ChangeList queue;
    uint64_t queued_count;
    bool stopping;

    /* The thread's own. */
    pthread_t thread;
    _Atomic bool is_started;
    Database *database;
    uint64_t reported_size;
    Buffer sweep_position; /* Empty between sweeps. */
    nsec_t last_sweep;
    nsec_t reopen_at;
};

static _Thread_local bool is_index_thread;

/* The most that one commit may add to the file. That also bounds LMDB's dirty pages. */
static uint64_t headroom(const IndexOptions *options)
{
    return CLAMP(MIN(options->largest_size / 32, options->memory), 256 * KIB, GROUP_MAX * GROWTH_PER_CHANGE);
}

static uint64_t size_to_keep(const IndexOptions *options)
{
    struct stat status;

    if (!options->keep_contents || stat(options->path, &status) < 0)
        return 0;
    return (uint64_t)status.st_size <= options->largest_size ? (uint64_t)status.st_size : 0;
}

uint64_t index_initial_size(const IndexOptions *options)
{
    return size_to_keep(options) + 2 * headroom(options);
}

/* Takes the database out of service, for the thread to discard. That counts as a pending change until the file is
 * gone. */
static void fail(Index *index, int error)
{
    int none = 0;

    if (atomic_compare_exchange_strong(&index->failure, &none, error))
        metric_count(index_pending_changes);
}

/* Gives readers this database, and returns once every read that began before has finished. */
static void share_database(Index *index, Database *database)
{
    for (Shard *shard = index->shards; shard < index->shards + SHARD_COUNT; shard++) {
        LOCK_SCOPE(&shard->lock);
        shard->database = database;
    }
}

static int remove_file(const Index *index)
{
    return unlink(index->path) < 0 && errno != ENOENT ? -errno : 0;
}

static int open_database(Index *index, bool keep_contents)
{
    /* Reader slots: one for each shard, and two for the sweep. */
    unsigned reader_count = MAX(index->options.reader_count, SHARD_COUNT + 2);

    int r = keep_contents ? 0 : remove_file(index);
    if (r == 0)
        r = database_open(index->path, index->options.largest_size, reader_count, &index->database);
    share_database(index, index->database);
    return r;
}

static void report_loss(const Index *index, int error)
{
    metric_count(index_errors_total);
    log_warning_limited("discarding the index %s: %s; what was cached will be fetched again", index->path,
                        error == -EUCLEAN ? "it is damaged" : strerror(-error));
}

static size_t cost_of(const Change *change)
{
    return sizeof(*change) + change->change.key.size + change->change.value.size;
}

static void enqueue(Index *index, Shard *shard, uint64_t hash, DatabaseChange wanted, bool is_essential)
{
    Slice key = wanted.key, value = wanted.value;
    Change *change = xmalloc(sizeof(Change) + key.size + value.size), *earlier;

    *change = (Change){.change.key = {change->bytes, key.size}, .hash = hash, .is_essential = is_essential};
    memcpy(change->bytes, key.data, key.size);
    if (value.data)
        change->change.value = (Slice){memcpy(change->bytes + key.size, value.data, value.size), value.size};
    index->pending_bytes += cost_of(change);
    metric_count(index_pending_changes);

    HASH_FIND_BYHASHVALUE(hh, shard->overlay, key.data, key.size, (unsigned)hash, earlier);
    if (earlier) {
        HASH_DELETE(hh, shard->overlay, earlier);
        earlier->is_superseded = true;
    }
    TABLE_ADD(shard->overlay, change->bytes, key.size, hash, change);

    LOCK_SCOPE(&index->lock);
    if (STAILQ_EMPTY(&index->queue))
        pthread_cond_signal(&index->changed);
    STAILQ_INSERT_TAIL(&index->queue, change, link);
    index->queued_count++;
}

static void retire(Index *index, Change *change)
{
    Shard *shard = &index->shards[shard_of(change->hash)];
    {
        LOCK_SCOPE(&shard->lock);
        if (!change->is_superseded && shard->overlay)
            HASH_DELETE(hh, shard->overlay, change);
    }
    index->pending_bytes -= cost_of(change);
    index->retired_count++;
    metric_subtract(index_pending_changes, 1);
    free(change);
}

static bool is_in_service(const Index *index, const Shard *shard)
{
    return shard->database && index->failure == 0;
}

static bool look_up(Index *index, Shard *shard, uint64_t hash, Slice key, Buffer *value)
{
    Change *change;

    HASH_FIND_BYHASHVALUE(hh, shard->overlay, key.data, key.size, (unsigned)hash, change);
    if (change && change->change.value.data)
        buffer_append(value, change->change.value.data, change->change.value.size);
    if (change)
        return change->change.value.data;

    /* Give up the whole database for one bad record: others may be misplaced, where a delete would not find them. */
    int r = database_get(shard->database, key, value);
    if (r < 0 && r != -ENOENT)
        fail(index, -EUCLEAN);
    return r == 0;
}

bool index_get(Index *index, Slice key, Buffer *value)
{
    uint64_t hash = hash64(key.data, key.size, 0);
    Shard *shard = &index->shards[shard_of(hash)];
    LOCK_SCOPE(&shard->lock);

    return is_in_service(index, shard) && look_up(index, shard, hash, key, value);
}

bool index_find_absent_page(Index *index, Slice key, AbsentPage *ret)
{
    Shard *shard = &index->shards[shard_of(hash64(key.data, key.size, 0))];
    LOCK_SCOPE(&shard->lock);

    return is_in_service(index, shard) && database_find_absent_page(shard->database, key, ret);
}

static void submit(Index *index, DatabaseChange change, bool is_essential)
{
    _cleanup_(buffer_clear) Buffer old_value = {0};
    uint64_t hash = hash64(change.key.data, change.key.size, 0);
    Shard *shard = &index->shards[shard_of(hash)];
    LOCK_SCOPE(&shard->lock);

    assert(change.key.size > 0 && change.key.size <= DATABASE_KEY_MAX);
    if (!is_in_service(index, shard) || (!change.value.data && !look_up(index, shard, hash, change.key, &old_value)))
        return;

    /* Give up the whole database if even a delete cannot be queued, since the old record would stay in force. */
    if (index->pending_bytes > 2 * index->options.memory)
        fail(index, -ENOBUFS);
    else
        enqueue(index, shard, hash, change, is_essential);
}

static bool has_room(const Index *index)
{
    return index->pending_bytes < index->options.memory;
}

/* With index->lock held: waits until that many changes have left the queue. Returns whether they have. */
static bool await_retired(Index *index, uint64_t count, nsec_t timeout)
{
    nsec_t deadline = clock_now() + timeout;

    assert(!is_index_thread);
    for (nsec_t now; index->retired_count < count && (now = clock_now()) < deadline;)
        condition_wait_for(&index->committed, &index->lock, deadline - now);
    return index->retired_count >= count;
}

/* Holds a writer back to the pace of the commits while the queue is full. Returns false if they have stalled. */
static bool await_room(Index *index)
{
    if (has_room(index))
        return true;
    if (!index->is_started || index->is_stalled)
        return false;

    LOCK_SCOPE(&index->lock);
    uint64_t count = MIN(index->queued_count, index->retired_count + GROUP_MAX);

    for (unsigned step = 0; step < WAIT_STEPS_MAX && !index->is_stalled; step++)
        if (await_retired(index, count, WAIT_STEP))
            return true;
    index->is_stalled = true;
    return has_room(index);
}

void index_delete(Index *index, Slice key)
{
    await_room(index);
    submit(index, (DatabaseChange){.key = key}, true);
}

void index_put(Index *index, Slice key, Slice value, bool is_essential)
{
    bool is_admitted = is_essential || (await_room(index) && !index->is_full);

    if (is_admitted && value.size <= DATABASE_VALUE_MAX)
        submit(index, (DatabaseChange){key, value.size > 0 ? value : (Slice){"", 0}}, is_essential);
    else
        submit(index, (DatabaseChange){.key = key}, true);
}

bool index_take(Index *index, Slice key, Buffer *value)
{
    assert(!index->is_started);
    if (!index_get(index, key, value))
        return false;

    int r = database_commit(index->database, &(DatabaseChange){.key = key}, 1);
    if (r == 0)
        r = database_sync(index->database);
    if (r < 0)
        fail(index, r);
    return r == 0;
}

void index_scan(Index *index, Slice from, bool backwards, DatabaseVisitor visit, void *context)
{
    Shard *shard = &index->shards[shard_of(hash64(from.data, from.size, 0))];
    LOCK_SCOPE(&shard->lock);

    if (is_in_service(index, shard) && database_scan(shard->database, from, backwards, visit, context) < 0)
        fail(index, -EUCLEAN);
}

int index_peek(Index *index, Slice from, DatabaseVisitor visit, void *context)
{
    assert(is_index_thread);
    return database_scan(index->database, from, false, visit, context);
}

void index_await_commits(Index *index, nsec_t timeout)
{
    LOCK_SCOPE(&index->lock);
    await_retired(index, index->queued_count, timeout);
}

bool index_is_behind(const Index *index)
{
    return index->pending_bytes > index->options.memory / 2;
}

bool index_is_half_full(const Index *index)
{
    return index->is_half_full;
}

void index_request_sweep(Index *index)
{
    index->wants_sweep = true;
}

/* Obtains the disk space for one more commit. */
static int obtain_headroom(Index *index)
{
    IndexOptions *options = &index->options;
    uint64_t needed = MIN(database_file_size(index->database) + headroom(options), options->largest_size);

    while (options->granted_size < needed && index->failure == 0) {
        int64_t found = options->hooks.find_space(options->hooks.context);
        if (found < 0)
            return (int)found;
        if (found == 0)
            usleep(1000);
        options->granted_size += (uint64_t)found;
    }
    return 0;
}

/* The index counts as full at three quarters, since copying on write needs free pages even to delete. */
static void measure_fullness(Index *index)
{
    uint64_t size = index->database ? database_live_size(index->database) : 0;

    index->is_half_full = size > index->options.largest_size / 2;
    index->is_full = size > index->options.largest_size / 4 * 3;
}

static void commit(Index *index, const DatabaseChange *changes, size_t count)
{
    assert(is_index_thread || count == 0 || index->failure < 0);
    if (count == 0 || !index->database || index->failure < 0)
        return;

    int r = obtain_headroom(index);
    if (r == 0)
        r = database_commit(index->database, changes, count);
    if (r < 0)
        fail(index, r);

    /* Wait for the readers of the old snapshot. LMDB reuses no page that one may see, so a descheduled reader would
     * make the file grow with every commit. */
    share_database(index, index->database);
    measure_fullness(index);
}

/* Commits the oldest changes in one transaction. Returns whether more are waiting. */
static bool commit_group(Index *index)
{
    Change *taken[GROUP_MAX];
    DatabaseChange changes[GROUP_MAX];
    size_t count = 0;
    bool has_more;
    {
        LOCK_SCOPE(&index->lock);
        for (uint64_t growth = 0; !STAILQ_EMPTY(&index->queue) && count < GROUP_MAX; count++) {
            Change *change = STAILQ_FIRST(&index->queue);

            growth += GROWTH_PER_CHANGE + change->change.value.size;
            if (count > 0 && growth > headroom(&index->options))
                break;
            STAILQ_REMOVE_HEAD(&index->queue, link);
            taken[count] = change;
        }
        has_more = !STAILQ_EMPTY(&index->queue);
    }

    /* Commit superseded changes too: if a kill came before their successors, a still older record would be left. */
    for (size_t i = 0; i < count; i++)
        changes[i] = index->is_full && !taken[i]->is_essential ? (DatabaseChange){.key = taken[i]->change.key}
                                                               : taken[i]->change;
    commit(index, changes, count);
    for (size_t i = 0; i < count; i++)
        retire(index, taken[i]);

    LOCK_SCOPE(&index->lock);
    if (!index_is_behind(index))
        index->is_stalled = false;
    pthread_cond_broadcast(&index->committed);
    return has_more;
}

typedef struct SweepStep {
    Index *index;
    size_t visited;
    DatabaseChange dead[GROUP_MAX];
    size_t dead_count;
    Buffer dead_keys;
    Buffer next;
} SweepStep;

static bool sweep_record(Slice key, Slice value, void *context)
{
    SweepStep *step = context;
    const IndexOptions *options = &step->index->options;

    if (step->visited++ == SWEEP_STEP || step->dead_count == headroom(options) / GROWTH_PER_CHANGE) {
        buffer_append(&step->next, key.data, key.size);
        return false;
    }
    if (!value.data) {
        fail(step->index, -EUCLEAN);
        return false;
    }
    if (options->hooks.is_dead(key, value, step->index->is_full, options->hooks.context)) {
        buffer_append(&step->dead_keys, key.data, key.size);
        step->dead[step->dead_count++].key.size = key.size;
    }
    return true;
}

/* Sweeps the next stretch of records, if a sweep is wanted. Returns whether there is more to sweep. */
static bool sweep_some(Index *index)
{
    Buffer *position = &index->sweep_position;

    if (position->size == 0) {
        bool is_pressed = index->is_full && clock_now() - index->last_sweep > PRESSURE_SWEEP_INTERVAL;
        if (!atomic_exchange(&index->wants_sweep, false) && !is_pressed)
            return false;
        buffer_append_char(position, '\0');
    }

    SweepStep step = {.index = index};
    if (database_scan(index->database, (Slice){position->data, position->size}, false, sweep_record, &step) < 0)
        fail(index, -EUCLEAN);

    const char *key = step.dead_keys.data;
    for (size_t i = 0; i < step.dead_count; key += step.dead[i++].key.size)
        step.dead[i].key.data = key;
    commit(index, step.dead, step.dead_count);

    buffer_clear(&step.dead_keys);
    buffer_clear(position);
    *position = step.next;
    index->last_sweep = clock_now();
    return position->size > 0;
}

/* Sleeps until there are changes, and a little longer so that they form a group. Returns false once it is time to
 * stop. */
static bool await_changes(Index *index, nsec_t longest)
{
    LOCK_SCOPE(&index->lock);

    if (STAILQ_EMPTY(&index->queue) && !index->stopping)
        condition_wait_for(&index->changed, &index->lock, longest);
    if (!index->stopping)
        condition_wait_for(&index->changed, &index->lock, MIN(longest, GROUPING_DELAY));
    return !index->stopping || !STAILQ_EMPTY(&index->queue);
}

/* Deletes the database and drops every queued change, so that the next database starts with nothing of this one. */
static void discard_database(Index *index)
{
    report_loss(index, index->failure);
    remove_file(index);
    share_database(index, NULL);
    database_close(TAKE_PTR(index->database));
    while (commit_group(index))
        ;
    buffer_clear(&index->sweep_position);
    measure_fullness(index);
    index->failure = 0;
    metric_subtract(index_pending_changes, 1);
}

static void recover(Index *index)
{
    const IndexHooks *hooks = &index->options.hooks;

    if (index->failure < 0)
        discard_database(index);
    if (!index->database && clock_now() >= index->reopen_at) {
        index->reopen_at = clock_now() + REOPEN_INTERVAL;

        int r = open_database(index, false);
        if (r == 0)
            hooks->emptied(hooks->context);
        else
            log_every(MINUTE, LOG_WARNING, "cannot make the index %s: %s", index->path, strerror(-r));
    }
    if (!index->database && hooks->lost)
        hooks->lost(hooks->context);
}

static void report_size(Index *index)
{
    uint64_t size = index->database ? database_file_size(index->database) : 0;

    metric_add(index_bytes, size - index->reported_size);
    index->reported_size = size;
}

static void *run(void *context)
{
    Index *index = context;

    is_index_thread = true;
    for (;;) {
        recover(index);

        bool has_more = commit_group(index);
        bool is_sweeping = index->database && index->failure == 0 && sweep_some(index);
        report_size(index);
        if (!has_more && !await_changes(index, is_sweeping ? MILLISECOND : 100 * MILLISECOND))
            return NULL;
    }
}

Index *index_new(const IndexOptions *options)
{
    Index *index = memset(xaligned_alloc(64, sizeof(Index)), 0, sizeof(Index));

    index->options = *options;
    index->path = xstrdup(options->path);
    STAILQ_INIT(&index->queue);

    bool keeps = size_to_keep(options) > 0;
    if (options->keep_contents && !keeps) {
        metric_count(index_errors_total);
        log_warning("the index %s is missing, or too large for cache-size: starting afresh", index->path);
    }

    int r = open_database(index, keeps);
    if (r < 0)
        report_loss(index, r);
    measure_fullness(index);
    return index;
}

void index_start(Index *index)
{
    recover(index);
    index->is_started = true;
    index->thread = thread_start("index", run, index);
}

bool index_free(Index *index)
{
    {
        LOCK_SCOPE(&index->lock);
        index->stopping = true;
        pthread_cond_signal(&index->changed);
    }
    if (index->is_started)
        pthread_join(index->thread, NULL);
    else if (!STAILQ_EMPTY(&index->queue))
        fail(index, -ECANCELED);

    int r = index->database && index->failure == 0 ? database_sync(index->database) : 0;
    if (r < 0)
        fail(index, r);
    if (index->failure < 0)
        discard_database(index);

    bool is_whole = index->database;
    database_close(TAKE_PTR(index->database));
    report_size(index);
    buffer_clear(&index->sweep_position);
    free(index->path);
    free(index);
    return is_whole;
}
