#include "daemon/service/warm/follow.h"

#include "daemon/service/read_feed.h"
#include "daemon/service/warm/offload.h"

/* What is ahead must outlast eviction. The evictor spares the newest 1/128 of the cache, and up to 256 MiB more when it
 * sees that blocks are written that far ahead of their readers. The window stays at half of either. */
#define SPARED_DIVISOR 256
#define LEAD_MAX (128 * MIB)
#define ROOM_DIVISOR 4

#define WINDOW_MEMORY_DIVISOR 16 /* Of the daemon's buffers. */
#define WINDOW_MEMORY_MIN (128 * KIB)
#define WINDOW_MEMORY_MAX (4 * MIB)

/* Another job's reads cause searches that find nothing. A pause of this many times its duration follows each. */
#define SEARCH_PAUSE_FACTOR 20
#define SEARCH_PAUSE_MAX MINUTE

/* A job that does not keep to the list's order is found again and again, and reads nothing there. After this many moves
 * in a row with fewer reads than that, the window grows only as it is read. */
#define VAIN_MOVES_MAX 3
#define USEFUL_MOVE_READS 8

#define IDLE_MAX (60 * MINUTE)

struct Follow {
    FollowOptions options;
    Window *window;
    uint64_t limit; /* Of the bytes ahead. */
    nsec_t moved_at;
    uint64_t reads_since_move, vain_moves;
    bool is_stopped;

    Search search;
    Offload offload;
    uint64_t search_offset;
    nsec_t searched_at, next_search_at;
    bool is_searching, has_move;
};

size_t follow_memory(const Service *service)
{
    return CLAMP(service->buffers.limit / WINDOW_MEMORY_DIVISOR, WINDOW_MEMORY_MIN, WINDOW_MEMORY_MAX);
}

Follow *follow_new(const FollowOptions *options)
{
    Follow *follow = xnew(Follow);

    follow->options = *options;
    follow->window = window_new(follow_memory(options->worker->service));
    follow->moved_at = clock_now();
    read_feed_add_listener();
    return follow;
}

void follow_free(Follow *follow)
{
    assert(follow_is_idle(follow));
    read_feed_remove_listener();
    window_free(follow->window);
    free(follow);
}

void follow_stop(Follow *follow)
{
    follow->search.is_cancelled = follow->is_stopped = true;
}

bool follow_is_idle(const Follow *follow)
{
    return !follow->is_searching;
}

void follow_note_read(Follow *follow, uint64_t hash)
{
    if (!window_note_read(follow->window, hash))
        return;
    follow->moved_at = clock_now();
    follow->reads_since_move++;
}

static void search(Offload *offload)
{
    Follow *follow = CONTAINER_OF(offload, Follow, offload);

    search_list(&follow->search, follow->options.list, follow->search_offset);
}

static void on_searched(Offload *offload)
{
    Follow *follow = CONTAINER_OF(offload, Follow, offload);
    nsec_t now = clock_now();

    follow->is_searching = false;
    follow->has_move = follow->search.score > 0 && !follow->is_stopped &&
                       !window_has(follow->window, search_last_name(&follow->search));
    if (!follow->has_move)
        follow->next_search_at = now + MIN(SEARCH_PAUSE_FACTOR * (now - follow->searched_at), SEARCH_PAUSE_MAX);
    follow->options.changed(follow->options.context);
}

static void move(Follow *follow, uint64_t offset)
{
    window_move(follow->window, offset, &follow->search.before);
    follow->vain_moves = follow->reads_since_move < USEFUL_MOVE_READS ? follow->vain_moves + 1 : 0;
    follow->reads_since_move = 0;
    follow->moved_at = clock_now();
}

void follow_check(Follow *follow)
{
    Sample sample;

    if (follow->is_stopped || follow->is_searching || follow->has_move || clock_now() < follow->next_search_at ||
        !window_take_strays(follow->window, &sample))
        return;

    follow->search_offset = window_state(follow->window).offset;
    follow->search = (Search){.sample = sample};
    if (follow->options.search_listed(follow->options.context, &follow->search)) {
        move(follow, follow->search_offset);
        return;
    }

    follow->search = (Search){.sample = sample};
    follow->is_searching = true;
    follow->searched_at = clock_now();
    offload_start(&follow->offload, follow->options.worker->loop, search, on_searched);
}

bool follow_is_deserted(const Follow *follow)
{
    return clock_now() - follow->moved_at > IDLE_MAX;
}

bool follow_take_move(Follow *follow, uint64_t *ret_offset)
{
    if (!follow->has_move)
        return false;
    follow->has_move = false;
    move(follow, follow->search.resume);
    *ret_offset = follow->search.resume;
    return true;
}

bool follow_admits(Follow *follow, uint64_t bytes, uint64_t room)
{
    WindowState state = window_state(follow->window);

    follow->limit = MAX(room / SPARED_DIVISOR, MIN(room / ROOM_DIVISOR, LEAD_MAX)) / read_feed_listeners();
    if (follow->vain_moves >= VAIN_MOVES_MAX && state.ahead_objects > 4 * follow->reads_since_move)
        return false;
    return !follow->has_move && !window_is_full(follow->window) &&
           (state.ahead_objects == 0 || state.ahead_bytes + bytes <= follow->limit);
}

uint64_t follow_add(Follow *follow, uint64_t hash, uint64_t offset, uint64_t bytes)
{
    return window_add(follow->window, hash, offset, MIN(bytes, follow->limit));
}

/* Objects are admitted by a guess of their size, so they may overshoot the limit by half before they are cut. */
uint64_t follow_resize(Follow *follow, uint64_t number, uint64_t bytes)
{
    return window_resize(follow->window, number, bytes, follow->limit / 2 * 3);
}

json_t *follow_describe(const Follow *follow)
{
    WindowState state = window_state(follow->window);

    return json_pack("{s:f, s:I, s:I, s:I}", "position", (double)state.offset / (double)follow->options.list->size,
                     "ahead_objects", (json_int_t)state.ahead_objects, "ahead_bytes", (json_int_t)state.ahead_bytes,
                     "window_bytes", (json_int_t)follow->limit);
}
