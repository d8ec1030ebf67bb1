#include "cache/prefetch/cursors.h"

#define CURSOR_COUNT 16
#define SLACK_MIN (2 * MIB)
#define SLACK_MAX (32 * MIB)
#define WASTED_STREAK_MAX (16 * MIB) /* A longer one is worth guessing for, however the last ended. */
#define IDLE_TO_FORGET (30 * SECOND)

/* In a striped scan, each of many threads takes the next chunk of the object when it is free. */
#define STRIPE_BYTES_MAX (16 * MIB)
#define STRIPED_BYTES_MIN (32 * MIB)
#define STRIPED_LAG_MAX (256 * MIB)

typedef struct Cursor {
    uint64_t start, end;
    uint64_t bytes;
    uint64_t requests;
    nsec_t used_at;
    Frontier frontier;
    uint64_t window;
} Cursor;

struct Cursors {
    Cursor items[CURSOR_COUNT + 1]; /* The last covers all short requests together, as they are made. */
    bool is_striped;
    const Cursor *latest;
    uint64_t swept_to;

    /* A cursor that was left for a new one with its guesses unread, unless it goes on after all; and its length. */
    const Cursor *abandoned;
    uint64_t abandoned_bytes;
};

static uint64_t distance(const Cursor *cursor, uint64_t offset)
{
    return offset > cursor->end ? offset - cursor->end : cursor->end - offset;
}

static bool reaches(const Cursor *cursor, uint64_t offset, uint64_t length, nsec_t now)
{
    uint64_t slack = MIN(MAX(SLACK_MIN, 2 * length) + cursor->bytes / 2, SLACK_MAX);

    return cursor->bytes > 0 && cursor->used_at + IDLE_TO_FORGET > now && distance(cursor, offset) <= slack;
}

static Cursor *find_nearest(Cursor *cursors, uint64_t offset, uint64_t length, nsec_t now)
{
    Cursor *nearest = NULL;

    for (Cursor *cursor = cursors; cursor < cursors + CURSOR_COUNT; cursor++)
        if (reaches(cursor, offset, length, now) && (!nearest || distance(cursor, offset) < distance(nearest, offset)))
            nearest = cursor;
    return nearest;
}

static Cursor *replace_idlest(Cursor *cursors, uint64_t offset)
{
    Cursor *idlest = cursors;

    for (Cursor *cursor = cursors; cursor < cursors + CURSOR_COUNT; cursor++)
        if (cursor->used_at < idlest->used_at)
            idlest = cursor;
    *idlest = (Cursor){.start = offset, .end = offset};
    return idlest;
}

static void cover(Cursor *cursor, uint64_t start, uint64_t end, uint64_t bytes)
{
    cursor->start = MIN(cursor->start, start);
    cursor->end = MAX(cursor->end, end);
    cursor->bytes = MIN(cursor->bytes + bytes, cursor->end - cursor->start);
}

/* Disorder can split a scan among cursors that then leapfrog, each with too few of its bytes to look like one. */
static void absorb_companions(Cursor *cursors, Cursor *cursor, uint64_t length, nsec_t now)
{
    for (Cursor *other = cursors; other < cursors + CURSOR_COUNT; other++)
        if (other != cursor && other->start <= cursor->end && cursor->start <= other->end &&
            reaches(other, cursor->end, length, now)) {
            cover(cursor, other->start, other->end, other->bytes);
            cursor->requests += other->requests;
            *other = (Cursor){0};
        }
}

static uint64_t streak_of(const Cursor *cursor)
{
    bool is_repeated = cursor->requests > 2 || (cursor->requests == 2 && cursor->bytes >= 4 * MIB);
    bool is_dense = cursor->bytes / 2 >= (cursor->end - cursor->start) / 3;

    return is_repeated && is_dense ? cursor->bytes : 0;
}

/* A reader that takes a few adjacent ranges here and a few there would waste its guesses every time. */
static void learn_from_waste(struct Cursors *cursors, const Cursor *cursor)
{
    const Cursor *latest = cursors->latest;
    bool is_new = cursor->bytes == 0;

    if (cursor == cursors->abandoned) {
        cursors->abandoned = NULL;
        cursors->abandoned_bytes = is_new ? cursors->abandoned_bytes : 0;
    }
    if (is_new && latest && latest->frontier.fetch > DIV_ROUND_UP(latest->end, BLOCK_BYTES)) {
        cursors->abandoned = latest;
        cursors->abandoned_bytes = MIN(latest->bytes, WASTED_STREAK_MAX);
    }
    cursors->latest = cursor;
}

/* A scan is striped if the requests together leave few gaps, and yet the foremost continues no cursor. */
static Cursor *follow_stripes(struct Cursors *cursors, uint64_t offset, uint64_t request_length, bool continues_cursor)
{
    Cursor *all = &cursors->items[CURSOR_COUNT];

    if (request_length > 0 && request_length <= STRIPE_BYTES_MAX) {
        bool is_foremost = offset >= all->end;

        if (all->requests++ == 0)
            all->start = offset;
        cover(all, offset, offset + request_length, request_length);
        cursors->is_striped =
            streak_of(all) >= STRIPED_BYTES_MIN && (cursors->is_striped || (is_foremost && !continues_cursor));
    }
    return cursors->is_striped && offset < all->end && all->end - offset <= STRIPED_LAG_MAX ? all : NULL;
}

static void forget_progress(struct Cursors *cursors)
{
    cursors->swept_to = 0;
    cursors->is_striped = false;
    cursors->items[CURSOR_COUNT] = (Cursor){0};
}

Trail cursors_follow(Content *content, uint64_t offset, uint64_t length, uint64_t request_length)
{
    nsec_t now = clock_now();
    LOCK_SCOPE(&content->lock);

    if (!content->cursors)
        content->cursors = xnew(struct Cursors);
    else if (content->cursors->latest->used_at + IDLE_TO_FORGET <= now)
        forget_progress(content->cursors);

    Cursor *items = content->cursors->items, *nearest = find_nearest(items, offset, length, now);
    Cursor *striped = follow_stripes(content->cursors, offset, request_length, nearest);
    Cursor *cursor = striped ?: nearest ?: replace_idlest(items, offset);

    learn_from_waste(content->cursors, cursor);
    if (!striped) {
        cover(cursor, offset, offset + length, length);
        absorb_companions(items, cursor, length, now);
        cursor->requests += request_length > 0;
    }
    cursor->used_at = now;

    uint64_t streak = streak_of(cursor);
    return (Trail){(size_t)(cursor - items), streak,         streak > content->cursors->abandoned_bytes,
                   cursor->frontier,         cursor->window, content->cursors->swept_to};
}

void cursors_advance(Content *content, const Trail *trail)
{
    LOCK_SCOPE(&content->lock);

    content->cursors->items[trail->cursor].frontier = trail->frontier;
    content->cursors->items[trail->cursor].window = trail->window;
    content->cursors->swept_to = MAX(content->cursors->swept_to, trail->swept_to);
}
