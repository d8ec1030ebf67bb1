/* The lines of one warm's sources. A short list is in memory, and a long one in an unnamed file, which goes with it.
 *
 * Calls may block once there is a file. Any number of threads may read a list that nobody appends to. */
#pragma once
#include "base/budget.h"
#include "base/buffer.h"

/* The part of the budget that one list may take. */
#define LIST_BUDGET_DIVISOR 3

typedef struct SourceList {
    Budget *budget; /* Charged for the lines in memory, or NULL. */
    Buffer lines;
    int fd; /* -1 while the lines are in memory. */
    uint64_t size;
    char *first_source; /* Its text. */
} SourceList;

/* Takes over the lines, which must be valid and may be none. Returns NULL if the budget lacks room for them. */
SourceList *source_list_new(Budget *budget, Buffer *lines);
void source_list_free(SourceList *list); /* Accepts NULL, and never blocks. */

/* Adds valid lines. A list that outgrows its memory moves to the directory, or fails with -E2BIG if that is NULL. */
int source_list_append(SourceList *list, const Buffer *lines, const char *directory);

/* Replaces the chunk with some whole lines from the offset, at which one must begin. */
int source_list_read(const SourceList *list, uint64_t offset, Buffer *chunk);
