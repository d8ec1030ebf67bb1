#include "daemon/service/upload/session.h"

#include "base/metrics.h"

#define SESSIONS_MAX 1024
#define PARTS_MAX 16384 /* Of all sessions together. */
#define SWEEPS_PER_IDLE 10

typedef struct NumberedPart {
    uint32_t number;
    UploadCapture *capture;
} NumberedPart;

struct UploadSessions {
    Loop *loop;
    Timer sweep;
    nsec_t idle_max;

    Lock lock;
    TAILQ_HEAD(, UploadSession) list; /* The idlest first. Holds a reference to each. */
    size_t count;
    _Atomic size_t part_count;
};

static void drop_bytes(UploadSession *session)
{
    session->keeps_bytes = false;
    session->capture = capture_free(session->capture);
    for (; session->part_count > 0; session->table->part_count--)
        capture_free(session->parts[--session->part_count].capture);
}

static void unref(UploadSession *session)
{
    if (--session->references > 0)
        return;
    assert(!write_bracket_is_open(&session->bracket) && !session->parallel);
    drop_bytes(session);
    plan_clear(&session->plan);
    free(session->parts);
    free(session->key);
    free(session->id);
    free(session);
}

static void unlist(UploadSession *session)
{
    TAILQ_REMOVE(&session->table->list, session, link);
    session->table->count--;
    session->is_listed = false;
    unref(session);
}

static void list_as_latest(UploadSession *session)
{
    if (session->is_listed)
        TAILQ_REMOVE(&session->table->list, session, link);
    TAILQ_INSERT_TAIL(&session->table->list, session, link);
    session->is_listed = true;
    session->used_at = clock_now();
}

static void forget_idlest(UploadSessions *table)
{
    nsec_t now = clock_now();

    for (UploadSession *session = TAILQ_FIRST(&table->list), *next; session; session = next) {
        next = TAILQ_NEXT(session, link);
        if (table->count <= SESSIONS_MAX && now - session->used_at < table->idle_max)
            return;
        if (session->references == 1)
            unlist(session);
    }
}

static void sweep(Timer *timer)
{
    UploadSessions *table = CONTAINER_OF(timer, UploadSessions, sweep);
    LOCK_SCOPE(&table->lock);

    forget_idlest(table);
    timer_start(table->loop, timer, table->idle_max / SWEEPS_PER_IDLE, sweep);
}

UploadSessions *sessions_new(Loop *loop, nsec_t idle_max)
{
    UploadSessions *table = xnew(UploadSessions);

    table->loop = loop;
    table->idle_max = idle_max;
    TAILQ_INIT(&table->list);
    sweep(&table->sweep);
    return table;
}

void sessions_free(UploadSessions *table)
{
    if (!table)
        return;
    timer_stop(table->loop, &table->sweep);
    table->idle_max = 0;
    forget_idlest(table);
    assert(table->count == 0);
    free(table);
}

UploadSession *session_open(UploadSessions *table, const char *key, const char *id, bool keeps_bytes)
{
    UploadSession *session = xnew(UploadSession);

    session->table = table;
    session->key = xstrdup(key);
    session->references = id ? 2 : 1;
    session->keeps_bytes = keeps_bytes;
    if (id) {
        LOCK_SCOPE(&table->lock);
        session->id = xstrdup(id);
        table->count++;
        list_as_latest(session);
        forget_idlest(table);
    }
    return session;
}

UploadSession *session_find(UploadSessions *table, const char *bucket, const char *id)
{
    LOCK_SCOPE(&table->lock);
    UploadSession *session;

    TAILQ_FOREACH (session, &table->list, link)
        if (streq(session->id, id) && (!bucket || *(startswith(session->key, bucket) ?: "") == '/')) {
            session->references++;
            return session;
        }
    return NULL;
}

void session_leave(UploadSession *session)
{
    if (!session)
        return;
    if (session->id) {
        LOCK_SCOPE(&session->table->lock);
        if (session->is_listed && session->is_closed)
            unlist(session);
        else if (session->is_listed)
            list_as_latest(session);
    }
    unref(session);
}

size_t session_count_resent(UploadSession *session, uint64_t offset, size_t size)
{
    assert(offset <= session->size);
    return MIN(size, session->size - offset);
}

void session_append(UploadSession *session, CacheWorker *cache_worker, const void *data, size_t size)
{
    session_assert_locked(session);
    if (session->keeps_bytes && !session->capture)
        session->capture = capture_new(cache_worker, session->key);
    if (session->capture)
        capture_append(session->capture, cache_worker, data, size);
    session->size += size;
}

void session_set_part(UploadSession *session, uint32_t number, UploadCapture *part)
{
    size_t place = session->part_count;

    session_assert_locked(session);
    while (place > 0 && session->parts[place - 1].number >= number)
        place--;
    if (place < session->part_count && session->parts[place].number == number) {
        capture_free(session->parts[place].capture);
    } else if (!session->keeps_bytes || session->table->part_count >= PARTS_MAX) {
        capture_free(part);
        return;
    } else {
        session->parts = xrealloc(session->parts, (session->part_count + 1) * sizeof(NumberedPart));
        memmove(session->parts + place + 1, session->parts + place,
                (session->part_count - place) * sizeof(NumberedPart));
        session->part_count++;
        session->table->part_count++;
    }
    session->parts[place] = (NumberedPart){number, part};
}

/* If the client left some part out of the object, the sizes differ and nothing is published. */
static bool publish(UploadSession *session, CacheWorker *cache_worker)
{
    const ObjectFacts *facts = &session->committed;
    ObjectInfo committed = {facts->generation, facts->metageneration,           facts->size,
                            facts->crc32c,     .has_crc32c = facts->has_crc32c, .may_grow = facts->is_rapid};

    if (session->part_count == 0)
        return session->capture && capture_publish(session->capture, cache_worker, &committed);

    _cleanup_free_ UploadCapture **parts = xcalloc(session->part_count, sizeof(UploadCapture *));
    for (size_t i = 0; i < session->part_count; i++)
        parts[i] = session->parts[i].capture;
    return capture_publish_parts(parts, session->part_count, cache_worker, &committed);
}

bool session_publish(UploadSession *session, CacheWorker *cache_worker)
{
    session_assert_locked(session);

    bool is_kept = cache_worker && publish(session, cache_worker);
    drop_bytes(session);
    return is_kept;
}

void session_add_relayed(UploadSession *session, CacheWorker *cache_worker, uint64_t offset, const void *data,
                         size_t size)
{
    LOCK_SCOPE(&session->lock);

    plan_clear(&session->plan);
    if (!session->parallel && offset <= session->size) {
        size_t resent = session_count_resent(session, offset, size);
        session_append(session, cache_worker, (const char *)data + resent, size - resent);
    }
}

void session_close_relayed(UploadSession *session, CacheWorker *cache_worker, const ObjectFacts *committed)
{
    LOCK_SCOPE(&session->lock);

    if (session->parallel)
        return;
    plan_clear(&session->plan);
    session->is_closed = true;
    session->committed = *committed;
    if (session_publish(session, cache_worker))
        metric_count(uploads_kept_total);
}

void session_begin_write(UploadSession *session, Cache *cache)
{
    session_assert_locked(session);
    session->change = (Change){.key = session->key};
    if (!write_bracket_is_open(&session->bracket))
        write_bracket_open(&session->bracket, cache, &session->change, 1);
}

void session_end_write(UploadSession *session, CacheWorker *cache_worker)
{
    bool is_committed = session->committed.generation != 0;

    session_assert_locked(session);
    if (!write_bracket_is_open(&session->bracket))
        return;
    if (is_committed)
        session_publish(session, cache_worker);
    write_bracket_close(&session->bracket, is_committed           ? WRITE_DONE
                                           : session->is_in_doubt ? WRITE_IN_DOUBT
                                                                  : WRITE_REFUSED);
}
