/* The sources that are pinned, in the order in which they were given, and their file in state-dir. For one thread. */
#pragma once
#include "cache/pins.h"
#include "daemon/warm/source.h"

typedef struct PinList {
    char *directory; /* NULL without a state-dir. */
    Buffer lines;
    int error; /* From reading the file. It is then never replaced, since that would lose its pins. */
} PinList;

/* Logs any problem, and goes on without the lines that it cannot read. */
void pin_list_load(PinList *pins, const char *state_dir);
void pin_list_clear(PinList *pins);

/* Both save the file first, and change nothing if that fails. Adding fails with -E2BIG beyond that size of the file.
 * Removing returns how many pins began with the prefix. */
int pin_list_add(PinList *pins, const Buffer *lines, uint64_t largest_size);
int pin_list_remove(PinList *pins, const char *prefix);

/* A pin that holds names under the prefix without beginning with it, to be freed; or NULL. */
char *pin_list_find_wider(const PinList *pins, const char *prefix);

/* Tells the cache. A glob pins all that begins as it does. The scan may be NULL. */
void pin_list_apply(const PinList *pins, Lane *lane, CacheScan *scan);
