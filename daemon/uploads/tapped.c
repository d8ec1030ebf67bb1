#include "daemon/uploads/tapped.h"

#include <sys/queue.h>

#include "base/clock.h"
#include "base/lock.h"

#define MOST_UPLOADS 1024
#define MOST_PARTS 16384 /* Of all uploads together. */
#define SWEEPS_PER_IDLE 10

typedef struct NumberedPart {
    uint32_t number;
    Intake *intake;
} NumberedPart;

struct Tapped {
    _Atomic unsigned references;
    TappedUploads *uploads;
    char *key, *id;

    /* Under the table's lock. */
    bool is_listed;
    nsec_t used_at;
    TAILQ_ENTRY(Tapped) link;

    /* Under its own, since a client may repeat a chunk while the first try is still arriving. */
    Lock lock;
    bool is_closed;
    Intake *intake;
    NumberedPart *parts; /* In order. */
    size_t part_count;
};

struct TappedUploads {
    Loop *loop;
    Timer sweep;
    nsec_t longest_idle;

    Lock lock;
    TAILQ_HEAD(, Tapped) list; /* The idlest first. Holds a reference to each. */
    size_t count;
    _Atomic size_t part_count;
};

static void drop_bytes(Tapped *tapped)
{
    tapped->intake = intake_free(tapped->intake);
    for (size_t i = 0; i < tapped->part_count; i++)
        intake_free(tapped->parts[i].intake);
    tapped->uploads->part_count -= tapped->part_count;
    tapped->part_count = 0;
}

static void unref(Tapped *tapped)
{
    if (--tapped->references > 0)
        return;
    drop_bytes(tapped);
    free(tapped->parts);
    free(tapped->key);
    free(tapped->id);
    free(tapped);
}

static void unlist(TappedUploads *uploads, Tapped *tapped)
{
    TAILQ_REMOVE(&uploads->list, tapped, link);
    uploads->count--;
    tapped->is_listed = false;
    unref(tapped);
}

static void list_as_used(TappedUploads *uploads, Tapped *tapped)
{
    tapped->used_at = clock_now();
    TAILQ_INSERT_TAIL(&uploads->list, tapped, link);
}

static void note_use(TappedUploads *uploads, Tapped *tapped)
{
    TAILQ_REMOVE(&uploads->list, tapped, link);
    list_as_used(uploads, tapped);
}

/* A chunk may take longer to arrive than an upload may be idle. */
static void forget_idlest(TappedUploads *uploads)
{
    nsec_t now = clock_now();

    for (Tapped *tapped = TAILQ_FIRST(&uploads->list), *next; tapped; tapped = next) {
        bool is_surplus = uploads->count > MOST_UPLOADS;

        next = TAILQ_NEXT(tapped, link);
        if (!is_surplus && now - tapped->used_at < uploads->longest_idle)
            return;
        if (is_surplus || tapped->references == 1)
            unlist(uploads, tapped);
    }
}

static void sweep(Timer *timer)
{
    TappedUploads *uploads = CONTAINER_OF(timer, TappedUploads, sweep);
    LOCK_SCOPE(&uploads->lock);

    forget_idlest(uploads);
    timer_start(uploads->loop, timer, uploads->longest_idle / SWEEPS_PER_IDLE, sweep);
}

TappedUploads *tapped_uploads_new(Loop *loop, nsec_t longest_idle)
{
    TappedUploads *uploads = xnew(TappedUploads);

    uploads->loop = loop;
    uploads->longest_idle = longest_idle;
    TAILQ_INIT(&uploads->list);
    sweep(&uploads->sweep);
    return uploads;
}

void tapped_uploads_free(TappedUploads *uploads)
{
    if (!uploads)
        return;
    timer_stop(uploads->loop, &uploads->sweep);
    while (!TAILQ_EMPTY(&uploads->list))
        unlist(uploads, TAILQ_FIRST(&uploads->list));
    free(uploads);
}

Tapped *tapped_open(TappedUploads *uploads, const char *key, const char *id)
{
    Tapped *tapped = xnew(Tapped);

    tapped->references = id ? 2 : 1;
    tapped->uploads = uploads;
    tapped->key = xstrdup(key);

    LOCK_SCOPE(&uploads->lock);
    if (id) {
        tapped->id = xstrdup(id);
        tapped->is_listed = true;
        uploads->count++;
        list_as_used(uploads, tapped);
    }
    forget_idlest(uploads);
    return tapped;
}

Tapped *tapped_find(TappedUploads *uploads, const char *key, const char *id)
{
    Tapped *tapped;

    LOCK_SCOPE(&uploads->lock);
    TAILQ_FOREACH (tapped, &uploads->list, link)
        if (streq(tapped->id, id) && streq(tapped->key, key))
            break;
    if (tapped) {
        tapped->references++;
        note_use(uploads, tapped);
    }
    return tapped;
}

void tapped_leave(Tapped *tapped)
{
    if (!tapped)
        return;
    if (tapped->id) {
        LOCK_SCOPE(&tapped->uploads->lock);
        if (tapped->is_listed)
            note_use(tapped->uploads, tapped);
    }
    unref(tapped);
}

void tapped_write(Tapped *tapped, Lane *lane, uint64_t offset, const void *data, size_t size)
{
    LOCK_SCOPE(&tapped->lock);
    uint64_t had = tapped->intake ? intake_size(tapped->intake) : 0;

    if (tapped->is_closed || offset > had || had - offset >= size)
        return;
    if (!tapped->intake)
        tapped->intake = intake_new(lane, tapped->key);
    intake_append(tapped->intake, lane, (const char *)data + (had - offset), size - (had - offset));
}

void tapped_set_part(Tapped *tapped, uint32_t number, Intake *part)
{
    LOCK_SCOPE(&tapped->lock);
    size_t place = tapped->part_count;

    while (place > 0 && tapped->parts[place - 1].number >= number)
        place--;
    if (place < tapped->part_count && tapped->parts[place].number == number) {
        intake_free(tapped->parts[place].intake);
    } else if (tapped->is_closed || tapped->uploads->part_count >= MOST_PARTS) {
        intake_free(part);
        return;
    } else {
        tapped->parts = xrealloc(tapped->parts, (tapped->part_count + 1) * sizeof(NumberedPart));
        memmove(tapped->parts + place + 1, tapped->parts + place, (tapped->part_count - place) * sizeof(NumberedPart));
        tapped->part_count++;
        tapped->uploads->part_count++;
    }
    tapped->parts[place] = (NumberedPart){number, part};
}

/* If the client left some part out of the object, the sizes differ. */
static bool publish(Tapped *tapped, Lane *lane, const ObjectInfo *committed)
{
    if (tapped->part_count == 0)
        return tapped->intake && intake_publish(tapped->intake, lane, committed);

    _cleanup_free_ Intake **parts = xcalloc(tapped->part_count, sizeof(Intake *));
    for (size_t i = 0; i < tapped->part_count; i++)
        parts[i] = tapped->parts[i].intake;
    return intake_publish_parts(parts, tapped->part_count, lane, committed);
}

bool tapped_close(Tapped *tapped, Lane *lane, const ObjectInfo *committed)
{
    if (tapped->id) {
        LOCK_SCOPE(&tapped->uploads->lock);
        if (tapped->is_listed)
            unlist(tapped->uploads, tapped);
    }

    LOCK_SCOPE(&tapped->lock);
    bool is_kept = committed && publish(tapped, lane, committed);
    tapped->is_closed = true;
    drop_bytes(tapped);
    return is_kept;
}
