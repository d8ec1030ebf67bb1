/* The sources that are pinned, in the order in which they were given, who made each, and their file in state-dir.
 * For one event loop, which never waits for the file: a thread writes it. */
#pragma once
#include <jansson.h>
#include <pthread.h>

#include "cache/disk/pins.h"
#include "daemon/service/warm/source.h"

typedef struct PinList {
    char *directory; /* NULL without a state-dir. */
    Buffer lines;    /* Of sources, and between them of makers. */
    int error;       /* From reading the file. It is then never replaced, since that would lose its pins. */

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
 * Removing returns how many pins began with the prefix, and counts them by maker in that object. A maker that is
 * not known is empty. */
int pin_list_with(const PinList *pins, const Buffer *lines, const char *maker, uint64_t size_max, Buffer *out);
size_t pin_list_without(const PinList *pins, const char *prefix, Buffer *out, json_t *makers);

/* Appends ", made by A and B" for such an object, or nothing. */
void pin_makers_append(json_t *makers, Buffer *out);

/* Gives the object "pin_count", and the first "pins" with their "pin_makers". */
void pin_list_describe(const PinList *pins, json_t *out);

/* Takes the lines over, writes them to the file, and then makes them the list, unless that failed. Calls saved() on
 * the loop with 0 or an error. One save at a time. */
void pin_list_save(PinList *pins, Buffer *lines, Loop *loop, void (*saved)(PinList *pins, int error));

/* A pin that holds names under the prefix without beginning with it, to be freed; or NULL. */
char *pin_list_find_wider(const PinList *pins, const char *prefix);

/* Tells the cache. A glob pins all that begins as it does. The scan may be NULL. */
void pin_list_apply(const PinList *pins, CacheWorker *cache_worker, CacheScan *scan);
