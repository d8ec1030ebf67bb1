/* A GET whose reply is wanted whole, such as a resource or a listing of the JSON API. */
#pragma once
#include "base/charged_buffer.h"
#include "upstream/fetch.h"

/* Embedded in its owner, who zeroes it, fills in the first part, and keeps it and its target until done(). */
typedef struct Document {
    const char *target;

    /* Returns 0, ERROR_UNAVAILABLE for another try, or the error to end with. */
    int (*arrived)(struct Document *document, int status, const char *body, size_t size);

    /* As for a fetch; or ERROR_NO_MEMORY if the budget has no room for the reply, or ERROR_NOT_CACHEABLE if none would.
     */
    void (*done)(struct Document *document, ReadError error);

    Fetch fetch;
    int status;
    Spool body;
} Document;

void document_start(Document *document, Upstream *upstream, const FetchOptions *options, Budget *budget);
