#include "daemon/service/warm/job.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/metrics.h"
#include "cache/disk/pins.h"
#include "daemon/service/read_feed.h"
#include "daemon/service/warm/follow.h"
#include "daemon/service/warm/walk.h"

#define NAMES_HELD 2000
#define FAILURES_TO_GIVE_UP 1000 /* In a row. */

/* A job is stalled when more than a few objects are under way, and none has got on for this long. */
#define STALL_TIME (500 * MILLISECOND)
#define STALL_OBJECTS_MIN 4

/* A job that follows may start this many named objects, and two more for each whose size it has learned. */
#define FIRST_UNSIZED_MAX 4

/* Of the disks' capacity. The rest goes to the index and to the unfilled ends of segments. */
#define USABLE_PERCENT 90
#define INDEX_BYTES_PER_OBJECT 256

typedef struct Item {
    Preload preload;
    Job *job;
    Retriable retriable;
    bool is_named, has_been_sized;
    bool owns_name;
    uint64_t reserved; /* Of the job's room. */
    uint64_t offset;   /* Of its source in the list. */
    uint64_t number;   /* In the window, if the job follows. */
    TAILQ_ENTRY(Item) link;
    char key[];
} Item;

typedef TAILQ_HEAD(ItemList, Item) ItemList;

typedef struct ObjectCount {
    uint64_t objects, bytes;
} ObjectCount;

struct Job {
    JobOptions options;
    uint64_t id;
    char *first_source;
    SourceList *list;
    Retrier *retrier;
    Follow *follow; /* NULL unless it follows its readers, and is running. */
    Walk feeder, counter;
    bool has_counter;
    ItemList waiting, started;
    ItemList retries; /* They have their room already, and go first. */
    size_t waiting_count, started_count;
    TextList left_out;

    uint64_t objects; /* Counted by either walk. */
    uint64_t listed_bytes;
    uint64_t named;          /* Objects whose size only fetching tells. */
    ObjectCount named_sized; /* Those of them that it has. */
    uint64_t listed_pinned_bytes;
    uint64_t named_pinned;
    uint64_t capacity, reserved;
    uint64_t stored_objects;
    PreloadTotals totals;
    uint64_t failed, failed_in_a_row;
    json_t *failures;

    uint64_t progress; /* A sum that changes whenever an object gets on. */
    nsec_t progressed_at;
    bool is_stalled;
    int64_t throttled_before_stall;

    bool is_cancelled, is_cut_short, has_given_up, is_deserted, is_worth_repeating, is_retired;
};

static const Policy *policy_of(const Job *job, const char *key)
{
    return settings_policy(job->options.worker->service->settings, key);
}

static bool is_left_out(const Job *job, const char *key)
{
    for (size_t i = 0; i < job->left_out.count; i++)
        if (startswith(key, job->left_out.items[i]))
            return true;
    return false;
}

static void note_failure(Job *job, const char *text, const char *reason, bool may_pass)
{
    if (job->is_cancelled)
        return;
    if (job->failed++ < JOB_FAILURES_NAMED)
        json_array_append_new(job->failures,
                              json_pack("{s:s+, s:o?}", "url", "gs://", text, "reason", json_string(reason)));
    job->is_worth_repeating |= may_pass;
    job->failed_in_a_row += may_pass;
    job->has_given_up |= job->failed_in_a_row >= FAILURES_TO_GIVE_UP;
}

static const char *describe_error(ReadError error)
{
    switch (error) {
    case ERROR_NOT_FOUND:
        return "no such object";
    case ERROR_DENIED:
    case ERROR_NOT_CACHEABLE:
        return "GCS refuses to let the daemon read it, or it is not of a kind that can be cached";
    case ERROR_CORRUPT:
        return "the bytes that GCS sent do not match its CRC32C";
    case ERROR_VERSION_GONE:
        return "it keeps being replaced";
    case ERROR_DISK:
        return "no cache disk takes it; see gcscache status";
    default:
        return "cannot get it from GCS; the daemon's log has the cause";
    }
}

/* The size to assume for an object that was named and not listed: the mean of those seen so far. */
static uint64_t usual_named_size(const Job *job)
{
    return job->named_sized.bytes / MAX(job->named_sized.objects, 1);
}

static uint64_t pinned_bytes(const Job *job)
{
    return cache_pinned_bytes(job->options.worker->service->cache);
}

/* The bytes that the job may fill: the capacity, less the pinned data that is not its own. */
static uint64_t room_of(const Job *job)
{
    uint64_t own = job->listed_pinned_bytes + job->named_pinned * usual_named_size(job);
    uint64_t pinned = pinned_bytes(job), of_others = pinned - MIN(own, pinned);

    return job->capacity - MIN(of_others, job->capacity);
}

static uint64_t room_left(const Job *job)
{
    uint64_t room = room_of(job);

    return room - MIN(job->reserved, room);
}

static bool owns_name(const Job *job, const char *key)
{
    return job->options.kind == JOB_FOLLOWING || cache_owns(job->options.worker->service->cache, key, 0);
}

static uint64_t share_of(const Job *job, const char *key, uint64_t size)
{
    return job->options.kind == JOB_FOLLOWING ? size : preloader_share(job->options.preloader, key, size);
}

/* The room that a share of that size takes. */
static uint64_t room_for(const Item *item, uint64_t share)
{
    return share > 0 || item->owns_name ? share + INDEX_BYTES_PER_OBJECT : 0;
}

static void reserve(Item *item, uint64_t bytes)
{
    item->job->reserved += bytes - item->reserved;
    item->reserved = bytes;
}

static uint64_t on_sized(Preload *preload)
{
    Item *item = CONTAINER_OF(preload, Item, preload);
    Job *job = item->job;

    if (item->is_named && !item->has_been_sized) {
        job->named_sized.objects++;
        job->named_sized.bytes += preload->share;
    }
    item->has_been_sized = true;
    if (job->follow)
        return follow_resize(job->follow, item->number, room_for(item, preload->share));

    uint64_t left = item->reserved + room_left(job);
    reserve(item, MIN(room_for(item, preload->share), left));
    job->is_cut_short |= preload->share > left;
    return left;
}

static void end_item(Item *item, ReadError error)
{
    Job *job = item->job;

    if (!item->has_been_sized)
        reserve(item, 0);
    if (error == 0) {
        job->stored_objects += item->owns_name && item->preload.share <= item->preload.bytes_max;
        job->failed_in_a_row = 0;
        retrier_note_success(job->retrier, &item->retriable);
    } else if (error != ERROR_CANCELLED && (item->owns_name || error != ERROR_NOT_FOUND))
        note_failure(job, item->key, describe_error(error), error == ERROR_UNAVAILABLE || error == ERROR_DISK);
    free(item);
}

static void on_preloaded(Preload *preload, ReadError error)
{
    Item *item = CONTAINER_OF(preload, Item, preload);
    Job *job = item->job;

    TAILQ_REMOVE(&job->started, item, link);
    job->started_count--;
    if (error != ERROR_UNAVAILABLE || !retrier_hold(job->retrier, &item->retriable))
        end_item(item, error);
    job->options.changed(job->options.context);
}

static void prepare_preload(Item *item, uint64_t generation, uint64_t size)
{
    item->preload = (Preload){.key = item->key,
                              .ttl = policy_of(item->job, item->key)->metadata_ttl,
                              .priority = PRIORITY_BACKGROUND,
                              .generation = generation,
                              .size = size,
                              .totals = &item->job->totals,
                              .takes_all_stripes = item->job->options.kind == JOB_FOLLOWING,
                              .sized = on_sized,
                              .done = on_preloaded};
}

static void retry_item(Retriable *retriable)
{
    Item *item = CONTAINER_OF(retriable, Item, retriable);
    const Preload *preload = &item->preload;

    /* The next preload counts the blocks on disk again. */
    item->job->totals.stored_bytes -= MIN(preload->stored * BLOCK_BYTES, preload->share);
    prepare_preload(item, preload->generation, preload->size);
    TAILQ_INSERT_TAIL(&item->job->retries, item, link);
}

static void give_up_item(Retriable *retriable)
{
    end_item(CONTAINER_OF(retriable, Item, retriable), ERROR_UNAVAILABLE);
}

static bool wants(const Job *job, const char *key)
{
    const Policy *policy = policy_of(job, key);

    return policy->cache && (policy->warm || job->options.kind != JOB_RULES);
}

static void count(Job *job, const char *key, uint64_t generation, uint64_t share)
{
    job->objects += owns_name(job, key);
    job->named += generation == 0;
    job->listed_bytes += share;
    if (cache_is_pinned(job->options.worker->service->cache, key)) {
        job->named_pinned += generation == 0;
        job->listed_pinned_bytes += share;
    }
}

static void on_counted(Walk *walk, const char *key, uint64_t generation, uint64_t size)
{
    Job *job = CONTAINER_OF(walk, Job, counter);

    if (wants(job, key))
        count(job, key, generation, share_of(job, key, size));
}

static void on_found(Walk *walk, const char *key, uint64_t generation, uint64_t size)
{
    Job *job = CONTAINER_OF(walk, Job, feeder);

    if (!wants(job, key))
        return;

    uint64_t share = share_of(job, key, size);
    bool is_own = owns_name(job, key);
    if (!job->has_counter)
        count(job, key, generation, share);
    if (generation != 0 && share == 0 && !is_own)
        return;

    Item *item = xcalloc(1, sizeof(Item) + strlen(key) + 1);
    memcpy(item->key, key, strlen(key) + 1);
    item->job = job;
    item->is_named = generation == 0;
    item->owns_name = is_own;
    item->offset = walk->source_offset;
    item->retriable = (Retriable){.key = item->key, .retry = retry_item, .give_up = give_up_item};
    prepare_preload(item, generation, size);
    TAILQ_INSERT_TAIL(&job->waiting, item, link);
    job->waiting_count++;
}

static void on_feeder_failed(Walk *walk, const char *text, const char *reason, bool may_pass)
{
    note_failure(CONTAINER_OF(walk, Job, feeder), text, reason, may_pass);
}

/* Ignores a failure of the counting walk: the feeder will meet it too, and report it. */
static void on_counter_failed(Walk *walk, const char *text, const char *reason, bool may_pass)
{
}

static void on_feeder_ready(Walk *walk)
{
    const JobOptions *options = &CONTAINER_OF(walk, Job, feeder)->options;

    options->changed(options->context);
}

static void on_counter_ready(Walk *walk)
{
    const JobOptions *options = &CONTAINER_OF(walk, Job, counter)->options;

    options->changed(options->context);
}

/* A disk that recovers adds to the job's room. One that fails takes none away, so that the job reports failures
 * instead of a cache that is too small. */
static void update_capacity(Job *job)
{
    uint64_t capacity = preloader_capacity(job->options.preloader) / 100 * USABLE_PERCENT;

    job->capacity = MAX(job->capacity, capacity);
}

static uint64_t hash_of(const Item *item)
{
    return read_feed_hash(item->key, strlen(item->key));
}

static Item *pop_waiting(Job *job)
{
    Item *item = TAILQ_FIRST(&job->waiting);

    TAILQ_REMOVE(&job->waiting, item, link);
    job->waiting_count--;
    return item;
}

static void free_items(ItemList *items)
{
    for (Item *item = TAILQ_FIRST(items), *next; item; item = next) {
        next = TAILQ_NEXT(item, link);
        free(item);
    }
    TAILQ_INIT(items);
}

static bool search_listed(void *context, Search *search)
{
    Job *job = context;
    uint64_t count = 0;
    Item *item;

    TAILQ_FOREACH (item, &job->waiting, link) {
        count++;
        if (!item->is_named)
            search_take(search, hash_of(item), count);
    }
    for (count = search->resume; count > 0; count--)
        free(pop_waiting(job));
    return search->score > 0;
}

static void on_follow_changed(void *context)
{
    const JobOptions *options = &((Job *)context)->options;

    options->changed(options->context);
}

Job *job_new(const JobOptions *options, SourceList *list)
{
    Job *job = xnew(Job);

    job->options = *options;
    job->id = options->shared_id ?: random_u64() % JOB_ID_MAX + 1;
    job->list = list;
    job->first_source = xstrdup(list->first_source);
    job->retrier = retrier_new(options->worker, options->changed, options->context);

    /* A refill does not wait for GCS: the warmer repeats it as a whole, without end. */
    if (job_is_refill(job))
        retrier_stop(job->retrier);
    job->feeder = (Walk){options->worker,         list, job->retrier, .found = on_found, .failed = on_feeder_failed,
                         .ready = on_feeder_ready};
    job->counter =
        (Walk){options->worker,          list, job->retrier, .found = on_counted, .failed = on_counter_failed,
               .ready = on_counter_ready};

    /* The feeder of a job that follows may skip or go back, so it cannot count. */
    if (options->kind == JOB_FOLLOWING) {
        job->follow = follow_new(&(FollowOptions){options->worker, list, search_listed, on_follow_changed, job});
        job->has_counter = true;
    }
    TAILQ_INIT(&job->waiting);
    TAILQ_INIT(&job->started);
    TAILQ_INIT(&job->retries);
    job->failures = json_array();
    update_capacity(job);
    if (job->capacity == 0) {
        note_failure(job, job->first_source, describe_error(ERROR_DISK), true);
        job->has_given_up = true;
    }
    return job;
}

static bool is_stopping(const Job *job)
{
    return job->is_cancelled || job->has_given_up;
}

static bool is_feeding(const Job *job)
{
    return !is_stopping(job) && !job->is_cut_short;
}

/* Whether objects are still being counted. That goes on when the cache is full, to tell by how much it is too small. */
static bool is_counting(const Job *job)
{
    return !is_stopping(job) && !walk_has_ended(job->has_counter ? &job->counter : &job->feeder);
}

static void keep_following(Job *job)
{
    uint64_t offset;

    follow_check(job->follow);
    if (!job->feeder.is_busy && follow_take_move(job->follow, &offset)) {
        free_items(&job->waiting);
        job->waiting_count = 0;
        walk_seek(&job->feeder, offset);
    }
    job->is_deserted |= follow_is_deserted(job->follow);
}

static void stop_waiting(Job *job)
{
    retrier_stop(job->retrier);
    if (job->follow)
        follow_stop(job->follow);
}

static void keep_walking(Job *job)
{
    Walk *feeder = &job->feeder;

    if (job->follow)
        keep_following(job);
    job->has_given_up |= job->is_deserted || retrier_has_timed_out(job->retrier);
    if (job->has_given_up)
        stop_waiting(job);
    while (is_feeding(job) && job->waiting_count < NAMES_HELD && !feeder->is_busy && !walk_has_ended(feeder))
        walk_step(feeder);
    if (!job->has_counter && !feeder->is_busy && is_counting(job)) {
        walk_fork(&job->counter, feeder);
        job->has_counter = true;
    }
}

static void watch_for_stall(Job *job)
{
    uint64_t progress = job->totals.stored_bytes + job->stored_objects + job->failed;
    nsec_t now = clock_now();

    if (progress != job->progress || job->started_count < STALL_OBJECTS_MIN) {
        job->progress = progress;
        job->progressed_at = now;
        job->is_stalled = false;
    } else if (!job->is_stalled && now - job->progressed_at > STALL_TIME) {
        job->is_stalled = true;
        job->throttled_before_stall = metric_read(METRIC_upstream_throttled_total);
    }
}

/* The scheduler spaces out the tries at a bucket that throttles, so many objects can wait there for minutes before the
 * retrier hears of one. */
static bool is_waiting_for_gcs(const Job *job)
{
    return !job->is_retired &&
           (retrier_is_waiting(job->retrier) ||
            (job->is_stalled && metric_read(METRIC_upstream_throttled_total) > job->throttled_before_stall));
}

bool job_count_some(Job *job)
{
    watch_for_stall(job);
    keep_walking(job);
    for (size_t steps = 0; job->has_counter && is_counting(job) && !job->counter.is_busy; steps++) {
        if (steps == SOURCES_PER_TURN)
            return true;
        walk_step(&job->counter);
    }
    return false;
}

/* Takes room in the cache for the item. An object whose first fetch does not fit gets none: it would evict the
 * beginning of the data, which is read first. */
static bool take_room(Job *job, Item *item, uint64_t size)
{
    if (room_left(job) < MIN(size, FIRST_RUN_BYTES)) {
        job->is_cut_short = TAILQ_EMPTY(&job->started) && retrier_is_idle(job->retrier);
        return false;
    }
    reserve(item, MIN(size, room_left(job)));
    return true;
}

static bool take_place_in_window(Job *job, Item *item, uint64_t size)
{
    if ((item->is_named && job->started_count >= FIRST_UNSIZED_MAX + 2 * job->named_sized.objects) ||
        !follow_admits(job->follow, size, room_of(job)))
        return false;
    item->number = follow_add(job->follow, hash_of(item), item->offset, size);
    return true;
}

static Item *take_next_item(Job *job)
{
    Item *item = TAILQ_FIRST(&job->retries);

    if (item) {
        TAILQ_REMOVE(&job->retries, item, link);
        return item;
    }
    if (!is_feeding(job) || job->waiting_count == 0 || !retrier_admits_more(job->retrier))
        return NULL;

    update_capacity(job);
    item = TAILQ_FIRST(&job->waiting);

    uint64_t size =
        room_for(item, item->is_named ? usual_named_size(job) : share_of(job, item->key, item->preload.size));
    return (job->follow ? take_place_in_window : take_room)(job, item, size) ? pop_waiting(job) : NULL;
}

bool job_advance(Job *job)
{
    keep_walking(job);
    if (is_stopping(job) || retrier_is_waiting(job->retrier) || !preloader_has_room(job->options.preloader))
        return false;

    Item *item = take_next_item(job);
    if (!item)
        return false;
    if (is_left_out(job, item->key))
        end_item(item, ERROR_CANCELLED);
    else {
        TAILQ_INSERT_TAIL(&job->started, item, link);
        job->started_count++;
        preload_start(job->options.preloader, &item->preload);
    }
    return true;
}

void job_note_read(Job *job, uint64_t hash)
{
    if (job->follow)
        follow_note_read(job->follow, hash);
}

static bool cancel_started(Job *job, const char *prefix)
{
    bool has_any = false;
    Item *item;

    TAILQ_FOREACH (item, &job->started, link)
        if (startswith(item->key, prefix))
            has_any = item->preload.is_cancelled = true;
    return has_any;
}

void job_cancel(Job *job)
{
    if (job->is_retired)
        return;
    job->is_cancelled = true;
    stop_waiting(job);
    cancel_started(job, "");
    walk_cancel(&job->feeder);
    walk_cancel(&job->counter);
}

bool job_leave_out(Job *job, const char *prefix)
{
    TextList *list = &job->left_out;

    if (!job->is_retired && !is_left_out(job, prefix)) {
        list->items = xrealloc(list->items, (list->count + 1) * sizeof(char *));
        list->items[list->count++] = xstrdup(prefix);
    }
    return cancel_started(job, prefix);
}

static bool is_busy(const Job *job)
{
    return !TAILQ_EMPTY(&job->started) || job->feeder.is_busy || job->counter.is_busy ||
           !retrier_is_idle(job->retrier) || (job->follow && !follow_is_idle(job->follow));
}

static bool has_more_to_start(const Job *job)
{
    return (!is_stopping(job) && !TAILQ_EMPTY(&job->retries)) ||
           (is_feeding(job) && (job->waiting_count > 0 || !walk_has_ended(&job->feeder)));
}

bool job_has_ended(const Job *job)
{
    return job->is_retired || (!is_busy(job) && !is_counting(job) && !has_more_to_start(job));
}

static void log_outcome(const Job *job)
{
    const json_t *failure = json_array_get(job->failures, 0);

    if (job->is_cancelled)
        return;
    log_info("warmed %" PRIu64 " objects, %" PRIu64 " MiB, beginning with gs://%s%s", job->stored_objects,
             job->totals.stored_bytes / MIB, job->first_source,
             job->is_cut_short ? "; the rest does not fit in cache-size" : "");
    if (failure)
        log_warning("warming had %" PRIu64 " failures, the first with %s: %s", job->failed,
                    json_string_value(json_object_get(failure, "url")),
                    json_string_value(json_object_get(failure, "reason")) ?: "");
}

void job_retire(Job *job)
{
    assert(job_has_ended(job) && !job->is_retired);
    log_outcome(job);
    job->is_retired = true;
    walk_clear(&job->feeder);
    walk_clear(&job->counter);
    if (job->follow)
        follow_free(TAKE_PTR(job->follow));
    retrier_free(TAKE_PTR(job->retrier));
    source_list_free(TAKE_PTR(job->list));
    free_items(&job->waiting);
    free_items(&job->retries);
    for (size_t i = 0; i < job->left_out.count; i++)
        free(job->left_out.items[i]);
    free(job->left_out.items);
    job->left_out = (TextList){0};
}

void job_free(Job *job)
{
    assert(job->is_retired);
    json_decref(job->failures);
    free(job->first_source);
    free(job);
}

uint64_t job_id(const Job *job)
{
    return job->id;
}

bool job_can_be_joined(const Job *job)
{
    return !job->is_retired && is_feeding(job) && job->failed == 0 && job->left_out.count == 0;
}

bool job_is_refill(const Job *job)
{
    return job->options.kind == JOB_PINS || job->options.kind == JOB_RULES;
}

bool job_is_worth_repeating(const Job *job)
{
    return job->is_worth_repeating && !job->is_cancelled;
}

static uint64_t estimate_bytes(const Job *job)
{
    const ObjectCount *sized = &job->named_sized;

    if (job->options.kind == JOB_FOLLOWING)
        return job->listed_bytes + job->named * usual_named_size(job);

    uint64_t unseen = job->is_retired && !job->is_cut_short ? 0 : job->named - MIN(sized->objects, job->named);

    return job->listed_bytes + sized->bytes + unseen * usual_named_size(job);
}

static void set_number(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, json_integer((json_int_t)MIN(value, INT64_MAX)));
}

json_t *job_describe(const Job *job)
{
    static const char *const kinds[] = {[JOB_ASKED] = "warm",
                                        [JOB_FOLLOWING] = "follow",
                                        [JOB_PINNING] = "pin",
                                        [JOB_PINS] = "pins",
                                        [JOB_RULES] = "rules"};
    const char *ending = job->is_cancelled ? "cancelled" : job->has_given_up ? "abandoned" : "done";
    json_t *out =
        json_pack("{s:I, s:s, s:s, s:s+, s:b, s:o}", "id", (json_int_t)job->id, "kind", kinds[job->options.kind],
                  "state", job->is_retired ? ending : "running", "first_url", "gs://", job->first_source, "counted",
                  job->is_retired || !is_counting(job), "failures", json_deep_copy(job->failures));

    json_object_set_new(out, "cut_short", json_boolean(job->is_cut_short));
    json_object_set_new(out, "waiting", json_boolean(is_waiting_for_gcs(job)));
    json_object_set_new(out, "deserted", json_boolean(job->is_deserted));
    if (job->options.shared_id)
        json_object_set_new(out, "shared", json_true());
    if (job->follow)
        json_object_set_new(out, "follow", follow_describe(job->follow));
    set_number(out, "objects", job->objects);
    set_number(out, "bytes", estimate_bytes(job));
    set_number(out, "cached_objects", job->stored_objects);
    set_number(out, "cached_bytes", job->totals.stored_bytes);
    set_number(out, "fetched_bytes", job->totals.fetched_bytes);
    set_number(out, "failed", job->failed);
    set_number(out, "room_bytes", room_of(job));
    set_number(out, "pinned_bytes", pinned_bytes(job));
    set_number(out, "pin_room_bytes", cache_pin_capacity(job->options.worker->service->cache));
    return out;
}
