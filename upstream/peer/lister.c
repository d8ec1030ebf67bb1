#include "upstream/peer/lister.h"

#include "base/checksum.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/table.h"

/* The checks within a window that lead to a listing: about its price; fewer in a folder that is known to be large; and
 * one, if the last listing has given this many vouchers. */
#define CHECKS_TO_LIST 12
#define CHECKS_TO_LIST_MORE 4
#define VOUCHERS_THAT_PAY 32
#define WINDOW MINUTE

#define PATIENCE (2 * SECOND)
#define REST (10 * MINUTE)
#define REST_AFTER_FAILURE (30 * SECOND)

/* The names from its first on, up to the next range's. */
typedef struct Range {
    char *first;
    uint64_t *versions; /* Sorted fingerprints of all inquiries that the last listing affirms. */
    size_t version_count;
    nsec_t listed_at; /* 0 if never. */
    uint64_t vouchers;

    unsigned checks, checks_needed;
    nsec_t window_ends_at;
    bool may_be_long; /* Its next listing begins at the name that is asked about, which may be many pages on. */
    bool is_being_listed, is_late;
    TaskList waiters;
} Range;

typedef struct Folder {
    char *prefix;
    Range **ranges; /* In order. The first begins with the prefix. */
    size_t range_count, listings;
    uint64_t bytes;
    nsec_t rests_until;
    UT_hash_handle hh;
} Folder;

struct Lister {
    Lock lock;
    Folder *folders; /* The one that was asked about longest ago comes first. */
    uint64_t bytes, bytes_max;
    uint64_t seed;
    _Atomic size_t work; /* Inquiries and listings. */
};

/* A read of one object, and then a page of its range. */
typedef struct Listing {
    Lister *lister;
    Loop *loop;
    Origin *origin;
    Folder *folder;
    Range *range;
    char *key;
    bool began_at_key, has_page;
    nsec_t began_at;
    Call call;
    Timer patience;
} Listing;

char *lister_folder_of(const char *key)
{
    return xstrndup(key, (size_t)(strrchr(key, '/') - key) + 1);
}

static void charge(Lister *lister, Folder *folder, int64_t bytes)
{
    folder->bytes += bytes;
    lister->bytes += bytes;
}

/* The place of the range that the key lies in. */
static size_t place_of(const Folder *folder, const char *key)
{
    size_t low = 0;

    for (size_t high = folder->range_count; high - low > 1;) {
        size_t middle = (low + high) / 2;

        if (strcmp(folder->ranges[middle]->first, key) <= 0)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static Range *add_range(Lister *lister, Folder *folder, const char *first, unsigned checks_needed)
{
    size_t place = folder->range_count > 0 ? place_of(folder, first) + 1 : 0;
    Range *range = xnew(Range);

    *range = (Range){xstrdup(first), .checks_needed = checks_needed};
    STAILQ_INIT(&range->waiters);
    folder->ranges = xrealloc(folder->ranges, (folder->range_count + 1) * sizeof(Range *));
    memmove(&folder->ranges[place + 1], &folder->ranges[place], (folder->range_count++ - place) * sizeof(Range *));
    charge(lister, folder, (int64_t)(sizeof(Range) + strlen(first)));
    return folder->ranges[place] = range;
}

static void remove_folder(Lister *lister, Folder *folder)
{
    HASH_DELETE(hh, lister->folders, folder);
    for (size_t i = 0; i < folder->range_count; i++) {
        free(folder->ranges[i]->first);
        free(folder->ranges[i]->versions);
        free(folder->ranges[i]);
    }
    lister->bytes -= folder->bytes;
    free(folder->ranges);
    free(folder->prefix);
    free(folder);
}

/* Finds or adds it, and forgets others if the memory is spent. */
static Folder *use_folder(Lister *lister, const char *key)
{
    _cleanup_free_ char *prefix = lister_folder_of(key);
    size_t length = strlen(prefix);
    Folder *folder;

    HASH_FIND(hh, lister->folders, prefix, length, folder);
    if (folder)
        HASH_DELETE(hh, lister->folders, folder);
    else {
        folder = xnew(Folder);
        folder->prefix = TAKE_PTR(prefix);
        charge(lister, folder, (int64_t)(sizeof(Folder) + length));
        add_range(lister, folder, folder->prefix, CHECKS_TO_LIST);
    }
    while (lister->bytes > lister->bytes_max && lister->folders && lister->folders->listings == 0)
        remove_folder(lister, lister->folders);
    HASH_ADD_KEYPTR(hh, lister->folders, folder->prefix, length, folder);
    return folder;
}

static uint64_t fingerprint(const Lister *lister, const char *key, uint64_t generation, uint64_t metageneration)
{
    const uint64_t version[] = {generation, metageneration};

    return hash64(key, strlen(key), hash64(version, sizeof(version), lister->seed));
}

static int compare_fingerprints(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

/* Listings */

static uint64_t on_page(Call *call, const Answer *answer)
{
    Listing *listing = CONTAINER_OF(call, Listing, call);
    Lister *lister = listing->lister;
    Folder *folder = listing->folder;
    Range *range = listing->range;
    const ListedPage *page = &answer->page;
    const char *reached = page->count > 0 ? page->objects[page->count - 1].key : "";
    _cleanup_free_ uint64_t *versions = xcalloc(2 * page->count + 1, sizeof(uint64_t));
    size_t count = 0;

    for (size_t i = 0; i < page->count; i++) {
        const ListedObject *object = &page->objects[i];

        if (object->info.generation != 0)
            versions[count++] = fingerprint(lister, object->key, object->info.generation, object->info.metageneration);
        if (page_shows_childless(page, i))
            versions[count++] = fingerprint(lister, object->key, 0, 0);
    }
    qsort(versions, count, sizeof(uint64_t), compare_fingerprints);

    LOCK_SCOPE(&lister->lock);
    if (!page->is_last) {
        if (!startswith(reached, folder->prefix) || strcmp(reached, range->first) <= 0 ||
            folder->ranges[place_of(folder, reached)] != range)
            return 0;
        add_range(lister, folder, reached, CHECKS_TO_LIST_MORE)->may_be_long =
            !listing->began_at_key && strcmp(listing->key, reached) >= 0;
    }
    charge(lister, folder, ((int64_t)count - (int64_t)range->version_count) * (int64_t)sizeof(uint64_t));
    free(range->versions);
    range->versions = TAKE_PTR(versions);
    range->version_count = count;
    range->listed_at = listing->began_at;
    listing->has_page = true;
    return 0;
}

static void end_listing(Listing *listing, nsec_t rest)
{
    Lister *lister = listing->lister;
    Range *range = listing->range;

    timer_stop(listing->loop, &listing->patience);
    {
        LOCK_SCOPE(&lister->lock);

        range->is_being_listed = range->is_late = false;
        range->vouchers = range->checks = 0;
        range->checks_needed = CHECKS_TO_LIST;
        task_list_post_all(&range->waiters);
        listing->folder->rests_until = MAX(listing->folder->rests_until, clock_now() + rest);
        listing->folder->listings--;
    }
    free((char *)listing->call.page.end_name);
    free(listing->key);
    free(listing);
    lister->work--;
}

static void on_page_done(Call *call, ReadError error)
{
    Listing *listing = CONTAINER_OF(call, Listing, call);

    if (error == ERROR_DENIED)
        log_once(LOG_INFO, "cannot list gs://%s for the group, so cached objects there are checked one by one",
                 call->key);
    end_listing(listing, listing->has_page || error == ERROR_NO_MEMORY ? 0
                         : error == ERROR_DENIED                       ? REST
                                                                       : REST_AFTER_FAILURE);
}

static const char *name_in(const char *key)
{
    return strchr(key, '/') + 1;
}

static uint64_t on_read(Call *call, const Answer *answer)
{
    return 0;
}

/* The range's ends do not move while it is being listed. */
static void on_read_done(Call *call, ReadError error)
{
    Listing *listing = CONTAINER_OF(call, Listing, call);
    const Folder *folder = listing->folder;

    if (error < 0) {
        end_listing(listing, error == ERROR_NOT_FOUND ? 0 : REST_AFTER_FAILURE);
        return;
    }
    *call = (Call){.kind = CALL_PAGE,
                   .priority = PRIORITY_GUESS,
                   .key = folder->prefix,
                   .answered = on_page,
                   .done = on_page_done};
    {
        LOCK_SCOPE(&listing->lister->lock);
        size_t place = place_of(folder, listing->range->first);

        if (place > 0)
            call->page.first_name = name_in(listing->range->first);
        if (place + 1 < folder->range_count)
            call->page.end_name = xstrdup(name_in(folder->ranges[place + 1]->first));
    }
    metric_count(revalidation_listings_total);
    listing->origin->start(listing->origin, call);
}

static void on_patience_lost(Timer *timer)
{
    Listing *listing = CONTAINER_OF(timer, Listing, patience);
    LOCK_SCOPE(&listing->lister->lock);

    listing->range->is_late = true;
    task_list_post_all(&listing->range->waiters);
}

static void begin_listing(Timer *timer)
{
    Listing *listing = CONTAINER_OF(timer, Listing, patience);

    listing->call = (Call){
        .kind = CALL_HEAD, .key = listing->key, .route = CALL_ROUTE_GCS, .answered = on_read, .done = on_read_done};
    timer_start(listing->loop, timer, PATIENCE, on_patience_lost);
    listing->origin->start(listing->origin, &listing->call);
}

/* Returns the range that will be listed, which holds the inquiry's key. */
static Range *arrange_listing(const Inquiry *inquiry, Folder *folder, Range *range)
{
    Lister *lister = inquiry->lister;
    Listing *listing = xnew(Listing);
    bool begins_at_key = range->may_be_long && !streq(range->first, inquiry->key);

    range->may_be_long = false;
    if (begins_at_key)
        range = add_range(lister, folder, inquiry->key, CHECKS_TO_LIST_MORE);
    range->is_being_listed = true;
    folder->listings++;
    lister->work++;
    *listing = (Listing){lister, inquiry->loop,         inquiry->origin, folder,
                         range,  xstrdup(inquiry->key), begins_at_key,   .began_at = clock_now()};
    timer_start(inquiry->loop, &listing->patience, 0, begin_listing);
    return range;
}

/* Inquiries */

/* Returns whether the range is now due to be listed. */
static bool count_check(const Lister *lister, const Folder *folder, Range *range, nsec_t now)
{
    if (now >= range->window_ends_at) {
        range->window_ends_at = now + WINDOW;
        range->checks = 0;
    }
    return (++range->checks >= range->checks_needed || range->vouchers >= VOUCHERS_THAT_PAY) &&
           now >= folder->rests_until && (range->listed_at != 0 || lister->bytes <= lister->bytes_max);
}

/* Returns false if the inquiry has to wait for a listing. */
static bool settle(Inquiry *inquiry, nsec_t *ret_age)
{
    Lister *lister = inquiry->lister;
    uint64_t version = fingerprint(lister, inquiry->key, inquiry->generation, inquiry->metageneration);
    nsec_t now = clock_now();
    LOCK_SCOPE(&lister->lock);
    Folder *folder = use_folder(lister, inquiry->key);
    Range *range = folder->ranges[place_of(folder, inquiry->key)];
    nsec_t age = inquiry->began_at - MIN(range->listed_at, inquiry->began_at);

    *ret_age = NO_VOUCHER;
    if (range->listed_at != 0 && age < inquiry->max_age) {
        if (bsearch(&version, range->versions, range->version_count, sizeof(version), compare_fingerprints)) {
            range->vouchers++;
            *ret_age = age;
        }
        return true;
    }
    if (now >= inquiry->began_at + PATIENCE || range->is_late)
        return true;
    if (!range->is_being_listed && count_check(lister, folder, range, now))
        range = arrange_listing(inquiry, folder, range);
    if (range->is_being_listed)
        STAILQ_INSERT_TAIL(&range->waiters, &inquiry->task, link);
    return !range->is_being_listed;
}

static void step(Task *task)
{
    Inquiry *inquiry = CONTAINER_OF(task, Inquiry, task);
    Lister *lister = inquiry->lister;
    nsec_t age;

    if (settle(inquiry, &age)) {
        inquiry->done(inquiry, age);
        lister->work--;
    }
}

void lister_inquire(Inquiry *inquiry)
{
    inquiry->began_at = clock_now();
    inquiry->lister->work++;
    loop_post(inquiry->loop, &inquiry->task, step);
}

Lister *lister_new(uint64_t memory)
{
    Lister *lister = xnew(Lister);

    lister->bytes_max = memory;
    lister->seed = random_u64();
    return lister;
}

void lister_free(Lister *lister)
{
    assert(lister_is_idle(lister));
    while (lister->folders)
        remove_folder(lister, lister->folders);
    free(lister);
}

bool lister_is_idle(const Lister *lister)
{
    return lister->work == 0;
}
