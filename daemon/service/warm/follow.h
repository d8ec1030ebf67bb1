/* Following: keeps a warm's window just ahead of its readers, and looks for them in the list when they are not in it.
 * The job starts the objects, and asks here whether it may. Runs on one worker. */
#pragma once
#include <jansson.h>

#include "daemon/service/service.h"
#include "daemon/service/warm/window.h"

typedef struct Follow Follow;

typedef struct FollowOptions {
    Worker *worker;
    const SourceList *list;

    /* Gives search_take() the names that listings have brought and that wait their turn, which are not in the list.
     * If the readers are among them, drops those that they have passed and returns true. */
    bool (*search_listed)(void *context, Search *search);
    void (*changed)(void *context); /* Must not free it. */
    void *context;
} FollowOptions;

/* What to charge the daemon's buffers for one. */
size_t follow_memory(const Service *service);

Follow *follow_new(const FollowOptions *options);
void follow_free(Follow *follow); /* Must be idle. */
void follow_stop(Follow *follow);
bool follow_is_idle(const Follow *follow);

void follow_note_read(Follow *follow, uint64_t hash);

/* To be called after reads have been noted, and now and then without any. Starts a search if one is due. */
void follow_check(Follow *follow);

/* Whether nothing in the list has been read for so long that the job must have ended. */
bool follow_is_deserted(const Follow *follow);

/* If the readers have been found elsewhere, moves the window there and returns the offset from which to go on. */
bool follow_take_move(Follow *follow, uint64_t *ret_offset);

/* The room is what the warm could fill of the cache. An object must be admitted before it is added. */
bool follow_admits(Follow *follow, uint64_t bytes, uint64_t room);
uint64_t follow_add(Follow *follow, uint64_t hash, uint64_t offset, uint64_t bytes);

/* Takes what follow_add() returned, and the object's real size. Returns the most of its bytes to fetch. */
uint64_t follow_resize(Follow *follow, uint64_t number, uint64_t bytes);

json_t *follow_describe(const Follow *follow);
