#include "daemon/service/warm/window.h"

/* The readers are taken to be elsewhere once strays outweigh the other reads by STRAYS_MIN. A read in the window weighs
 * more, so that readers who lag far behind do not take the window from those who use it. */
#define STRAYS_MIN 3
#define MATCH_WEIGHT 3

typedef struct Entry {
    uint64_t hash, offset, bytes;
    uint64_t previous; /* The number of the entry before it in its bucket. */
} Entry;

struct Window {
    size_t length;     /* Of both arrays. Half of the entries may be ahead. */
    Entry *entries;    /* A ring, by number. */
    uint64_t *buckets; /* The number of the latest entry, by hash. */
    uint64_t first, head, end;
    uint64_t ahead_bytes, offset;

    Sample recent; /* A ring of the reads since `excess` was last 0. */
    size_t recent_count;
    unsigned excess;
    bool has_new_strays;
};

Window *window_new(size_t memory)
{
    Window *window = xnew(Window);

    window->length = memory / (sizeof(Entry) + sizeof(uint64_t));
    assert(window->length / 2 >= PASSED_MAX);
    window->entries = xcalloc(window->length, sizeof(Entry));
    window->buckets = xcalloc(window->length, sizeof(uint64_t));
    window->first = window->head = window->end = 1;
    return window;
}

void window_free(Window *window)
{
    free(window->entries);
    free(window->buckets);
    free(window);
}

static Entry *entry_of(const Window *window, uint64_t number)
{
    return &window->entries[number % window->length];
}

WindowState window_state(const Window *window)
{
    return (WindowState){window->end - window->head, window->ahead_bytes, window->offset};
}

bool window_is_full(const Window *window)
{
    return window->end - window->head >= window->length / 2;
}

uint64_t window_add(Window *window, uint64_t hash, uint64_t offset, uint64_t bytes)
{
    uint64_t *bucket = &window->buckets[hash % window->length];

    assert(!window_is_full(window));
    window->first += window->end - window->first == window->length;
    *entry_of(window, window->end) = (Entry){hash, offset, bytes, *bucket};
    window->ahead_bytes += bytes;
    return *bucket = window->end++;
}

uint64_t window_resize(Window *window, uint64_t number, uint64_t bytes, uint64_t limit)
{
    if (number < window->head)
        return MIN(bytes, limit);

    Entry *entry = entry_of(window, number);
    uint64_t others = window->ahead_bytes - entry->bytes;
    entry->bytes = MIN(bytes, limit - MIN(others, limit));
    window->ahead_bytes = others + entry->bytes;
    return entry->bytes;
}

/* The number of the name's entry that is nearest to the head, or 0. So a second read of an object is not taken for its
 * turn in the next epoch. Passed entries count for as far back as the window reaches ahead. */
static uint64_t find(const Window *window, uint64_t hash)
{
    uint64_t reach = MAX(window->end - window->head, PASSED_MAX);
    uint64_t oldest = MAX(window->first, window->head - MIN(reach, window->head));
    uint64_t best = 0, best_distance = UINT64_MAX;

    for (uint64_t number = window->buckets[hash % window->length]; number >= oldest;
         number = entry_of(window, number)->previous) {
        uint64_t distance = MAX(number, window->head) - MIN(number, window->head);

        if (entry_of(window, number)->hash == hash && distance < best_distance) {
            best = number;
            best_distance = distance;
        }
    }
    return best;
}

bool window_has(const Window *window, uint64_t hash)
{
    return find(window, hash) != 0;
}

static void forget_recent(Window *window)
{
    window->excess = 0;
    window->recent.count = window->recent_count = 0;
}

static void weigh(Window *window, uint64_t hash, bool is_stray)
{
    for (size_t i = 0; i < window->recent.count; i++)
        if (window->recent.hashes[i] == hash)
            return;
    if (!is_stray && window->excess <= MATCH_WEIGHT) {
        forget_recent(window);
        return;
    }
    window->excess = is_stray ? MIN(window->excess + 1, SAMPLE_MAX) : window->excess - MATCH_WEIGHT;
    window->has_new_strays |= is_stray;
    window->recent.hashes[window->recent_count++ % SAMPLE_MAX] = hash;
    window->recent.count = MIN(window->recent_count, SAMPLE_MAX);
}

bool window_note_read(Window *window, uint64_t hash)
{
    uint64_t number = find(window, hash);

    weigh(window, hash, number == 0);
    if (number < window->head)
        return false;
    window->offset = entry_of(window, number)->offset;
    while (window->head <= number)
        window->ahead_bytes -= entry_of(window, window->head++)->bytes;
    return true;
}

bool window_take_strays(Window *window, Sample *ret)
{
    if (window->excess < STRAYS_MIN || !window->has_new_strays)
        return false;
    window->has_new_strays = false;
    *ret = window->recent;
    return true;
}

void window_move(Window *window, uint64_t offset, const Passed *passed)
{
    window->head = window->end;
    for (uint64_t i = passed->count - MIN(passed->count, PASSED_MAX); i < passed->count; i++)
        window->head = window_add(window, passed->hashes[i % PASSED_MAX], offset, 0) + 1;
    window->ahead_bytes = 0;
    window->offset = offset;
    forget_recent(window);
}
