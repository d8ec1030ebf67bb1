/* Goes through lines of sources in order, and lists the objects of each prefix and glob. Runs on one worker. */
#pragma once
#include "daemon/service/warm/offload.h"
#include "daemon/service/warm/retrier.h"
#include "daemon/service/warm/source.h"
#include "daemon/service/warm/source_list.h"

/* Embedded in its owner, who zeroes it and fills in the first part. */
typedef struct Walk {
    Worker *worker;
    const SourceList *list;
    Retrier *retrier;

    /* The generation and size are 0 for an object that was named, and so not listed. */
    void (*found)(struct Walk *walk, const char *key, uint64_t generation, uint64_t size);
    void (*failed)(struct Walk *walk, const char *text, const char *reason, bool may_pass);
    void (*ready)(struct Walk *walk); /* It is no longer busy. May free the walk. */

    bool is_busy;           /* With a page or the list's file. It cannot be stepped, moved or cleared meanwhile. */
    uint64_t source_offset; /* In the list, of the source that is being found. */

    Buffer chunk; /* Of the list. */
    uint64_t chunk_offset;
    size_t position; /* In the chunk, of the next line. */
    Offload load;
    int load_error;
    WarmSource source;
    char *page_token;
    bool has_found_any;
    Call call;
    bool is_calling;
    Retriable retriable;
    Timer pause; /* Until there may be memory for the page. */
} Walk;

/* Takes one named object, or starts to list one page or to read more of the list. */
void walk_step(Walk *walk);

/* Has the page that is being listed, if any, fail soon. */
void walk_cancel(Walk *walk);

static inline bool walk_has_ended(const Walk *walk)
{
    return !walk->source.text && walk->chunk_offset + walk->position == walk->list->size;
}

/* Puts a walk that has not begun where another stands between pages. */
void walk_fork(Walk *walk, const Walk *from);

/* Goes on from the line at that offset. */
void walk_seek(Walk *walk, uint64_t offset);

void walk_clear(Walk *walk);
