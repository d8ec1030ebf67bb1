#include "daemon/service/warm/retrier.h"

#include "protocol/request.h"

#define PROBE_NAME "gcscache-probe"
#define PAUSE_MIN (250 * MILLISECOND)
#define PAUSE_MAX (10 * SECOND)
#define OUTAGE_MAX (30 * MINUTE)
#define OWN_FAILURES_MAX 3
#define HELD_MAX 256

struct Retrier {
    Worker *worker;
    void (*changed)(void *context);
    void *context;
    TAILQ_HEAD(, Retriable) held;
    size_t held_count;
    uint64_t recoveries; /* Successes of what had failed. */
    char *last_success;  /* An object's key, or NULL. */
    Timer timer;
    nsec_t pause;
    nsec_t down_since; /* 0 unless the last probe failed. */
    Call probe;        /* Has a key while it is under way. */
    bool is_stopped, has_timed_out;
};

Retrier *retrier_new(Worker *worker, void (*changed)(void *context), void *context)
{
    Retrier *retrier = xnew(Retrier);

    *retrier = (Retrier){worker, changed, context, .pause = PAUSE_MIN};
    TAILQ_INIT(&retrier->held);
    return retrier;
}

void retrier_free(Retrier *retrier)
{
    assert(retrier_is_idle(retrier) && !timer_is_running(&retrier->timer));
    free(retrier->last_success);
    free(retrier);
}

static bool share_bucket(const char *a, const char *b)
{
    return strncmp(a, b, strcspn(a, "/") + 1) == 0;
}

static void release(Retrier *retrier, Retriable *retriable, bool retries)
{
    TAILQ_REMOVE(&retrier->held, retriable, link);
    retrier->held_count--;
    retriable->recoveries = retrier->recoveries;
    (retries ? retriable->retry : retriable->give_up)(retriable);
}

/* Releases what the answered probe speaks for. A failure is not held against its object while others are recovering,
 * since GCS then fails requests at random. */
static void release_probed(Retrier *retrier)
{
    for (Retriable *retriable = TAILQ_FIRST(&retrier->held), *next; retriable; retriable = next) {
        next = TAILQ_NEXT(retriable, link);
        if (retriable->is_listing == (retrier->probe.kind == CALL_PAGE) &&
            share_bucket(retriable->key, retrier->probe.key)) {
            retriable->own_failures += retriable->has_failed && retriable->recoveries == retrier->recoveries;
            retriable->has_failed = true;
            release(retrier, retriable, retriable->own_failures < OWN_FAILURES_MAX);
        }
    }
}

static void note_outage(Retrier *retrier)
{
    nsec_t now = clock_now();
    Retriable *retriable;

    TAILQ_FOREACH (retriable, &retrier->held, link)
        retriable->own_failures = 0;
    retrier->down_since = retrier->down_since ?: now;
    retrier->pause = MIN(2 * retrier->pause, PAUSE_MAX);
    retrier->has_timed_out = now - retrier->down_since > OUTAGE_MAX;
}

static void schedule_probe(Retrier *retrier);

static void on_probe_done(Call *call, ReadError error)
{
    Retrier *retrier = CONTAINER_OF(call, Retrier, probe);

    if (error == ERROR_UNAVAILABLE)
        note_outage(retrier);
    else if (error != ERROR_CANCELLED && error != ERROR_NO_MEMORY) {
        retrier->down_since = 0;
        retrier->pause = PAUSE_MIN;
        release_probed(retrier);
    }
    free((char *)TAKE_PTR(call->key));
    if (retrier->has_timed_out)
        retrier_stop(retrier);
    schedule_probe(retrier);
    retrier->changed(retrier->context);
}

static uint64_t on_probe_answered(Call *call, const Answer *answer)
{
    return 0;
}

/* The probe's name lies in the folder of the last object that worked, or else of the failure, since GCS throttles by
 * ranges of names. */
static char *make_probe_key(const Retrier *retrier, const Retriable *failed)
{
    const char *success = failed->is_listing ? NULL : retrier->last_success;
    const char *key = success && share_bucket(success, failed->key) ? success : failed->key;
    const char *slash = strrchr(key, '/');

    if (failed->is_listing || (size_t)(slash - key) + strlen(PROBE_NAME) > OBJECT_NAME_MAX)
        slash = strchr(key, '/');
    return xasprintf("%.*s/" PROBE_NAME, (int)(slash - key), key);
}

static void probe(Timer *timer)
{
    Retrier *retrier = CONTAINER_OF(timer, Retrier, timer);
    const Retriable *failed = TAILQ_FIRST(&retrier->held);

    retrier->probe = (Call){.kind = failed->is_listing ? CALL_PAGE : CALL_BYTES,
                            .priority = PRIORITY_BACKGROUND,
                            .key = make_probe_key(retrier, failed),
                            .length = 1,
                            .answered = on_probe_answered,
                            .done = on_probe_done};
    retrier->worker->origin->start(retrier->worker->origin, &retrier->probe);
}

/* The pause is shortened at random, so that nodes fall out of step. */
static void schedule_probe(Retrier *retrier)
{
    if (retrier->held_count > 0 && !retrier->probe.key && !timer_is_running(&retrier->timer))
        timer_start(retrier->worker->loop, &retrier->timer, retrier->pause - random_u64() % (retrier->pause / 2),
                    probe);
}

bool retrier_hold(Retrier *retrier, Retriable *retriable)
{
    if (retrier->is_stopped)
        return false;
    TAILQ_INSERT_TAIL(&retrier->held, retriable, link);
    retrier->held_count++;
    schedule_probe(retrier);
    return true;
}

void retrier_note_success(Retrier *retrier, Retriable *retriable)
{
    retrier->recoveries += retriable->has_failed;
    retriable->has_failed = false;
    retriable->own_failures = 0;
    if (!retriable->is_listing) {
        free(retrier->last_success);
        retrier->last_success = xstrdup(retriable->key);
    }
}

void retrier_stop(Retrier *retrier)
{
    if (retrier->probe.key && !retrier->is_stopped)
        retrier->worker->origin->cancel(retrier->worker->origin, &retrier->probe);
    retrier->is_stopped = true;
    timer_stop(retrier->worker->loop, &retrier->timer);
    while (retrier->held_count > 0)
        release(retrier, TAILQ_FIRST(&retrier->held), false);
}

bool retrier_is_idle(const Retrier *retrier)
{
    return retrier->held_count == 0 && !retrier->probe.key;
}

bool retrier_admits_more(const Retrier *retrier)
{
    return !retrier_is_waiting(retrier) && retrier->held_count < HELD_MAX;
}

bool retrier_is_waiting(const Retrier *retrier)
{
    return retrier->down_since != 0 && !retrier->is_stopped;
}

bool retrier_has_timed_out(const Retrier *retrier)
{
    return retrier->has_timed_out;
}
