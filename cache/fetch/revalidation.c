#include "cache/fetch/revalidation.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/fetch/pages.h"

/* Less than a page, so that a few names that are not cached still fit. */
#define RANGE_NAMES 900
#define FEWEST_NAMES 32

/* This many checks in a quarter of the TTL come to more than the price of a listing in a whole one. */
#define CHECKS_TO_LIST 4
#define LONGEST_WINDOW (15 * SECOND)

#define PATIENCE (2 * SECOND)
#define REST (10 * MINUTE)
#define REST_AFTER_FAILURE (30 * SECOND)
#define RANGE_COST 512

struct SurveyRange {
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

struct Surveys {
    Lock lock;
    SurveyRange **ranges; /* In order, and apart. */
    size_t count;
    size_t capacity;
};

typedef struct Survey {
    Lane *lane;
    SurveyRange *range;
    Call call;
    Ticket ticket;
    Fact fact;
    bool lacked_memory;
    Timer patience;
} Survey;

Surveys *surveys_new(uint64_t memory)
{
    Surveys *surveys = xnew(Surveys);

    surveys->capacity = memory / RANGE_COST + 1;
    surveys->ranges = xcalloc(surveys->capacity, sizeof(SurveyRange *));
    return surveys;
}

static void range_free(SurveyRange *range)
{
    free(range->first);
    free(range->last);
    free(range->project);
    free(range);
}

static void remove_range(Surveys *surveys, size_t place)
{
    range_free(surveys->ranges[place]);
    memmove(&surveys->ranges[place], &surveys->ranges[place + 1], (--surveys->count - place) * sizeof(SurveyRange *));
}

void surveys_free(Surveys *surveys)
{
    while (surveys->count > 0)
        remove_range(surveys, surveys->count - 1);
    free(surveys->ranges);
    free(surveys);
}

/* The place of the first range that does not end before the key. */
static size_t place_of(const Surveys *surveys, const char *key)
{
    size_t low = 0;

    for (size_t high = surveys->count; low < high;) {
        size_t middle = (low + high) / 2;

        if (strcmp(surveys->ranges[middle]->last, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static SurveyRange *range_at(const Surveys *surveys, size_t place, const char *key)
{
    return place < surveys->count && strcmp(surveys->ranges[place]->first, key) <= 0 ? surveys->ranges[place] : NULL;
}

typedef struct Walk {
    const char *folder; /* Which the walk does not leave. */
    const char *bound;  /* A neighbouring range's edge, or NULL. */
    bool backwards;
    size_t count, most;
    size_t skipped; /* Cut names and older generations, of which there may be any number in a row. */
    char farthest[DATABASE_LONGEST_KEY + 1];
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
static char *walk_from(Index *index, const char *key, Walk walk, SurveyRange *range)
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
static SurveyRange *measure_range(Index *index, const char *key, const Gap *gap)
{
    SurveyRange *range = xnew(SurveyRange);

    range->last = walk_from(index, key, (Walk){gap->folder, gap->above, .backwards = false}, range);
    range->first = walk_from(index, key, (Walk){gap->folder, gap->below, .backwards = true}, range);
    STAILQ_INIT(&range->waiters);
    return range;
}

static bool is_idle(const SurveyRange *range)
{
    return range->checks_open == 0 && !range->is_being_listed;
}

/* One that was measured while the cache was filling makes way for a larger one. */
static void remove_if_short(Surveys *surveys, size_t place, const char *key)
{
    const SurveyRange *range = place < surveys->count ? surveys->ranges[place] : NULL;

    if (range && is_idle(range) && !range->fills_a_page && range->name_count < RANGE_NAMES * 3 / 4 &&
        strncmp(range->first, key, strcspn(key, "/") + 1) == 0)
        remove_range(surveys, place);
}

/* Returns the key's range if that is still of use. Otherwise clears the way for a new one, and says where it may lie.
 */
static SurveyRange *find_range(Surveys *surveys, const char *key, Gap *gap)
{
    size_t place = place_of(surveys, key);
    SurveyRange *range = range_at(surveys, place, key);

    if (range) {
        bool is_in_folder = startswith(range->first, gap->folder) && startswith(range->last, gap->folder);

        /* A range whose listing vouched for too few names is measured again now and then, since the cache fills. */
        if (!is_idle(range) ||
            (is_in_folder && (range->name_count >= FEWEST_NAMES || clock_now() < range->window_ends_at)))
            return range;
        remove_range(surveys, place);
    }
    remove_if_short(surveys, place, key);
    if (place > 0)
        remove_if_short(surveys, place - 1, key);

    place = place_of(surveys, key);
    gap->below = place > 0 ? xstrdup(surveys->ranges[place - 1]->last) : NULL;
    gap->above = place < surveys->count ? xstrdup(surveys->ranges[place]->first) : NULL;
    return NULL;
}

/* Returns whether the table has taken the range over. Another thread may have added one that overlaps it. */
static bool add_range(Surveys *surveys, SurveyRange *range)
{
    size_t place = place_of(surveys, range->first);

    /* While the cache fills, thin ranges would cut the names into pieces of which none is ever worth a listing. */
    if (range->name_count < FEWEST_NAMES ||
        (place < surveys->count && strcmp(surveys->ranges[place]->first, range->last) <= 0))
        return false;

    if (surveys->count > 0 && surveys->count == surveys->capacity) {
        size_t victim = hash64(range->first, strlen(range->first), 0) % surveys->count;

        if (!is_idle(surveys->ranges[victim]))
            return false;
        remove_range(surveys, victim);
        place -= victim < place;
    }
    memmove(&surveys->ranges[place + 1], &surveys->ranges[place], (surveys->count++ - place) * sizeof(SurveyRange *));
    surveys->ranges[place] = range;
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

        if (vouchers_get(cache->vouchers, FACT_UNLISTABLE, folder, NULL) > now)
            break;
        free(outermost);
        outermost = TAKE_PTR(folder);
    }
    return outermost;
}

static void release_waiters(Survey *survey, bool has_ended)
{
    SurveyRange *range = survey->range;
    LOCK_SCOPE(&survey->lane->cache->surveys->lock);

    range->is_late = !has_ended;
    if (has_ended) {
        range->is_being_listed = range->may_be_read = false;
        range->checks = 0;
        range->extra_checks = survey->lacked_memory ? MIN(2 * range->extra_checks + CHECKS_TO_LIST, RANGE_NAMES) : 0;
    }
    task_list_post_all(&range->waiters);
}

static void on_patience_lost(Timer *timer)
{
    release_waiters(CONTAINER_OF(timer, Survey, patience), false);
}

static uint64_t on_page(Call *call, const Answer *answer)
{
    Survey *survey = CONTAINER_OF(call, Survey, call);
    Cache *cache = survey->lane->cache;
    const ListedPage *page = &answer->page;
    size_t vouched = page_learn(cache, page, survey->fact, call->project, survey->ticket);
    const char *reached = page->count > 0 ? page->objects[page->count - 1].key : NULL;

    /* The end of the listing lies just past the children of the range's last name. */
    LOCK_SCOPE(&cache->surveys->lock);
    SurveyRange *range = survey->range;
    if (reached && page->is_last && page->hides_no_names && streq(reached, range->last))
        vouchers_put(cache->vouchers, FACT_CHILDLESS, reached, NULL, survey->ticket);

    range->name_count = vouched;
    range->fills_a_page = !page->is_last;
    if (vouched < FEWEST_NAMES)
        range->window_ends_at = clock_now() + REST;
    else if (reached && !page->is_last && strcmp(reached, range->last) < 0 && strcmp(reached, range->first) >= 0) {
        free(range->last);
        range->last = xstrdup(reached);
    }
    return 0;
}

static void on_done(Call *call, ReadError error)
{
    Survey *survey = CONTAINER_OF(call, Survey, call);
    Lane *lane = survey->lane;
    Vouchers *vouchers = lane->cache->vouchers;
    Ticket now = trust_now(lane->cache->trust);

    /* Readers wait for a listing, so one that GCS fails is not tried again soon. A lack of memory passes sooner. */
    if (error == ERROR_DENIED) {
        vouchers_put(vouchers, FACT_UNLISTABLE, call->key, NULL, now + REST);
        log_once(
            LOG_INFO,
            "cannot list gs://%.*s, so cached objects there may have to be checked one by one; for data that never "
            "changes, a rule with metadata-ttl = forever avoids that",
            (int)(strrchr(call->key, '/') - call->key), call->key);
    } else if (error < 0 && error != ERROR_NO_MEMORY)
        vouchers_put(vouchers, FACT_LISTINGS_FAIL, call->key, NULL, now + REST_AFTER_FAILURE);
    survey->lacked_memory = error == ERROR_NO_MEMORY;

    timer_stop(lane->loop, &survey->patience);
    release_waiters(survey, true);
    free((char *)call->key);
    free((char *)call->page.first_name);
    free((char *)call->page.end_name);
    free((char *)call->project);
    free(survey);
    lane->operations--;
}

static nsec_t window_for(nsec_t ttl)
{
    return MIN(ttl / 4, LONGEST_WINDOW);
}

static bool wants_listing(const SurveyRange *range)
{
    return range->checks >= CHECKS_TO_LIST + range->extra_checks && range->name_count >= FEWEST_NAMES;
}

/* What all the range's keys begin with, up to a whole UTF-8 character. */
static char *common_prefix(const SurveyRange *range)
{
    size_t length = 0;

    while (range->first[length] && range->first[length] == range->last[length])
        length++;
    while ((range->first[length] & 0xc0) == 0x80)
        length--;
    return xstrndup(range->first, length);
}

static void list_if_due(Lane *lane, SurveyRange *range)
{
    if (!wants_listing(range) || !(range->may_be_read || range->serves_probes) || range->is_being_listed ||
        lane->cache->is_draining)
        return;

    Survey *survey = xnew(Survey);
    *survey = (Survey){lane, range, .ticket = trust_now(lane->cache->trust),
                       .fact = range->may_be_read ? FACT_SURVEYED : FACT_LISTED};
    survey->call = (Call){.kind = CALL_PAGE,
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
    lane->operations++;
    timer_start(lane->loop, &survey->patience, PATIENCE, on_patience_lost);
    lane->origin->start(lane->origin, &survey->call);
}

bool survey_await(Cache *cache, const char *key, Task *waiter)
{
    Surveys *surveys = cache->surveys;
    LOCK_SCOPE(&surveys->lock);
    SurveyRange *range = range_at(surveys, place_of(surveys, key), key);

    if (!range || range->is_late || !(range->is_being_listed || (wants_listing(range) && range->checks_open > 0)))
        return false;
    STAILQ_INSERT_TAIL(&range->waiters, waiter, link);
    return true;
}

/* One check that comes as soon as the last listing runs out shows the same pace as several would. */
static bool is_still_busy(const SurveyRange *range, nsec_t ttl, nsec_t now)
{
    nsec_t age = now - MIN(range->listed_at, now);

    return range->listed_at != 0 && age > ttl / 2 && age - MIN(ttl, age) < window_for(ttl) / CHECKS_TO_LIST;
}

static SurveyRange *count_check(Lane *lane, SurveyRange *range, const char *project, nsec_t ttl, bool is_name_trusted)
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
    list_if_due(lane, range);
    return range;
}

SurveyRange *survey_begin_check(Lane *lane, const char *key, const char *project, nsec_t ttl, bool is_name_trusted)
{
    Cache *cache = lane->cache;
    Surveys *surveys = cache->surveys;

    if (!cache->index || vouchers_get(cache->vouchers, FACT_LISTINGS_FAIL, key, NULL) > trust_now(cache->trust))
        return NULL;
    _cleanup_free_ char *folder = find_listable_folder(cache, key);
    if (!folder)
        return NULL;

    _cleanup_(gap_clear) Gap gap = {.folder = folder};
    {
        LOCK_SCOPE(&surveys->lock);
        SurveyRange *known = find_range(surveys, key, &gap);

        if (known)
            return count_check(lane, known, project, ttl, is_name_trusted);
    }

    SurveyRange *measured = measure_range(cache->index, key, &gap);
    LOCK_SCOPE(&surveys->lock);
    if (!add_range(surveys, measured))
        range_free(measured);

    SurveyRange *range = range_at(surveys, place_of(surveys, key), key);
    return range ? count_check(lane, range, project, ttl, is_name_trusted) : NULL;
}

void survey_end_check(Lane *lane, SurveyRange *range, ReadError error, bool was_a_read)
{
    LOCK_SCOPE(&lane->cache->surveys->lock);

    range->checks_open--;
    if (was_a_read && (error == 0 || error == ERROR_DENIED))
        range->may_be_read = error == 0;
    list_if_due(lane, range);
    if (!range->is_being_listed)
        task_list_post_all(&range->waiters);
}
