#include "daemon/service/warm/warmer.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "base/metrics.h"
#include "daemon/service/policy.h"
#include "daemon/service/read_feed.h"
#include "daemon/service/warm/follow.h"
#include "daemon/service/warm/job.h"
#include "daemon/service/warm/pin_list.h"
#include "upstream/peer/members.h"

#define RUNNING_MAX 16
#define JOBS_MAX 64 /* With those that have ended, whose outcome can still be asked for. */
#define FIRST_REFILL_PAUSE (2 * SECOND)
#define REFILL_PAUSE_MAX (10 * MINUTE)

/* Reads wake nobody, so the feed is polled: less often while it is empty. */
#define FEED_PAUSE_MIN (2 * MILLISECOND)
#define FEED_PAUSE_MAX (50 * MILLISECOND)

/* Of the daemon's buffers. The cache's copy of the pins takes several times as much as their text. */
#define PIN_TEXT_DIVISOR 8

typedef struct Slot {
    Job *job;
    bool is_running;
    uint64_t charge; /* To the daemon's buffers. */
} Slot;

struct Warmer {
    Worker *worker;
    Preloader *preloader;
    PinList pins;
    Drafts drafts;
    TaskList pin_changes; /* Orders to pin or evict. They take turns, and the first may be saving the pins. */
    TaskList evictions;   /* Orders that wait for the warms to let go of their names. */
    TaskList early;       /* Orders that wait until the members of the group are known. */
    Slot slots[JOBS_MAX]; /* Oldest first. */
    size_t slot_count, running;
    size_t turn;
    Timer advance_timer, refill_timer, feed_timer;
    nsec_t refill_pause, feed_pause;
    Task begin, refill, drain;
    _Atomic bool is_refill_posted;
    bool is_draining;
    _Atomic size_t work; /* Running jobs, and tasks that are on their way. */
};

static void refill(Warmer *warmer);

static void on_refill_timer(Timer *timer)
{
    refill(CONTAINER_OF(timer, Warmer, refill_timer));
}

static void retire(Warmer *warmer, Slot *slot)
{
    /* Repeat a refill that failed, after a growing pause: a VM may be up before its network or its credentials are. */
    if (job_is_refill(slot->job) && job_is_worth_repeating(slot->job) && !timer_is_running(&warmer->refill_timer)) {
        timer_start(warmer->worker->loop, &warmer->refill_timer, warmer->refill_pause, on_refill_timer);
        warmer->refill_pause = MIN(2 * warmer->refill_pause, REFILL_PAUSE_MAX);
    }
    job_retire(slot->job);
    budget_give(&warmer->worker->service->buffers, slot->charge);
    slot->is_running = false;
    metric_subtract(warm_jobs_active, 1);
    warmer->running--;
    warmer->work--;
}

/* Starts what there is room for, and retires the jobs that have ended. Jobs take turns, object by object, so that a
 * small one does not wait for a large one. */
static void advance_jobs(Timer *timer)
{
    Warmer *warmer = CONTAINER_OF(timer, Warmer, advance_timer);
    size_t turn = warmer->turn;

    for (size_t idle = 0; idle < warmer->slot_count;) {
        Slot *slot = &warmer->slots[turn++ % warmer->slot_count];

        idle = slot->is_running && job_advance(slot->job) ? 0 : idle + 1;
        if (idle == 0)
            warmer->turn = turn;
    }
    for (Slot *slot = warmer->slots; slot < warmer->slots + warmer->slot_count; slot++) {
        if (slot->is_running && job_count_some(slot->job))
            timer_start(warmer->worker->loop, timer, 0, advance_jobs);
        if (slot->is_running && job_has_ended(slot->job))
            retire(warmer, slot);
    }
    task_list_post_all(&warmer->evictions);
}

static void schedule_advance(void *context)
{
    Warmer *warmer = context;

    if (!timer_is_running(&warmer->advance_timer))
        timer_start(warmer->worker->loop, &warmer->advance_timer, 0, advance_jobs);
}

static void on_read(void *context, uint64_t hash)
{
    Warmer *warmer = context;

    for (size_t i = 0; i < warmer->slot_count; i++)
        job_note_read(warmer->slots[i].job, hash);
}

static void poll_feed(Timer *timer)
{
    Warmer *warmer = CONTAINER_OF(timer, Warmer, feed_timer);
    size_t count = read_feed_take(on_read, warmer);

    warmer->feed_pause = CLAMP(count > 0 ? 0 : warmer->feed_pause / 4 * 5, FEED_PAUSE_MIN, FEED_PAUSE_MAX);
    if (read_feed_listeners() > 0)
        timer_start(warmer->worker->loop, timer, warmer->feed_pause, poll_feed);
    schedule_advance(warmer);
}

/* The newest, since a group's id is used again when its order is repeated. NULL if there is none. */
static Slot *find_job(Warmer *warmer, uint64_t id)
{
    for (size_t i = warmer->slot_count; i-- > 0;)
        if (job_id(warmer->slots[i].job) == id)
            return &warmer->slots[i];
    return NULL;
}

static Slot *oldest_ended(Warmer *warmer)
{
    Slot *slot = warmer->slots;

    while (slot->is_running)
        slot++;
    return slot;
}

static void forget(Warmer *warmer, Slot *slot)
{
    job_free(slot->job);
    warmer->slot_count--;
    memmove(slot, slot + 1, (size_t)(warmer->slots + warmer->slot_count - slot) * sizeof(Slot));
}

static Job *start_job(Warmer *warmer, JobKind kind, SourceList *list, uint64_t charge, uint64_t shared_id)
{
    Job *job =
        job_new(&(JobOptions){warmer->worker, warmer->preloader, kind, schedule_advance, warmer, shared_id}, list);
    Slot *earlier = find_job(warmer, shared_id);

    if (kind == JOB_FOLLOWING)
        timer_start(warmer->worker->loop, &warmer->feed_timer, 0, poll_feed);
    if (earlier && !earlier->is_running)
        forget(warmer, earlier);
    if (warmer->slot_count == JOBS_MAX)
        forget(warmer, oldest_ended(warmer));
    warmer->slots[warmer->slot_count++] = (Slot){job, true, charge};
    metric_add(warm_jobs_active, 1);
    warmer->running++;
    warmer->work++;
    schedule_advance(warmer);
    return job;
}

static bool allows(const Warmer *warmer, const WarmSource *source)
{
    _cleanup_free_ char *bucket = xstrndup(source->text, source->name_start - 1);

    return !policy_check(warmer->worker->service->settings, bucket, INTENT_READ);
}

/* Starts a job for those of the sources that allow-bucket permits, since a pin can be older than that setting. */
static void start_refill(Warmer *warmer, JobKind kind, const Buffer *lines)
{
    Buffer allowed = {0};

    for (size_t position = 0; position < lines->size;) {
        _cleanup_(source_clear) WarmSource source = {0};

        if (!source_read_line(lines, &position, &source) && allows(warmer, &source))
            source_append_line(&allowed, &source);
    }
    if (allowed.size > 0 && warmer->running < JOBS_MAX)
        start_job(warmer, kind, source_list_new(NULL, &allowed), 0, 0);
    buffer_clear(&allowed);
}

static bool is_warm(const Rule *rule)
{
    return rule && rule->policy.warm && rule->policy.cache;
}

static bool lies_in_warm_rule(const Rule *rule)
{
    for (const Rule *outer = rule->parent; outer; outer = outer->parent)
        if (is_warm(outer))
            return true;
    return false;
}

/* The members decide what this node's share is. A refill follows once they are known, and each change of them. */
static bool awaits_members(const Warmer *warmer)
{
    const Members *members = warmer->worker->service->members;

    return members && !members_are_known(members) && !warmer->is_draining;
}

static void refill(Warmer *warmer)
{
    const Settings *settings = settings_current(warmer->worker->service->settings);
    _cleanup_(buffer_clear) Buffer rules = {0};

    if (warmer->is_draining || awaits_members(warmer))
        return;
    task_list_post_all(&warmer->early);
    for (Slot *slot = warmer->slots; slot < warmer->slots + warmer->slot_count; slot++)
        if (job_is_refill(slot->job))
            job_cancel(slot->job);
    for (const Rule *rule = settings->rules.items; rule < settings->rules.items + settings->rules.count; rule++)
        if (is_warm(rule) && !lies_in_warm_rule(rule))
            source_append_line(&rules, &(WarmSource){.kind = SOURCE_PREFIX, .text = rule->prefix});
    start_refill(warmer, JOB_PINS, &warmer->pins.lines);
    start_refill(warmer, JOB_RULES, &rules);
    schedule_advance(warmer);
}

void order_clear(Order *order)
{
    buffer_clear(&order->body);
    buffer_clear(&order->checked);
    json_decref(order->result);
    json_decref(order->pin_makers);
    free(order->refusal);
}

static void answer(Order *order, json_t *result)
{
    free(TAKE_PTR(order->prefix));
    order->result = result;
    task_post(&order->answered);
}

static _printf_(3, 4) void refuse(Order *order, int status, const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    order->status = status;
    order->refusal = xstrdup(text);
    answer(order, NULL);
}

/* Copies the next source in its one spelling, or refuses the order if it is unfit. */
static bool check_source(Order *order)
{
    const Settings *settings = order->warmer->worker->service->settings;
    _cleanup_(source_clear) WarmSource source = {0};
    const char *problem =
        order->body.size > 0 ? source_read_line(&order->body, &order->position, &source) : "there is none";

    order->source_count++;
    if (problem)
        refuse(order, 400, "Source %zu is not valid: %s.", order->source_count, problem);
    else if (!allows(order->warmer, &source))
        refuse(order, 403, "gs://%s is not in the daemon's allow-bucket setting.", source.text);
    else if (order->kind != ORDER_EVICT && !settings_policy(settings, source.text)->cache)
        refuse(order, 400, "The daemon has cache = no for gs://%s.", source.text);
    else {
        source_append_line(&order->checked, &source);
        return true;
    }
    return false;
}

static void refuse_unknown_draft(Order *order)
{
    refuse(order, 404, "The daemon is not waiting for more of that list. It may have restarted.");
}

static void start_ordered_job(Order *order)
{
    static const JobKind kinds[] = {
        [ORDER_WARM] = JOB_ASKED, [ORDER_FOLLOW] = JOB_FOLLOWING, [ORDER_PIN] = JOB_PINNING};
    Warmer *warmer = order->warmer;
    Service *service = warmer->worker->service;
    uint64_t charge = order->kind == ORDER_FOLLOW ? follow_memory(service) : 0;
    SourceList *list =
        order->id ? drafts_take(&warmer->drafts, order->id) : source_list_new(&service->buffers, &order->body);
    const Slot *same = find_job(warmer, order->shared_id);

    if (list && order->list_size == 0)
        order->list_size = list->size;
    if (same && job_can_be_joined(same->job))
        answer(order, job_describe(same->job));
    else if (!list && order->id)
        refuse_unknown_draft(order);
    else if (order->id && list->size != order->list_size)
        refuse(order, 409, "The daemon has missed a part of that list.");
    else if (warmer->is_draining)
        refuse(order, 503, "gcscache is stopping.");
    else if (warmer->running >= RUNNING_MAX)
        refuse(order, 429, "The daemon is running %d warms already. Wait for one, or cancel it.", RUNNING_MAX);
    else if (!list || !budget_take(&service->buffers, charge))
        refuse(order, 503, "The daemon has no memory free for this list. Try again, or raise its memory setting.");
    else
        answer(order, job_describe(start_job(warmer, kinds[order->kind], TAKE_PTR(list), charge, order->shared_id)));
    source_list_free(list);
}

static void on_appended(DraftPart *part, int error)
{
    Order *order = CONTAINER_OF(part, Order, part);
    Warmer *warmer = order->warmer;

    if (error == -E2BIG)
        refuse(order, 413, "The list is too long for the daemon's memory setting, and it has no state-dir for it.");
    else if (error < 0)
        refuse(order, 500, "The daemon cannot keep the list in its state-dir: %s.", strerror(-error));
    else
        answer(order, json_pack("{s:I}", "id", (json_int_t)part->id));
    warmer->work--;
}

static void append_to_draft(Order *order)
{
    Warmer *warmer = order->warmer;

    order->part = (DraftPart){.id = order->id, .new_id = order->shared_id, .lines = &order->body, .done = on_appended};

    int r = warmer->is_draining ? -ESHUTDOWN : drafts_append(&warmer->drafts, &order->part);
    if (r == 0)
        warmer->work++;
    else if (r == -ENOENT)
        refuse_unknown_draft(order);
    else if (r == -EBUSY)
        refuse(order, 429, "The daemon is receiving %d lists already. Try again later.", DRAFTS_MAX);
    else
        refuse(order, 503, "gcscache is stopping.");
}

static void discard_draft(Order *order)
{
    source_list_free(drafts_take(&order->warmer->drafts, order->id));
    answer(order, json_object());
}

static void on_pinned(CacheScan *scan)
{
    start_ordered_job(CONTAINER_OF(scan, Order, scan));
}

static void refuse_pin_change(Order *order, int error)
{
    const char *directory = order->warmer->pins.directory;

    if (error == -E2BIG)
        refuse(order, 413, "That is too many pins for the daemon's memory setting. Pin a prefix instead.");
    else if (!directory)
        refuse(order, 409, "The daemon has no state-dir to keep pins in.");
    else
        refuse(order, 500, "The daemon cannot save its pins in its state-dir: %s.", strerror(-error));
}

static void on_evicted(CacheScan *scan)
{
    Order *order = CONTAINER_OF(scan, Order, scan);
    _cleanup_free_ char *wider = pin_list_find_wider(&order->warmer->pins, order->prefix);

    if (order->warmer->is_draining)
        refuse(order, 503, "gcscache is stopping, and may not have evicted it all.");
    else
        answer(order, json_pack("{s:I, s:I, s:I, s:O, s:o?}", "objects", (json_int_t)scan->objects, "bytes",
                                (json_int_t)scan->bytes, "pins", (json_int_t)order->pins_removed, "pin_makers",
                                order->pin_makers, "wider_pin", wider ? json_sprintf("gs://%s", wider) : NULL));
}

/* Evicts once no warm is fetching a name under the prefix, since its look-up would bring the name back. Until then,
 * this runs again after each advance_jobs(), which follows the end of every object. */
static void evict_once_quiet(Task *task)
{
    Order *order = CONTAINER_OF(task, Order, task);
    Warmer *warmer = order->warmer;
    bool is_busy = false;

    for (size_t i = 0; i < warmer->slot_count; i++)
        is_busy |= job_leave_out(warmer->slots[i].job, order->prefix);
    if (is_busy) {
        *task = (Task){.run = evict_once_quiet, .loop = warmer->worker->loop};
        STAILQ_INSERT_TAIL(&warmer->evictions, task, link);
        return;
    }
    order->scan = (CacheScan){.selection = {order->prefix, true}, .done = on_evicted};
    cache_evict(warmer->worker->cache_worker, &order->scan);
}

static void on_unpinned(CacheScan *scan)
{
    evict_once_quiet(&CONTAINER_OF(scan, Order, scan)->task);
}

static Order *first_pin_change(const Warmer *warmer)
{
    Task *task = STAILQ_FIRST(&warmer->pin_changes);

    return task ? CONTAINER_OF(task, Order, task) : NULL;
}

/* Pins and evictions affect every user of the daemon. */
static void log_change(const Order *order)
{
    _cleanup_(source_clear) WarmSource first = {0};
    _cleanup_(buffer_clear) Buffer rest = {0};

    source_read_line(&order->body, &(size_t){0}, &first);
    if (order->source_count > 1)
        buffer_printf(&rest, " and %zu more", order->source_count - 1);
    if (order->pins_removed > 0)
        buffer_printf(&rest, ", which releases %ju pin%s", (uintmax_t)order->pins_removed,
                      order->pins_removed == 1 ? "" : "s");
    pin_makers_append(order->pin_makers, &rest);
    log_info("%s %s gs://%s%s", *order->user ? order->user : "a client", order->kind == ORDER_PIN ? "pins" : "evicts",
             first.text, rest.data);
}

static void change_pins(Warmer *warmer);

static void on_pins_saved(PinList *pins, int error)
{
    Warmer *warmer = CONTAINER_OF(pins, Warmer, pins);
    Order *order = first_pin_change(warmer);

    task_list_pop(&warmer->pin_changes);
    order->scan.done = order->kind == ORDER_PIN ? on_pinned : on_unpinned;
    if (error == 0)
        log_change(order);
    if (error < 0)
        refuse_pin_change(order, error);
    else
        pin_list_apply(pins, warmer->worker->cache_worker, &order->scan);
    change_pins(warmer);
    warmer->work--;
}

/* Carries out the orders that are waiting, until one has to save the pins. */
static void change_pins(Warmer *warmer)
{
    uint64_t size_max = warmer->worker->service->buffers.limit / PIN_TEXT_DIVISOR;

    for (Order *order; (order = first_pin_change(warmer));) {
        _cleanup_(buffer_clear) Buffer lines = {0};
        int r = 0;

        if (order->kind == ORDER_PIN)
            r = pin_list_with(&warmer->pins, &order->body, order->user, size_max, &lines);
        else
            order->pins_removed = pin_list_without(&warmer->pins, order->prefix, &lines, order->pin_makers);
        if (order->kind == ORDER_PIN ? r == 0 : order->pins_removed > 0) {
            warmer->work++;
            pin_list_save(&warmer->pins, &lines, warmer->worker->loop, on_pins_saved);
            return;
        }

        task_list_pop(&warmer->pin_changes);
        if (r < 0) {
            refuse_pin_change(order, r);
        } else {
            log_change(order);
            evict_once_quiet(&order->task);
        }
    }
}

static void queue_pin_change(Order *order)
{
    STAILQ_INSERT_TAIL(&order->warmer->pin_changes, &order->task, link);
    if (first_pin_change(order->warmer) == order)
        change_pins(order->warmer);
}

static void evict(Order *order)
{
    _cleanup_(source_clear) WarmSource source = {0};
    size_t position = 0;

    source_read_line(&order->body, &position, &source);
    if (source.kind != SOURCE_PREFIX || position < order->body.size) {
        refuse(order, 400, "An eviction takes one prefix.");
        return;
    }
    order->prefix = TAKE_PTR(source.text);
    order->pin_makers = json_object();
    queue_pin_change(order);
}

static json_t *describe_all(const Warmer *warmer)
{
    json_t *jobs = json_array(), *all = json_pack("{s:o}", "jobs", jobs);

    for (size_t i = 0; i < warmer->slot_count; i++) {
        json_t *job = job_describe(warmer->slots[i].job);

        json_object_del(job, "failures");
        json_array_append_new(jobs, job);
    }
    pin_list_describe(&warmer->pins, all);
    return all;
}

static void show_or_cancel(Order *order)
{
    Warmer *warmer = order->warmer;
    const Slot *slot = find_job(warmer, order->id);

    if (!slot) {
        refuse(order, 404, "The daemon knows no such warm. It forgets them when it restarts.");
        return;
    }
    if (order->kind == ORDER_CANCEL)
        job_cancel(slot->job);
    schedule_advance(warmer);
    answer(order, job_describe(slot->job));
}

static void check_and_carry_out(Task *task)
{
    Order *order = CONTAINER_OF(task, Order, task);

    do {
        if (!check_source(order))
            return;
    } while (order->position < order->body.size && order->source_count % SOURCES_PER_TURN != 0);
    if (order->position < order->body.size) {
        loop_post(order->warmer->worker->loop, task, check_and_carry_out);
        return;
    }

    buffer_clear(&order->body);
    order->body = order->checked;
    order->checked = (Buffer){0};
    if (order->kind == ORDER_PIN)
        queue_pin_change(order);
    else if (order->kind == ORDER_EVICT)
        evict(order);
    else if (order->kind == ORDER_APPEND)
        append_to_draft(order);
    else
        start_ordered_job(order);
}

static void carry_out(Task *task)
{
    Order *order = CONTAINER_OF(task, Order, task);

    if (order->shared_id && awaits_members(order->warmer))
        STAILQ_INSERT_TAIL(&order->warmer->early, task, link);
    else if (order->kind == ORDER_SHOW && order->id == 0)
        answer(order, describe_all(order->warmer));
    else if (order->kind == ORDER_SHOW || order->kind == ORDER_CANCEL)
        show_or_cancel(order);
    else if (order->kind == ORDER_DISCARD)
        discard_draft(order);
    else if (order->kind != ORDER_APPEND && order->id != 0)
        start_ordered_job(order);
    else
        check_and_carry_out(task);
}

void warmer_send(Warmer *warmer, Order *order)
{
    assert(!order->warmer);
    order->warmer = warmer;
    loop_post(warmer->worker->loop, &order->task, carry_out);
}

static void post(Warmer *warmer, Task *task, void (*run)(Task *task))
{
    warmer->work++;
    loop_post(warmer->worker->loop, task, run);
}

static void begin(Task *task)
{
    Warmer *warmer = CONTAINER_OF(task, Warmer, begin);

    if (warmer->pins.error == 0)
        pin_list_apply(&warmer->pins, warmer->worker->cache_worker, NULL);
    refill(warmer);
    warmer->work--;
}

Warmer *warmer_new(Worker *worker)
{
    Warmer *warmer = xnew(Warmer);

    warmer->worker = warmer->drafts.worker = worker;
    STAILQ_INIT(&warmer->pin_changes);
    STAILQ_INIT(&warmer->evictions);
    STAILQ_INIT(&warmer->early);
    warmer->preloader = preloader_new(worker->cache_worker, schedule_advance, warmer);
    warmer->refill_pause = FIRST_REFILL_PAUSE;
    pin_list_load(&warmer->pins, worker->service->settings->state_dir);
    post(warmer, &warmer->begin, begin);
    return warmer;
}

void warmer_free(Warmer *warmer)
{
    if (!warmer)
        return;
    assert(warmer_is_idle(warmer) && STAILQ_EMPTY(&warmer->pin_changes) && STAILQ_EMPTY(&warmer->evictions));
    for (size_t i = 0; i < warmer->slot_count; i++)
        job_free(warmer->slots[i].job);
    timer_stop(warmer->worker->loop, &warmer->advance_timer);
    timer_stop(warmer->worker->loop, &warmer->refill_timer);
    timer_stop(warmer->worker->loop, &warmer->feed_timer);
    drafts_clear(&warmer->drafts);
    preloader_free(warmer->preloader);
    pin_list_clear(&warmer->pins);
    free(warmer);
}

static void on_refill_posted(Task *task)
{
    Warmer *warmer = CONTAINER_OF(task, Warmer, refill);

    warmer->is_refill_posted = false;
    refill(warmer);
    warmer->work--;
}

void warmer_refill(Warmer *warmer)
{
    if (!atomic_exchange(&warmer->is_refill_posted, true))
        post(warmer, &warmer->refill, on_refill_posted);
}

static void drain(Task *task)
{
    Warmer *warmer = CONTAINER_OF(task, Warmer, drain);

    warmer->is_draining = true;
    task_list_post_all(&warmer->early);
    for (size_t i = 0; i < warmer->slot_count; i++)
        job_cancel(warmer->slots[i].job);
    schedule_advance(warmer);
    warmer->work--;
}

void warmer_drain(Warmer *warmer)
{
    post(warmer, &warmer->drain, drain);
}

bool warmer_is_idle(const Warmer *warmer)
{
    return warmer->work == 0;
}
