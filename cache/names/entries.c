#include "cache/names/entries.h"

#include "base/budget.h"
#include "base/metrics.h"

/* What malloc and the hash table add to an entry, its version and its content. */
#define ENTRY_OVERHEAD 64
#define EVICTION_STEPS_MAX 64

typedef struct Shard {
    _Alignas(64) Lock lock;
    Entry *table;
    TAILQ_HEAD(, Entry) by_age;
} Shard;

struct Entries {
    Shard shards[SHARD_COUNT];
    Index *_Atomic index;
    uint64_t epoch;
    _Alignas(64) Budget memory;
};

Entries *entries_new(Index *index, uint64_t epoch, uint64_t memory)
{
    Entries *entries = memset(xaligned_alloc(64, sizeof(Entries)), 0, sizeof(Entries));

    entries->index = index;
    entries->epoch = epoch;
    entries->memory.limit = memory;
    for (size_t i = 0; i < SHARD_COUNT; i++)
        TAILQ_INIT(&entries->shards[i].by_age);
    return entries;
}

void entries_set_index(Entries *entries, Index *index)
{
    entries->index = index;
}

static size_t cost_of_key(const char *key)
{
    return sizeof(Entry) + strlen(key) + ENTRY_OVERHEAD;
}

static void discard(Entries *entries, Shard *shard, Entry *entry)
{
    assert(shard->table);
    HASH_DELETE(hh, shard->table, entry);
    TAILQ_REMOVE(&shard->by_age, entry, link);
    entry_set_version(entries, entry, NULL);
    budget_give(&entries->memory, cost_of_key(entry->key));
    free(entry);
}

void entries_free(Entries *entries)
{
    for (Shard *shard = entries->shards; shard < entries->shards + SHARD_COUNT; shard++)
        while (shard->table)
            discard(entries, shard, shard->table);
    free(entries);
}

static Shard *shard_for(Entries *entries, const char *key)
{
    return &entries->shards[shard_of(hash64(key, strlen(key), 0))];
}

Lock *entries_lock(Entries *entries, const char *key)
{
    return &shard_for(entries, key)->lock;
}

/* Such an entry stays, so that all who read one object share its Content. */
static bool is_in_use(const Entry *entry)
{
    const Version *version = entry->version;
    return entry->lookups > 0 ||
           (version && (version->references > 1 || (version->content && version->content->references > 1)));
}

static void make_room(Entries *entries, Shard *shard)
{
    for (size_t step = 0; step < EVICTION_STEPS_MAX && shard->table && budget_left(&entries->memory) == 0; step++) {
        Entry *oldest = TAILQ_FIRST(&shard->by_age);

        if ((oldest->was_used && step < EVICTION_STEPS_MAX / 2) || is_in_use(oldest)) {
            oldest->was_used = false;
            TAILQ_REMOVE(&shard->by_age, oldest, link);
            TAILQ_INSERT_TAIL(&shard->by_age, oldest, link);
        } else
            discard(entries, shard, oldest);
    }
}

static Entry *add(Entries *entries, const char *key)
{
    Shard *shard = shard_for(entries, key);
    size_t length = strlen(key);
    Entry *entry = xcalloc(1, sizeof(Entry) + length + 1);

    make_room(entries, shard);
    entries->memory.used += cost_of_key(key);
    memcpy(entry->key, key, length + 1);
    TABLE_ADD(shard->table, entry->key, length, hash64(key, length, 0), entry);
    TAILQ_INSERT_TAIL(&shard->by_age, entry, link);
    return entry;
}

void entry_set_version(Entries *entries, Entry *entry, Version *version)
{
    Version *earlier = entry->version;

    entry->version = version ? version_ref(version) : NULL;
    entries->memory.used += (version ? version->cost : 0) - (earlier ? earlier->cost : 0);
    version_unref(earlier);
}

static Entry *load(Entries *entries, const char *key)
{
    _cleanup_(buffer_clear) Buffer value = {0};
    RecordKey storage;
    NameRecord record;

    if (key[0] == LISTING_MARK || !entries->index ||
        !index_get(entries->index, record_key_of_name(key, &storage), &value))
        return NULL;
    if (!name_record_decode((Slice){value.data, value.size}, &record)) {
        metric_count(index_errors_total);
        return NULL;
    }

    const char *separator = strchr(key, GENERATION_SEPARATOR);
    _cleanup_free_ char *cut_key = separator ? xstrndup(key, (size_t)(separator - key)) : NULL;
    const char *name = cut_key ? cut_key : key;
    _cleanup_(content_unrefp) Content *content = content_new(record.content, name, &record.info);
    if (record.location.size > 0)
        memcpy(content->location, record.location.data, record.location.size);
    _cleanup_(version_unrefp) Version *version =
        version_new(name, &record.info, content, record.project, record.media, record.resource);

    Entry *entry = add(entries, key);
    entry_set_version(entries, entry, version);
    entry->is_volatile = record.is_volatile;

    /* Writes do not seek out older generations, so their trust rests on stamps, which do not outlive the process. */
    if (record.epoch == entries->epoch && !separator) {
        entry->heard_at = record.heard_at;
        entry->live_at = record.live_at;
        entry->exists = record.exists;
    }
    return entry;
}

Entry *entries_find_in_ram(Entries *entries, const char *key)
{
    size_t length = strlen(key);
    uint64_t hash = hash64(key, length, 0);
    Entry *entry;

    HASH_FIND_BYHASHVALUE(hh, entries->shards[shard_of(hash)].table, key, length, (unsigned)hash, entry);
    return entry;
}

Entry *entries_find(Entries *entries, const char *key)
{
    Entry *entry = entries_find_in_ram(entries, key);

    if (!entry)
        return load(entries, key);
    if (!entry->was_used)
        entry->was_used = true;
    return entry;
}

Entry *entries_find_or_add(Entries *entries, const char *key)
{
    Entry *entry = entries_find(entries, key);
    return entry ? entry : add(entries, key);
}

void entries_visit(Entries *entries, const char *prefix, void (*visit)(Entry *entry, void *context), void *context)
{
    for (Shard *shard = entries->shards; shard < entries->shards + SHARD_COUNT; shard++) {
        LOCK_SCOPE(&shard->lock);

        for (Entry *entry = shard->table; entry; entry = entry->hh.next)
            if (entry->key[0] != LISTING_MARK && startswith(entry->key, prefix))
                visit(entry, context);
    }
}

/* Whether the index can do without this record: what it holds now stays true, and leads to the same bytes. That is so
 * for nearly all that a listing changes, since it only adds a resource. */
static bool is_dispensable(Index *index, Slice key, NameRecord record, bool has_blocks)
{
    _cleanup_(buffer_clear) Buffer saved = {0}, wanted = {0};
    NameRecord old;

    if (!index_get(index, key, &saved))
        return index_is_behind(index) && record.resource.size > 0 && record.media.size == 0 && !has_blocks;
    if (!name_record_decode((Slice){saved.data, saved.size}, &old))
        return false;

    if (old.resource.size == 0)
        record.resource = old.resource;

    /* The tickets of another epoch were loaded as zeros. */
    if (old.epoch != record.epoch && record.heard_at == 0) {
        record.epoch = old.epoch;
        record.heard_at = old.heard_at;
        record.live_at = old.live_at;
        record.exists = old.exists;
    }
    name_record_encode(&record, &wanted);
    return slice_equal((Slice){wanted.data, wanted.size}, (Slice){saved.data, saved.size});
}

void entry_save(Entries *entries, const Entry *entry)
{
    RecordKey storage;
    Slice key = record_key_of_name(entry->key, &storage);
    const Version *version = entry->version;
    Index *index = entries->index;

    if (!index)
        return;
    if (!version) {
        index_delete(index, key);
        return;
    }

    Content *content = version->content;
    _cleanup_(buffer_clear) Buffer value = {0};
    NameRecord record = {.info = version->info,
                         .content = content->id,
                         .epoch = entries->epoch,
                         .heard_at = entry->heard_at,
                         .live_at = entry->live_at,
                         .exists = entry->exists,
                         .is_volatile = entry->is_volatile,
                         .project = slice_of_text(version->project),
                         .media = version->media,
                         .resource = version->resource};
    Location location = {0};
    if (content_is_small(content)) {
        LOCK_SCOPE(&content->lock);
        memcpy(&location, content->location, location_size(content->size));
    }
    if (location.segment != SEGMENT_NONE)
        record.location = (Slice){&location, location_size(content->size)};

    /* Listings come faster than the index commits: leave its last half to the records that lead to cached bytes. */
    if ((index_is_behind(index) || index_is_half_full(index)) &&
        is_dispensable(index, key, record, record.location.size > 0 || content->saved_at != 0))
        return;
    name_record_encode(&record, &value);
    index_put(index, key, (Slice){value.data, value.size}, false);
}
