/* Drafts: lists that are arriving in parts, and that no warm has yet. One that is left alone is dropped in time.
 * Runs on one worker. */
#pragma once
#include "daemon/service/service.h"
#include "daemon/service/warm/offload.h"
#include "daemon/service/warm/source_list.h"

#define DRAFTS_MAX 16

typedef struct Draft {
    uint64_t id;
    SourceList *list; /* NULL while the place is free. */
    bool is_busy;
    Timer expiry;
} Draft;

/* The owner zeroes it, and sets the worker. */
typedef struct Drafts {
    Worker *worker;
    Draft places[DRAFTS_MAX];
} Drafts;

/* The caller fills in the first part, and keeps it until done(). */
typedef struct DraftPart {
    uint64_t id;     /* 0 begins a draft, and is then set. */
    uint64_t new_id; /* For the draft that it begins, or 0 for any. */
    const Buffer *lines;
    void (*done)(struct DraftPart *part, int error); /* An error is source_list_append()'s, and drops the draft. */

    Drafts *drafts;
    Draft *draft;
    Offload offload;
    int error;
} DraftPart;

/* Fails at once with -ENOENT if no such draft is waiting for a part, and with -EBUSY if there are too many. */
int drafts_append(Drafts *drafts, DraftPart *part);

/* Ends the draft and hands its list over. NULL if no such draft is waiting. */
SourceList *drafts_take(Drafts *drafts, uint64_t id);

void drafts_clear(Drafts *drafts); /* No part may be under way. */
