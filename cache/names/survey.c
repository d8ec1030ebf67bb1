#include "cache/names/survey.h"

#include "base/log.h"
#include "base/metrics.h"
#include "cache/names/pages.h"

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
    unsigned checks;      /* In this window. */
    bool may_be_read;     /* As one of those has shown. */
    bool serves_probes;   /* Its names are trusted already, so a listing need not wait for a read. */
    unsigned checks_open; /* While there are any, or it is being listed, it stays in the table. */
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
    Timer patience;
} Survey;

Surveys *surveys_new(uint64_t memory)
{
    Surveys *surveys = xnew(Surveys);

    surveys->capacity = memory / RANGE_COST + 1;
    surveys->ranges = xcalloc(surveys->capacity, sizeof(SurveyRange *));
    return surveys;
}

static void remove_range(Surveys *surveys, size_t place)
{
    SurveyRange *range = surveys->ranges[place];

    memmove(&surveys->ranges[place], &surveys->ranges[place + 1], (--surveys->count - place) * sizeof(SurveyRange *));
    free(range->first);
    free(range->last);
    free(range->project);
    free(range);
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
    size_t bucket_length; /* With its slash. */
    const char *key;
    const char *bound; /* A neighbouring range's edge, or NULL. */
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
    if (strncmp(text, walk->key, walk->bucket_length) != 0 ||
        (walk->bound && (walk->backwards ? strcmp(text, walk->bound) <= 0 : strcmp(text, walk->bound) >= 0)))
        return false;
    if (strchr(text, '\n'))
        return ++walk->skipped < RANGE_NAMES;
    memcpy(walk->farthest, text, name.size + 1);
    return ++walk->count < walk->most;
}

/* Returns the farthest of at most that many cached names on one side of the key, and adds their number. */
static char *walk_from(Index *index, const char *key, const char *bound, bool backwards, size_t most, size_t *count)
{
    Walk walk = {strcspn(key, "/") + 1, key, bound, backwards, .most = most};
    RecordKey storage;

    if (most > 0)
        index_scan(index, record_key_of_name(key, &storage), backwards, walk_name, &walk);
    *count += walk.count;
    return xstrdup(walk.count > 0 && (strcmp(walk.farthest, key) < 0) == backwards ? walk.farthest : key);
}

static SurveyRange *add_range(Surveys *surveys, Index *index, size_t place, const char *key)
{
    const char *below = place > 0 ? surveys->ranges[place - 1]->last : NULL;
    const char *above = place < surveys->count ? surveys->ranges[place]->first : NULL;
    SurveyRange *range = xnew(SurveyRange);

    range->last = walk_from(index, key, above, false, RANGE_NAMES, &range->name_count);
    range->first = walk_from(index, key, below, true, RANGE_NAMES - range->name_count, &range->name_count);
    STAILQ_INIT(&range->waiters);
    memmove(&surveys->ranges[place + 1], &surveys->ranges[place], (surveys->count++ - place) * sizeof(SurveyRange *));
    surveys->ranges[place] = range;
    if (range->name_count >= FEWEST_NAMES)
        return range;

    /* While the cache fills, thin ranges would cut the names into pieces of which none is ever worth a listing. */
    remove_range(surveys, place);
    return NULL;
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

/* Returns NULL if the key has too few cached neighbours, or there is no room for another. */
static SurveyRange *find_or_add_range(Cache *cache, const char *key, nsec_t now)
{
    Surveys *surveys = cache->surveys;
    size_t place = place_of(surveys, key);
    SurveyRange *range = range_at(surveys, place, key);

    /* One whose listing vouched for too few is measured again now and then, since the cache fills. */
    if (range && (range->name_count >= FEWEST_NAMES || now < range->window_ends_at || !is_idle(range)))
        return range;
    if (range)
        remove_range(surveys, place);
    remove_if_short(surveys, place, key);
    if (place > 0)
        remove_if_short(surveys, place - 1, key);

    if (surveys->count > 0 && surveys->count == surveys->capacity) {
        size_t victim = hash64(key, strlen(key), 0) % surveys->count;

        if (!is_idle(surveys->ranges[victim]))
            return NULL;
        remove_range(surveys, victim);
    }
    return add_range(surveys, cache->index, place_of(surveys, key), key);
}

static void release_waiters(Survey *survey, bool has_ended)
{
    SurveyRange *range = survey->range;
    LOCK_SCOPE(&survey->lane->cache->surveys->lock);

    range->is_late = !has_ended;
    if (has_ended) {
        range->is_being_listed = range->may_be_read = false;
        range->checks = 0;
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

static void on_done(Call *call, int error)
{
    Survey *survey = CONTAINER_OF(call, Survey, call);
    Lane *lane = survey->lane;
    bool is_refused = error == -EACCES || error == -ENOENT;

    /* Readers wait for a listing, so one that fails is not tried again soon. */
    if (error < 0)
        vouchers_put(lane->cache->vouchers, FACT_UNLISTABLE, call->key, NULL,
                     trust_now(lane->cache->trust) + (is_refused ? REST : REST_AFTER_FAILURE));
    if (is_refused) {
        log_once(LOG_INFO,
                 "cannot list gs://%.*s, so its cached objects are checked one by one; for data that never changes, "
                 "a rule with metadata-ttl = forever avoids that",
                 (int)strcspn(call->key, "/"), call->key);
    }
    timer_stop(lane->loop, &survey->patience);
    release_waiters(survey, true);
    free((char *)call->key);
    free((char *)call->end_key);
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
    return range->checks >= CHECKS_TO_LIST && range->name_count >= FEWEST_NAMES;
}

static void list_if_due(Lane *lane, SurveyRange *range)
{
    if (!wants_listing(range) || !(range->may_be_read || range->serves_probes) || range->is_being_listed ||
        lane->cache->is_draining)
        return;

    Survey *survey = xnew(Survey);
    *survey = (Survey){lane, range, .ticket = trust_now(lane->cache->trust),
                       .fact = range->may_be_read ? FACT_SURVEYED : FACT_LISTED};
    survey->call = (Call){.kind = CALL_SURVEY,
                          .key = xstrdup(range->first),
                          .end_key = xasprintf("%s%c", range->last, '/' + 1),
                          .project = range->project ? xstrdup(range->project) : NULL,
                          .is_speculative = true,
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

SurveyRange *survey_begin_check(Lane *lane, const char *key, const char *project, nsec_t ttl, bool is_name_trusted)
{
    Cache *cache = lane->cache;
    Ticket rests_until = vouchers_get(cache->vouchers, FACT_UNLISTABLE, key, NULL);
    nsec_t now = clock_now();

    if (!cache->index || rests_until > trust_now(cache->trust))
        return NULL;

    LOCK_SCOPE(&cache->surveys->lock);
    SurveyRange *range = find_or_add_range(cache, key, now);
    if (!range)
        return NULL;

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

void survey_end_check(Lane *lane, SurveyRange *range, int error, bool was_a_read)
{
    LOCK_SCOPE(&lane->cache->surveys->lock);

    range->checks_open--;
    if (was_a_read && (error == 0 || error == -EACCES))
        range->may_be_read = error == 0;
    list_if_due(lane, range);
    if (!range->is_being_listed)
        task_list_post_all(&range->waiters);
}
