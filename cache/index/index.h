/* The index: a persistent map. Changes show at once, from an overlay in RAM, and one thread commits them in order and
 * in groups. That thread also sweeps out dead records, and replaces a damaged database with an empty one.
 *
 * It is a cache too: any record may vanish. But a record that was replaced or deleted never comes back while the
 * process lives, nor after a kill once that change or any later one has been committed. Thread-safe. */
#pragma once
#include "base/clock.h"
#include "cache/index/database.h"

typedef struct Index Index;

/* Called on the index's thread. */
typedef struct IndexHooks {
    /* Finds disk space for the file to grow into. Returns the bytes found, 0 for "ask again soon", or an error. */
    int64_t (*find_space)(void *context);

    /* Must take no lock. */
    bool (*is_dead)(Slice key, Slice value, bool is_short_of_space, void *context);

    /* The database has been replaced by an empty one. */
    void (*emptied)(void *context);
    void *context;

    /* There is no database. One is tried every second, until emptied() is called. Optional. */
    void (*lost)(void *context);
} IndexHooks;

typedef struct IndexOptions {
    const char *path;
    bool keep_contents;
    uint64_t granted_size; /* What the file may take without asking: see index_initial_size(). */
    uint64_t largest_size;
    uint64_t memory;
    unsigned reader_count;
    IndexHooks hooks;
} IndexOptions;

/* The space to set aside at the start: the file as it is, if it is kept, and room for a commit. */
uint64_t index_initial_size(const IndexOptions *options);

/* Does not fail: without a database it is empty, and keeps trying to make one. No change is committed and no hook is
 * called before index_start(). */
Index *index_new(const IndexOptions *options);
void index_start(Index *index);

/* Commits what is pending. Returns whether the file is whole and durable. */
bool index_free(Index *index);

/* Appends the value to the buffer. Waits for the disk if the second call would find a page. */
bool index_get(Index *index, Slice key, Buffer *value);
bool index_find_absent_page(Index *index, Slice key, AbsentPage *ret);

/* Keys are 1 to DATABASE_KEY_MAX bytes long. An essential put never waits. Other changes wait while the queue is
 * full, until the commits catch up. If those stall for a second, or the file is full, such a put deletes the key. */
void index_put(Index *index, Slice key, Slice value, bool is_essential);
void index_delete(Index *index, Slice key);

/* Before index_start(): appends the value and deletes it durably. */
bool index_take(Index *index, Slice key, Buffer *value);

/* Sees committed records only. Keep it short. */
void index_scan(Index *index, Slice from, bool backwards, DatabaseVisitor visit, void *context);

/* Looks at a committed record from within the is_dead hook. */
int index_peek(Index *index, Slice from, DatabaseVisitor visit, void *context);

/* Waits until the changes made so far have been committed or dropped, but no longer than that. */
void index_await_commits(Index *index, nsec_t timeout);

/* Whether half of the queue, or half of the file, is taken: the time to hold back changes that can be done without. */
bool index_is_behind(const Index *index);
bool index_is_half_full(const Index *index);

void index_request_sweep(Index *index);
