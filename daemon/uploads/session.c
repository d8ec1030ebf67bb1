#include "daemon/uploads/session.h"

#include <sys/queue.h>

#include "base/clock.h"
#include "base/lock.h"

#define UPLOADS_MAX 1024
#define PARTS_MAX 16384 /* Of all uploads together. */
#define SWEEPS_PER_IDLE 10

typedef struct NumberedPart {
    uint32_t number;
    UploadCapture *capture;
} NumberedPart;

struct UploadSession {
    _Atomic unsigned references;
    UploadSessions *uploads;
    char *key, *id;

    /* Under the table's lock. */
    bool is_listed;
    nsec_t used_at;
    TAILQ_ENTRY(UploadSession) link;

    /* Under its own, since a client may repeat a chunk while the first try is still arriving. */
    Lock lock;
    bool is_closed;
    UploadCapture *capture;
    NumberedPart *parts; /* In order. */
    size_t part_count;
};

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
    session->capture = capture_free(session->capture);
    for (size_t i = 0; i < session->part_count; i++)
        capture_free(session->parts[i].capture);
    session->uploads->part_count -= session->part_count;
    session->part_count = 0;
}

static void unref(UploadSession *session)
{
    if (--session->references > 0)
        return;
    drop_bytes(session);
    free(session->parts);
    free(session->key);
    free(session->id);
    free(session);
}

static void unlist(UploadSessions *uploads, UploadSession *session)
{
    TAILQ_REMOVE(&uploads->list, session, link);
    uploads->count--;
    session->is_listed = false;
    unref(session);
}

static void list_as_used(UploadSessions *uploads, UploadSession *session)
{
    session->used_at = clock_now();
    TAILQ_INSERT_TAIL(&uploads->list, session, link);
}

static void note_use(UploadSessions *uploads, UploadSession *session)
{
    TAILQ_REMOVE(&uploads->list, session, link);
    list_as_used(uploads, session);
}

/* A chunk may take longer to arrive than an upload may be idle. */
static void forget_idlest(UploadSessions *uploads)
{
    nsec_t now = clock_now();

    for (UploadSession *session = TAILQ_FIRST(&uploads->list), *next; session; session = next) {
        bool is_surplus = uploads->count > UPLOADS_MAX;

        next = TAILQ_NEXT(session, link);
        if (!is_surplus && now - session->used_at < uploads->idle_max)
            return;
        if (is_surplus || session->references == 1)
            unlist(uploads, session);
    }
}

static void sweep(Timer *timer)
{
    UploadSessions *uploads = CONTAINER_OF(timer, UploadSessions, sweep);
    LOCK_SCOPE(&uploads->lock);

    forget_idlest(uploads);
    timer_start(uploads->loop, timer, uploads->idle_max / SWEEPS_PER_IDLE, sweep);
}

UploadSessions *sessions_new(Loop *loop, nsec_t idle_max)
{
    UploadSessions *uploads = xnew(UploadSessions);

    uploads->loop = loop;
    uploads->idle_max = idle_max;
    TAILQ_INIT(&uploads->list);
    sweep(&uploads->sweep);
    return uploads;
}

void sessions_free(UploadSessions *uploads)
{
    if (!uploads)
        return;
    timer_stop(uploads->loop, &uploads->sweep);
    while (!TAILQ_EMPTY(&uploads->list))
        unlist(uploads, TAILQ_FIRST(&uploads->list));
    free(uploads);
}

UploadSession *session_open(UploadSessions *uploads, const char *key, const char *id)
{
    UploadSession *session = xnew(UploadSession);

    session->references = id ? 2 : 1;
    session->uploads = uploads;
    session->key = xstrdup(key);

    LOCK_SCOPE(&uploads->lock);
    if (id) {
        session->id = xstrdup(id);
        session->is_listed = true;
        uploads->count++;
        list_as_used(uploads, session);
    }
    forget_idlest(uploads);
    return session;
}

UploadSession *session_find(UploadSessions *uploads, const char *key, const char *id)
{
    UploadSession *session;

    LOCK_SCOPE(&uploads->lock);
    TAILQ_FOREACH (session, &uploads->list, link)
        if (streq(session->id, id) && streq(session->key, key))
            break;
    if (session) {
        session->references++;
        note_use(uploads, session);
    }
    return session;
}

void session_leave(UploadSession *session)
{
    if (!session)
        return;
    if (session->id) {
        LOCK_SCOPE(&session->uploads->lock);
        if (session->is_listed)
            note_use(session->uploads, session);
    }
    unref(session);
}

void session_write(UploadSession *session, Lane *lane, uint64_t offset, const void *data, size_t size)
{
    LOCK_SCOPE(&session->lock);
    uint64_t had = session->capture ? capture_size(session->capture) : 0;

    if (session->is_closed || offset > had || had - offset >= size)
        return;
    if (!session->capture)
        session->capture = capture_new(lane, session->key);
    capture_append(session->capture, lane, (const char *)data + (had - offset), size - (had - offset));
}

void session_set_part(UploadSession *session, uint32_t number, UploadCapture *part)
{
    LOCK_SCOPE(&session->lock);
    size_t place = session->part_count;

    while (place > 0 && session->parts[place - 1].number >= number)
        place--;
    if (place < session->part_count && session->parts[place].number == number) {
        capture_free(session->parts[place].capture);
    } else if (session->is_closed || session->uploads->part_count >= PARTS_MAX) {
        capture_free(part);
        return;
    } else {
        session->parts = xrealloc(session->parts, (session->part_count + 1) * sizeof(NumberedPart));
        memmove(session->parts + place + 1, session->parts + place,
                (session->part_count - place) * sizeof(NumberedPart));
        session->part_count++;
        session->uploads->part_count++;
    }
    session->parts[place] = (NumberedPart){number, part};
}

/* If the client left some part out of the object, the sizes differ. */
static bool publish(UploadSession *session, Lane *lane, const ObjectInfo *committed)
{
    if (session->part_count == 0)
        return session->capture && capture_publish(session->capture, lane, committed);

    _cleanup_free_ UploadCapture **parts = xcalloc(session->part_count, sizeof(UploadCapture *));
    for (size_t i = 0; i < session->part_count; i++)
        parts[i] = session->parts[i].capture;
    return capture_publish_parts(parts, session->part_count, lane, committed);
}

bool session_close(UploadSession *session, Lane *lane, const ObjectInfo *committed)
{
    if (session->id) {
        LOCK_SCOPE(&session->uploads->lock);
        if (session->is_listed)
            unlist(session->uploads, session);
    }

    LOCK_SCOPE(&session->lock);
    bool is_kept = committed && publish(session, lane, committed);
    session->is_closed = true;
    drop_bytes(session);
    return is_kept;
}
