#include "daemon/service/dataset/dataset.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/prefetch/dataset_space.h"
#include "daemon/service/dataset/page.h"
#include "daemon/service/read_feed.h"

#define PAUSE_MAX (30 * SECOND)   /* Without a first read, after which the job counts as gone. */
#define MEMORY_SPAN (10 * MINUTE) /* The same, after which its reads are forgotten too. */
#define REST_AFTER_REFUSAL (10 * MINUTE)
#define REST_AFTER_FAILURE (30 * SECOND)
#define ROOM_SPAN (50 * MILLISECOND) /* Measuring the room looks at every segment. */

#define RECENT_READS 64
#define QUEUED_MIN 500 /* With fewer, the next page is listed. */

/* Each of these in a row ends a walk. */
#define FAILURES_MAX 32
#define REPEATS_MAX 64 /* Misses of objects that were read before: the first epoch is over. */
#define STRAYS_MAX 256 /* Misses while fetching in order: the job has gone elsewhere. */

typedef enum Phase {
    PHASE_WATCHING,
    PHASE_PROBING,
    PHASE_FETCHING,
    PHASE_CLOSED,
} Phase;

typedef struct Item {
    Dataset *dataset;
    uint64_t generation, size; /* As listed. */
    Preload *preload;          /* Once started. */
    TAILQ_ENTRY(Item) link;
    char key[];
} Item;

typedef struct Fetching {
    Preload preload;
    PreloadTotals totals;
    Item *item;
} Fetching;

typedef TAILQ_HEAD(ItemList, Item) ItemList;

struct Dataset {
    DatasetCommons *commons;
    uint8_t id;
    char *bucket; /* With its slash. */
    Phase phase;
    Misses misses;
    Allowance allowance;
    Locality locality;
    nsec_t read_at, rests_until;

    char *folder; /* Of the last walk that fetched. */
    nsec_t fetching_since;
    bool is_active;

    /* The present walk. */
    Survey survey;
    PageRequest page;
    char *next_key; /* Where the next page begins. NULL if none follows. */
    bool has_wrapped;
    ItemList queued, started;
    size_t queued_count;
    unsigned failures, repeats, strays;

    uint64_t recent[RECENT_READS]; /* A ring of hashes, so that ranks that miss an object together count once. */
    size_t recent_count;
};

static const Policy *policy_of(const Dataset *dataset, const char *key)
{
    return settings_policy(dataset->commons->worker->service->settings, key);
}

static Cache *cache_of(const Dataset *dataset)
{
    return dataset->commons->worker->service->cache;
}

static bool overlaps(const char *prefix, const char *other)
{
    return prefix && (startswith(prefix, other) || startswith(other, prefix));
}

static uint64_t hash_of(const Item *item)
{
    return cache_lasting_hash(item->key, item->generation);
}

static size_t cost_of_item(const char *key)
{
    return sizeof(Item) + strlen(key) + 1;
}

static void item_free(Item *item)
{
    budget_give(&item->dataset->commons->worker->service->buffers, cost_of_item(item->key));
    free(item);
}

static void enqueue(Dataset *dataset, const PageObject *object)
{
    if (!budget_take(&dataset->commons->worker->service->buffers, cost_of_item(object->key)))
        return;

    Item *item = xmalloc(cost_of_item(object->key));
    *item = (Item){.dataset = dataset, .generation = object->generation, .size = object->size};
    memcpy(item->key, object->key, strlen(object->key) + 1);
    TAILQ_INSERT_TAIL(&dataset->queued, item, link);
    dataset->queued_count++;
}

/* Fetches that are under way go on. */
static void end_walk(Dataset *dataset)
{
    if (dataset->phase != PHASE_PROBING && dataset->phase != PHASE_FETCHING)
        return;
    dataset->phase = PHASE_WATCHING;
    page_request_cancel(&dataset->page);
    for (Item *item = TAILQ_FIRST(&dataset->queued), *next; item; item = next) {
        next = TAILQ_NEXT(item, link);
        item_free(item);
    }
    TAILQ_INIT(&dataset->queued);
    dataset->queued_count = 0;
    free(TAKE_PTR(dataset->next_key));
    survey_end(&dataset->survey, &dataset->misses);
    survey_clear(&dataset->survey);
}

/* Gives the job up: its credit lapses, and the cache no longer spares what it has not read. */
static void stop(Dataset *dataset)
{
    Item *item;

    end_walk(dataset);
    TAILQ_FOREACH (item, &dataset->started, link)
        item->preload->is_cancelled = true;
    dataset->allowance.credit = (Quantity){0};
    dataset->is_active = false;
}

void dataset_close(Dataset *dataset)
{
    stop(dataset);
    locality_clear(&dataset->locality);
    dataset->phase = PHASE_CLOSED;
}

static ObjectState state_of(const Dataset *dataset, const PageObject *object)
{
    Mark mark = marks_get(dataset->commons->marks, cache_lasting_hash(object->key, object->generation));

    if (object->state == OBJECT_IGNORED || object->size > DATASET_OBJECT_BYTES_MAX ||
        !policy_prefetches_datasets(policy_of(dataset, object->key)) || !cache_owns(cache_of(dataset), object->key, 0))
        return OBJECT_IGNORED;
    if (mark.state != MARK_NONE && mark.owner == dataset->id)
        return mark.state == MARK_READ ? OBJECT_READ : OBJECT_PREFETCHED;
    return cache_holds(cache_of(dataset), object->key, object->generation) ? OBJECT_IGNORED : OBJECT_ABSENT;
}

/* What an earlier job left unread counts against the cap again only if this is the same folder. */
static void begin_fetching(Dataset *dataset)
{
    const Survey *survey = &dataset->survey;

    if (!dataset->is_active && !overlaps(dataset->folder, survey->folder)) {
        dataset->allowance.unread = (Quantity){0};
        dataset->fetching_since = clock_now();
    }
    free(dataset->folder);
    dataset->folder = xstrdup(survey->folder);
    dataset->is_active = true;
    dataset->phase = PHASE_FETCHING;
    dataset->failures = dataset->strays = 0;
    for (size_t i = 0; i < PROBE_MISSES; i++)
        allowance_earn(&dataset->allowance, survey->order, dataset->misses.sizes[i]);
}

static void take_page(Dataset *dataset, PageObject *objects, size_t count)
{
    for (size_t i = 0; i < count; i++)
        objects[i].state = state_of(dataset, &objects[i]);

    size_t wanted = survey_judge_page(&dataset->survey, objects, count);
    if (wanted > 0 && dataset->phase == PHASE_PROBING)
        begin_fetching(dataset);
    for (size_t i = 0; i < count; i++)
        if (objects[i].is_wanted)
            enqueue(dataset, &objects[i]);

    /* A shuffled walk began in the middle of the folder, so it goes on from the beginning. */
    if (wanted > 0 && !dataset->page.is_last)
        dataset->next_key = TAKE_PTR(objects[count - 1].key);
    else if (dataset->survey.order == READ_ORDER_SHUFFLED && !dataset->has_wrapped) {
        dataset->next_key = xstrdup(dataset->survey.folder);
        dataset->has_wrapped = true;
    }
}

static void on_page(PageRequest *page, ReadError error, PageObject *objects, size_t count)
{
    Dataset *dataset = CONTAINER_OF(page, Dataset, page);
    bool is_awaited = dataset->phase == PHASE_PROBING || dataset->phase == PHASE_FETCHING;

    if (is_awaited && error == 0)
        take_page(dataset, objects, count);
    else if (is_awaited) {
        if (error == ERROR_DENIED)
            log_once(LOG_INFO, "cannot list gs://%s, so datasets there are not prefetched", dataset->survey.folder);
        dataset->rests_until = clock_now() + (error == ERROR_DENIED ? REST_AFTER_REFUSAL : REST_AFTER_FAILURE);
        end_walk(dataset);
    }
    dataset->commons->changed(dataset->commons);
}

static void list_page(Dataset *dataset, const char *first_key)
{
    const Survey *survey = &dataset->survey;

    metric_count(prefetch_listings_total);
    page_request_start(&dataset->page, survey->folder, first_key, dataset->has_wrapped ? survey->first_key : NULL);
}

/* A warm that follows a job knows its order, and needs the room. */
static bool is_probe_due(const Dataset *dataset, nsec_t now)
{
    return dataset->phase == PHASE_WATCHING && misses_call_for_probe(&dataset->misses) && now >= dataset->rests_until &&
           now < dataset->read_at + PAUSE_MAX && read_feed_listeners() == 0;
}

static void keep_listing(Dataset *dataset, nsec_t now)
{
    if (dataset->page.is_under_way)
        return;
    if (dataset->next_key && dataset->queued_count < QUEUED_MIN) {
        _cleanup_free_ char *first_key = TAKE_PTR(dataset->next_key);

        list_page(dataset, first_key);
        return;
    }
    if (dataset->queued_count == 0)
        end_walk(dataset);
    if (is_probe_due(dataset, now)) {
        survey_begin(&dataset->survey, &dataset->misses);
        dataset->phase = PHASE_PROBING;
        dataset->has_wrapped = false;
        list_page(dataset, dataset->survey.first_key);
    }
}

/* An object that has been replaced by a larger one gets no more than was paid for. */
static uint64_t on_sized(Preload *preload)
{
    return CONTAINER_OF(preload, Fetching, preload)->item->size;
}

static void on_preloaded(Preload *preload, ReadError error)
{
    _cleanup_free_ Fetching *fetching = CONTAINER_OF(preload, Fetching, preload);
    Item *item = fetching->item;
    Dataset *dataset = item->dataset;
    DatasetCommons *commons = dataset->commons;
    bool has_fetched = error == 0 || fetching->totals.fetched_bytes > 0;

    if (marks_get(commons->marks, hash_of(item)).state == MARK_FETCHING) {
        marks_put(commons->marks, hash_of(item), (Mark){has_fetched ? MARK_UNREAD : MARK_NONE, dataset->id});
        if (has_fetched)
            cache_note_prefetched(cache_of(dataset), item->key, clock_now());
        else
            allowance_settle(&dataset->allowance, item->size);
    }
    commons->fetching_bytes -= item->size;
    TAILQ_REMOVE(&dataset->started, item, link);
    item_free(item);

    dataset->failures = error < 0 ? dataset->failures + 1 : 0;
    if (error != ERROR_CANCELLED && dataset->failures >= FAILURES_MAX) {
        dataset->rests_until = clock_now() + REST_AFTER_FAILURE;
        end_walk(dataset);
    }
    commons->changed(commons);
}

static void start_fetch(Dataset *dataset, Item *item)
{
    DatasetCommons *commons = dataset->commons;
    Fetching *fetching = xnew(Fetching);

    allowance_spend(&dataset->allowance, item->size);
    commons->room -= item->size;
    commons->fetching_bytes += item->size;
    marks_put(commons->marks, hash_of(item), (Mark){MARK_FETCHING, dataset->id});
    metric_count(prefetch_objects_total);
    metric_add(prefetch_bytes_total, item->size);

    fetching->item = item;
    fetching->preload = (Preload){.key = item->key,
                                  .ttl = policy_of(dataset, item->key)->metadata_ttl,
                                  .priority = PRIORITY_GUESS,
                                  .generation = item->generation,
                                  .size = item->size,
                                  .totals = &fetching->totals,
                                  .sized = on_sized,
                                  .done = on_preloaded};
    item->preload = &fetching->preload;
    TAILQ_INSERT_TAIL(&dataset->started, item, link);
    preload_start(commons->preloader, item->preload);
}

static bool has_room(DatasetCommons *commons, uint64_t size, nsec_t now)
{
    if (now >= commons->room_stale_at) {
        uint64_t room = cache_prefetch_room(commons->worker->service->cache);

        commons->room = room - MIN(commons->fetching_bytes, room);
        commons->room_stale_at = now + ROOM_SPAN;
    }
    return commons->room >= size;
}

static bool is_capped(const Dataset *dataset, const char *key)
{
    return policy_of(dataset, key)->dataset_prefetch == PREFETCH_AUTO && !dataset->locality.is_local;
}

/* Starts the first object in the queue, or drops it if a client has read it or a new rule forbids it. */
static bool take_queued(Dataset *dataset, nsec_t now)
{
    DatasetCommons *commons = dataset->commons;
    Item *item = TAILQ_FIRST(&dataset->queued);

    if (!item || !preloader_has_room(commons->preloader))
        return false;

    Mark mark = marks_get(commons->marks, hash_of(item));
    bool is_wanted = (mark.state == MARK_NONE || mark.owner != dataset->id) &&
                     policy_prefetches_datasets(policy_of(dataset, item->key));
    if (is_wanted &&
        !(allowance_covers(&dataset->allowance, dataset->survey.order, is_capped(dataset, item->key), item->size) &&
          has_room(commons, item->size, now)))
        return false;

    TAILQ_REMOVE(&dataset->queued, item, link);
    dataset->queued_count--;
    if (is_wanted)
        start_fetch(dataset, item);
    else
        item_free(item);
    return true;
}

bool dataset_advance(Dataset *dataset, nsec_t now)
{
    DatasetCommons *commons = dataset->commons;
    const Item *next = TAILQ_FIRST(&dataset->queued);

    if (dataset->phase == PHASE_CLOSED)
        return false;
    if (now >= dataset->read_at + MEMORY_SPAN)
        dataset_close(dataset);
    else if (dataset->is_active && now >= dataset->read_at + PAUSE_MAX)
        stop(dataset);
    else if (dataset->locality.is_pending || (next && is_capped(dataset, next->key)))
        locality_find(&dataset->locality, &commons->region, commons->worker->upstream, dataset->folder);
    keep_listing(dataset, now);
    return take_queued(dataset, now);
}

/* Returns whether it was among them already. */
static bool add_to_recent(Dataset *dataset, uint64_t hash)
{
    for (size_t i = 0; i < RECENT_READS; i++)
        if (dataset->recent[i] == hash)
            return true;
    dataset->recent[dataset->recent_count++ % RECENT_READS] = hash;
    return false;
}

static void note_first_read(Dataset *dataset, const Version *version, bool was_prefetched, nsec_t now)
{
    if (dataset->phase != PHASE_FETCHING) {
        if (!was_prefetched)
            misses_add(&dataset->misses, version->key, version->info.size);
    } else if (startswith(version->key, dataset->folder)) {
        allowance_earn(&dataset->allowance, dataset->survey.order, version->info.size);
        dataset->strays = was_prefetched ? 0 : dataset->strays + 1;
        if (dataset->survey.order == READ_ORDER_ASCENDING && dataset->strays >= STRAYS_MAX)
            end_walk(dataset);
    } else
        return;
    dataset->read_at = now;
    dataset->repeats = 0;
}

void dataset_note_read(Dataset *dataset, const ReadNote *note, nsec_t now)
{
    const Version *version = note->version;
    uint64_t hash = version->content->lasting_hash;
    Mark mark = marks_get(dataset->commons->marks, hash);
    bool is_own = mark.state != MARK_NONE && mark.owner == dataset->id;
    bool was_prefetched = mark_is_prefetched(mark) && !note->was_evicted;
    bool is_recent = add_to_recent(dataset, hash);

    if (is_own && mark.state == MARK_READ) {
        if (note->is_miss && !is_recent && ++dataset->repeats >= REPEATS_MAX && dataset->is_active)
            stop(dataset);
        return;
    }
    if (was_prefetched) {
        metric_count(prefetch_used_objects_total);
        metric_add(prefetch_used_bytes_total, version->info.size);
        if (is_own)
            allowance_settle(&dataset->allowance, version->info.size);
        if (mark.state == MARK_UNREAD)
            cache_note_prefetched_read(cache_of(dataset), version);
    }
    marks_put(dataset->commons->marks, hash, (Mark){MARK_READ, dataset->id});
    note_first_read(dataset, version, was_prefetched, now);
}

Dataset *dataset_new(DatasetCommons *commons, const char *key, uint8_t id)
{
    Dataset *dataset = xnew(Dataset);

    dataset->commons = commons;
    dataset->id = id;
    dataset->bucket = xstrndup(key, strcspn(key, "/") + 1);
    dataset->read_at = clock_now();
    dataset->page = (PageRequest){.origin = commons->worker->origin, .done = on_page};
    TAILQ_INIT(&dataset->queued);
    TAILQ_INIT(&dataset->started);
    return dataset;
}

void dataset_free(Dataset *dataset)
{
    assert(!dataset_is_busy(dataset));
    dataset_close(dataset);
    misses_clear(&dataset->misses);
    free(dataset->folder);
    free(dataset->bucket);
    free(dataset);
}

bool dataset_takes(const Dataset *dataset, const char *key)
{
    return dataset->phase != PHASE_CLOSED && startswith(key, dataset->bucket);
}

bool dataset_is_closed(const Dataset *dataset)
{
    return dataset->phase == PHASE_CLOSED;
}

bool dataset_is_busy(const Dataset *dataset)
{
    return dataset->page.is_under_way || dataset->locality.is_pending || !TAILQ_EMPTY(&dataset->started);
}

bool dataset_touches(const Dataset *dataset, const char *prefix)
{
    const Item *item;

    TAILQ_FOREACH (item, &dataset->started, link)
        if (startswith(item->key, prefix))
            return true;
    return overlaps(dataset->survey.folder, prefix) || overlaps(dataset->folder ?: dataset->bucket, prefix);
}

nsec_t dataset_active_since(const Dataset *dataset)
{
    return dataset->is_active ? dataset->fetching_since : FOREVER;
}

nsec_t dataset_read_at(const Dataset *dataset)
{
    return dataset->read_at;
}

json_t *dataset_describe(const Dataset *dataset)
{
    if (!dataset->is_active)
        return NULL;
    return json_pack("{s:o?, s:I, s:b}", "url", json_sprintf("gs://%s", dataset->folder), "unread_bytes",
                     (json_int_t)dataset->allowance.unread.bytes, "capped", is_capped(dataset, dataset->folder));
}
