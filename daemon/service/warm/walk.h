/* Goes through lines of sources in order, and lists the objects of each prefix and glob. Runs on one worker. */
#pragma once
#include "daemon/service/service.h"
#include "daemon/service/warm/source.h"

/* Embedded in its owner, who zeroes it and fills in the first part. */
typedef struct Walk {
    Worker *worker;
    const Buffer *lines; /* Checked already. */

    /* The generation and size are 0 for an object that was named, and so not listed. */
    void (*found)(struct Walk *walk, const char *key, uint64_t generation, uint64_t size);
    void (*failed)(struct Walk *walk, const char *text, const char *reason, bool may_pass);
    void (*listed)(struct Walk *walk); /* A page has arrived or failed. May free the walk. */

    bool is_listing; /* It cannot be stepped or cleared meanwhile. */

    size_t position; /* Of the next line. */
    WarmSource source;
    char *page_token;
    bool has_found_any;
    Call call;
    Timer pause; /* Until there may be memory for the page. */
} Walk;

/* Takes one named object, or starts to list one page. */
void walk_step(Walk *walk);

/* Has the page that is being listed, if any, fail soon. */
void walk_cancel(Walk *walk);

static inline bool walk_has_ended(const Walk *walk)
{
    return !walk->source.text && walk->position == walk->lines->size;
}

/* Puts a walk that has not begun where another stands between pages. */
void walk_fork(Walk *walk, const Walk *from);

void walk_clear(Walk *walk);
