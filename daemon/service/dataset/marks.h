/* Marks: which objects clients have read, and which were prefetched for them. They are fingerprints in a table of fixed
 * size, so one may be forgotten or, rarely, mistaken; either costs only a fetch or a hit.
 *
 * One thread writes. Any thread may read, and takes no lock. */
#pragma once
#include "base/util.h"

typedef struct Marks Marks;

typedef enum MarkState {
    MARK_NONE,
    MARK_READ,
    MARK_FETCHING,
    MARK_UNREAD, /* Prefetched, and on disk. */
} MarkState;

typedef struct Mark {
    MarkState state;
    uint8_t owner; /* Tells a dataset's marks from those that an earlier one has left. */
} Mark;

Marks *marks_new(uint64_t memory);
void marks_free(Marks *marks);

/* An object is named by its content's lasting hash. */
Mark marks_get(const Marks *marks, uint64_t hash);
void marks_put(Marks *marks, uint64_t hash, Mark mark);

static inline bool mark_is_prefetched(Mark mark)
{
    return mark.state == MARK_FETCHING || mark.state == MARK_UNREAD;
}
