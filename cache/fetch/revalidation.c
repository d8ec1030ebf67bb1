#include "cache/fetch/revalidation.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/fetch/pages.h"

/* Less than a page, so that a few names that are not cached still fit. */
#define RANGE_NAMES 900
#define NAMES_MIN 32

/* This many checks in a quarter of the TTL come to more than the price of a listing in a whole one. */
#define CHECKS_TO_LIST 4
#define WINDOW_MAX (15 * SECOND)

#define PATIENCE (2 * SECOND)
#define REST (10 * MINUTE)
#define REST_AFTER_FAILURE (30 * SECOND)
#define RANGE_COST 512

struct NameRange {
    char *first, *last; /* Inclusive. */
    char *project;
    size_t name_count;
    bool fills_a_page; /* Though it may be with names that are not cached. */

    nsec_t listed_at; /* 0 if never. */
    nsec_t window_ends_at;
    unsigned extra_checks; /* Needed for the next listing, after those that found no memory. */
    unsigned checks;       /* In this window. */
    bool may_be_read;      /* As one of those has shown. */
    bool serves_probes;    /* Its names are trusted already, so a listing need not wait for a read. */
    unsigned checks_open;  /* While there are any, or it is being listed, it stays in the table. */
    bool is_being_listed;
    bool is_late;
    TaskList waiters;
};

struct Revalidation {
    Lock lock;
    NameRange **ranges; /* In order, and apart. */
    size_t count;
    size_t capacity;
};

typedef struct RangeListing {
    CacheWorker *worker;
    NameRange *range;
    Call call;
    Ticket ticket;
    Fact fact;
    bool lacked_memory;
    Timer patience;
} RangeListing;

Revalidation *revalidation_new(uint64_t memory)
{
    Revalidation *revalidation = xnew(Revalidation);

    revalidation->capacity = memory / RANGE_COST + 1;
    revalidation->ranges = xcalloc(revalidation->capacity, sizeof(NameRange *));
    return revalidation;
}

static void range_free(NameRange *range)
{
    free(range->first);
    free(range->last);
    free(range->project);
    free(range);
}

static void remove_range(Revalidation *revalidation, size_t place)
{
    range_free(revalidation->ranges[place]);
    memmove(&revalidation->ranges[place], &revalidation->ranges[place + 1],
            (--revalidation->count - place) * sizeof(NameRange *));
}

void revalidation_free(Revalidation *revalidation)
{
    while (revalidation->count > 0)
        remove_range(revalidation, revalidation->count - 1);
    free(revalidation->ranges);
    free(revalidation);
}

/* The place of the first range that does not end before the key. */
static size_t place_of(const Revalidation *revalidation, const char *key)
{
    size_t low = 0;

    for (size_t high = revalidation->count; low < high;) {
        size_t middle = (low + high) / 2;

        if (strcmp(revalidation->ranges[middle]->last, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static NameRange *range_at(const Revalidation *revalidation, size_t place, const char *key)
{
    return place < revalidation->count && strcmp(revalidation->ranges[place]->first, key) <= 0
               ? revalidation->ranges[place]
               : NULL;
}

typedef struct Walk {
    const char *folder; /* Which the walk does not leave. */
    const char *bound;  /* A neighbouring range's edge, or NULL. */
    bool backwards;
    size_t count, most;
    size_t skipped; /* Cut names and older generations, of which there may be any number in a row. */
    char farthest[DATABASE_KEY_MAX + 1];
} Walk;

static bool walk_name(Slice record_key, Slice value, void *context)
{
    Walk *walk = context;
    Slice name = record_name_in_key(record_key);
    char text[sizeof(walk->farthest)];

    if (!name.data)
        return record_kind(record_key) == RECORD_NAME && ++walk->skipped < RANGE_NAMES;
    *(char *)mempcpy(text, name.data, name.size) = '\0';
    if (!startswith(text, walk->folder) ||
        (walk->bound && (walk->backwards ? strcmp(text, walk->bound) <= 0 : strcmp(text, walk->bound) >= 0)))
        return false;
    if (strchr(text, '\n'))
        return ++walk->skipped < RANGE_NAMES;
    memcpy(walk->farthest, text, name.size + 1);
    return ++walk->count < walk->most;
}

/* Returns the farthest of the cached names on one side of the key that the range has room for, and counts them. */
static char *walk_from(Index *index, const char *key, Walk walk, NameRange *range)
{
    RecordKey storage;

    walk.most = RANGE_NAMES - range->name_count;
    if (walk.most > 0)
        index_scan(index, record_key_of_name(key, &storage), walk.backwards, walk_name, &walk);
    range->name_count += walk.count;
    return xstrdup(walk.count > 0 && (strcmp(walk.farthest, key) < 0) == walk.backwards ? walk.farthest : key);
}

/* Where a new range may lie: within a folder, and between two other ranges. */
typedef struct Gap {
    const char *folder;
    char *below, *above; /* NULL where there is no other. */
} Gap;

static void gap_clear(Gap *gap)
{
    free(gap->below);
    free(gap->above);
}

/* Reads the index, which may wait for a disk, so no lock of the table is held. */
static NameRange *measure_range(Index *index, const char *key, const Gap *gap)
{
    NameRange *range = xnew(NameRange);

    range->last = walk_from(index, key, (Walk){gap->folder, gap->above, .backwards = false}, range);
    range->first = walk_from(index, key, (Walk){gap->folder, gap->below, .backwards = true}, range);
    STAILQ_INIT(&range->waiters);
    return range;
}

static bool is_idle(const NameRange *range)
{
    return range->checks_open == 0 && !range->is_being_listed;
}

/* One that was measured while the cache was filling makes way for a larger one. */
static void remove_if_short(Revalidation *revalidation, size_t place, const char *key)
{
    const NameRange *range = place < revalidation->count ? revalidation->ranges[place] : NULL;

    if (range && is_idle(range) && !range->fills_a_page && range->name_count < RANGE_NAMES * 3 / 4 &&
        strncmp(range->first, key, strcspn(key, "/") + 1) == 0)
        remove_range(revalidation, place);
}

/* Returns the key's range if that is still of use. Otherwise clears the way for a new one, and says where it may lie.
 */
static NameRange *find_range(Revalidation *revalidation, const char *key, Gap *gap)
{
    size_t place = place_of(revalidation, key);
    NameRange *range = range_at(revalidation, place, key);

    if (range) {
        bool is_in_folder = startswith(range->first, gap->folder) && startswith(range->last, gap->folder);

        /* A range whose listing vouched for too few names is measured again now and then, since the cache fills. */
        if (!is_idle(range) ||
            (is_in_folder && (range->name_count >= NAMES_MIN || clock_now() < range->window_ends_at)))
            return range;
        remove_range(revalidation, place);
    }
    remove_if_short(revalidation, place, key);
    if (place > 0)
        remove_if_short(revalidation, place - 1, key);

    place = place_of(revalidation, key);
    gap->below = place > 0 ? xstrdup(revalidation->ranges[place - 1]->last) : NULL;
    gap->above = place < revalidation->count ? xstrdup(revalidation->ranges[place]->first) : NULL;
    return NULL;
}

/* Returns whether the table has taken the range over. Another thread may have added one that overlaps it. */
static bool add_range(Revalidation *revalidation, NameRange *range)
{
    size_t place = place_of(revalidation, range->first);

    /* While the cache fills, thin ranges would cut the names into pieces of which none is ever worth a listing. */
    if (range->name_count < NAMES_MIN ||
        (place < revalidation->count && strcmp(revalidation->ranges[place]->first, range->last) <= 0))
        return false;

    if (revalidation->count > 0 && revalidation->count == revalidation->capacity) {
        size_t victim = hash64(range->first, strlen(range->first), 0) % revalidation->count;

        if (!is_idle(revalidation->ranges[victim]))
            return false;
        remove_range(revalidation, victim);
        place -= victim < place;
    }
    memmove(&revalidation->ranges[place + 1], &revalidation->ranges[place],
            (revalidation->count++ - place) * sizeof(NameRange *));
    revalidation->ranges[place] = range;
    return true;
}

/* The right to list may be limited to a prefix. Returns the outermost folder around the key that lies inside all those
 * that GCS has refused to list, to be freed; or NULL if there is none. */
static char *find_listable_folder(Cache *cache, const char *key)
{
    Ticket now = trust_now(cache->trust);
    char *outermost = NULL;

    for (const char *slash = strrchr(key, '/'); slash; slash = memrchr(key, '/', (size_t)(slash - key))) {
        _cleanup_free_ char *folder = xstrndup(key, (size_t)(slash - key) + 1);

        if (facts_get(cache->facts, FACT_UNLISTABLE, folder, NULL) > now)
            break;
        free(outermost);
        outermost = TAKE_PTR(folder);
    }
    return outermost;
}

static void release_waiters(RangeListing *listing, bool has_ended)
{
    NameRange *range = listing->range;
    LOCK_SCOPE(&listing->worker->cache->revalidation->lock);

    range->is_late = !has_ended;
    if (has_ended) {
        range->is_being_listed = range->may_be_read = false;
        range->checks = 0;
        range->extra_checks = listing->lacked_memory ? MIN(2 * range->extra_checks + CHECKS_TO_LIST, RANGE_NAMES) : 0;
    }
    task_list_post_all(&range->waiters);
}

static void on_patience_lost(Timer *timer)
{
    release_waiters(CONTAINER_OF(timer, RangeListing, patience), false);
}

static uint64_t on_page(Call *call, const Answer *answer)
{
    RangeListing *listing = CONTAINER_OF(call, RangeListing, call);
    Cache *cache = listing->worker->cache;
    const ListedPage *page = &answer->page;
    size_t vouched = page_learn(cache, page, listing->fact, call->project, listing->ticket);
    const char *reached = page->count > 0 ? page->objects[page->count - 1].key : NULL;

    /* The end of the listing lies just past the children of the range's last name. */
    LOCK_SCOPE(&cache->revalidation->lock);
    NameRange *range = listing->range;
    if (reached && page->is_last && page->hides_no_names && streq(reached, range->last))
        facts_put(cache->facts, FACT_CHILDLESS, reached, NULL, listing->ticket);

    range->name_count = vouched;
    range->fills_a_page = !page->is_last;
    if (vouched < NAMES_MIN)
        range->window_ends_at = clock_now() + REST;
    else if (reached && !page->is_last && strcmp(reached, range->last) < 0 && strcmp(reached, range->first) >= 0) {
        free(range->last);
        range->last = xstrdup(reached);
    }
    return 0;
}

static void on_done(Call *call, ReadError error)
{
    RangeListing *listing = CONTAINER_OF(call, RangeListing, call);
    CacheWorker *worker = listing->worker;
    ListingFacts *facts = worker->cache->facts;
    Ticket now = trust_now(worker->cache->trust);

    /* Readers wait for a listing, so one that GCS fails is not tried again soon. A lack of memory passes sooner. */
    if (error == ERROR_DENIED) {
        facts_put(facts, FACT_UNLISTABLE, call->key, NULL, now + REST);
        log_once(
            LOG_INFO,
            "cannot list gs://%.*s, so cached objects there may have to be checked one by one; for data that never "
            "changes, a rule with metadata-ttl = forever avoids that",
            (int)(strrchr(call->key, '/') - call->key), call->key);
    } else if (error < 0 && error != ERROR_NO_MEMORY)
        facts_put(facts, FACT_LISTINGS_FAIL, call->key, NULL, now + REST_AFTER_FAILURE);
    listing->lacked_memory = error == ERROR_NO_MEMORY;

    timer_stop(worker->loop, &listing->patience);
    release_waiters(listing, true);
    free((char *)call->key);
    free((char *)call->page.first_name);
    free((char *)call->page.end_name);
    free((char *)call->project);
    free(listing);
    worker->operations--;
}

static nsec_t window_for(nsec_t ttl)
{
    return MIN(ttl / 4, WINDOW_MAX);
}

static bool wants_listing(const NameRange *range)
{
    return range->checks >= CHECKS_TO_LIST + range->extra_checks && range->name_count >= NAMES_MIN;
}

/* What all the range's keys begin with, up to a whole UTF-8 character. */
static char *common_prefix(const NameRange *range)
{
    size_t length = 0;

    while (range->first[length] && range->first[length] == range->last[length])
        length++;
    while ((range->first[length] & 0xc0) == 0x80)
        length--;
    return xstrndup(range->first, length);
}

static void list_if_due(CacheWorker *worker, NameRange *range)
{
    if (!wants_listing(range) || !(range->may_be_read || range->serves_probes) || range->is_being_listed ||
        worker->cache->is_draining)
        return;

    RangeListing *listing = xnew(RangeListing);
    *listing = (RangeListing){worker, range, .ticket = trust_now(worker->cache->trust),
                              .fact = range->may_be_read ? FACT_REVALIDATED : FACT_LISTED};
    listing->call = (Call){.kind = CALL_PAGE,
                           .key = common_prefix(range),
                           .page = {.first_name = xstrdup(strchr(range->first, '/') + 1),
                                    .end_name = xasprintf("%s%c", strchr(range->last, '/') + 1, '/' + 1)},
                           .project = range->project ? xstrdup(range->project) : NULL,
                           .priority = PRIORITY_GUESS,
                           .answered = on_page,
                           .done = on_done};
    range->is_being_listed = true;
    range->listed_at = clock_now();
    metric_count(revalidation_listings_total);
    worker->operations++;
    timer_start(worker->loop, &listing->patience, PATIENCE, on_patience_lost);
    worker->origin->start(worker->origin, &listing->call);
}

bool revalidation_await(Cache *cache, const char *key, Task *waiter)
{
    Revalidation *revalidation = cache->revalidation;
    LOCK_SCOPE(&revalidation->lock);
    NameRange *range = range_at(revalidation, place_of(revalidation, key), key);

    if (!range || range->is_late || !(range->is_being_listed || (wants_listing(range) && range->checks_open > 0)))
        return false;
    STAILQ_INSERT_TAIL(&range->waiters, waiter, link);
    return true;
}

/* One check that comes as soon as the last listing runs out shows the same pace as several would. */
static bool is_still_busy(const NameRange *range, nsec_t ttl, nsec_t now)
{
    nsec_t age = now - MIN(range->listed_at, now);

    return range->listed_at != 0 && age > ttl / 2 && age - MIN(ttl, age) < window_for(ttl) / CHECKS_TO_LIST;
}

static NameRange *count_check(CacheWorker *worker, NameRange *range, const char *project, nsec_t ttl,
                              bool is_name_trusted)
{
    nsec_t now = clock_now();

    if (now >= range->window_ends_at) {
        range->window_ends_at = now + window_for(ttl);
        range->checks = is_still_busy(range, ttl, now) ? CHECKS_TO_LIST - 1 : 0;
        range->may_be_read = false;
    }
    free(range->project);
    range->project = project ? xstrdup(project) : NULL;
    range->serves_probes = is_name_trusted;
    range->checks++;
    range->checks_open++;
    list_if_due(worker, range);
    return range;
}

NameRange *revalidation_begin_check(CacheWorker *worker, const char *key, const char *project, nsec_t ttl,
                                    bool is_name_trusted)
{
    Cache *cache = worker->cache;
    Revalidation *revalidation = cache->revalidation;

    if (!cache->index || facts_get(cache->facts, FACT_LISTINGS_FAIL, key, NULL) > trust_now(cache->trust))
        return NULL;
    _cleanup_free_ char *folder = find_listable_folder(cache, key);
    if (!folder)
        return NULL;

    _cleanup_(gap_clear) Gap gap = {.folder = folder};
    {
        LOCK_SCOPE(&revalidation->lock);
        NameRange *known = find_range(revalidation, key, &gap);

        if (known)
            return count_check(worker, known, project, ttl, is_name_trusted);
    }

    NameRange *measured = measure_range(cache->index, key, &gap);
    LOCK_SCOPE(&revalidation->lock);
    if (!add_range(revalidation, measured))
        range_free(measured);

    NameRange *range = range_at(revalidation, place_of(revalidation, key), key);
    return range ? count_check(worker, range, project, ttl, is_name_trusted) : NULL;
}

void revalidation_end_check(CacheWorker *worker, NameRange *range, ReadError error, bool was_a_read)
{
    LOCK_SCOPE(&worker->cache->revalidation->lock);

    range->checks_open--;
    if (was_a_read && (error == 0 || error == ERROR_DENIED))
        range->may_be_read = error == 0;
    list_if_due(worker, range);
    if (!range->is_being_listed)
        task_list_post_all(&range->waiters);
}
