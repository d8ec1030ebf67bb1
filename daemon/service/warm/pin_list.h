/* The sources that are pinned, in the order in which they were given, and their file in state-dir.
 * For one event loop, which never waits for the file: a thread writes it. */
#pragma once
#include <pthread.h>

#include "cache/disk/pins.h"
#include "daemon/service/warm/source.h"

typedef struct PinList {
    char *directory; /* NULL without a state-dir. */
    Buffer lines;
    int error; /* From reading the file. It is then never replaced, since that would lose its pins. */

    /* The change that is being saved. */
    Buffer next_lines;
    void (*saved)(struct PinList *pins, int error);
    pthread_t thread;
    int save_error;
    Task finish;
} PinList;

/* Logs any problem, and goes on without the lines that it cannot read. */
void pin_list_load(PinList *pins, const char *state_dir);
void pin_list_clear(PinList *pins);

/* Both make the lines of a changed list, for pin_list_save(). Adding fails with -E2BIG beyond that size of the file.
 * Removing returns how many pins began with the prefix. */
int pin_list_with(const PinList *pins, const Buffer *lines, uint64_t size_max, Buffer *out);
size_t pin_list_without(const PinList *pins, const char *prefix, Buffer *out);

/* Takes the lines over, writes them to the file, and then makes them the list, unless that failed. Calls saved() on
 * the loop with 0 or an error. One save at a time. */
void pin_list_save(PinList *pins, Buffer *lines, Loop *loop, void (*saved)(PinList *pins, int error));

/* A pin that holds names under the prefix without beginning with it, to be freed; or NULL. */
char *pin_list_find_wider(const PinList *pins, const char *prefix);

/* Tells the cache. A glob pins all that begins as it does. The scan may be NULL. */
void pin_list_apply(const PinList *pins, CacheWorker *cache_worker, CacheScan *scan);
