/* A GET whose reply is wanted whole, such as a resource or a listing of the JSON API. */
#pragma once
#include "base/charged_buffer.h"
#include "upstream/fetch.h"

/* Embedded in its owner, who zeroes it, fills in the first part, and keeps it and its target until done(). */
typedef struct BufferedGet {
    const char *target;

    /* Returns 0, ERROR_UNAVAILABLE for another try, or the error to end with. */
    int (*arrived)(struct BufferedGet *get, int status, const char *body, size_t size);

    /* As for a fetch; or ERROR_NO_MEMORY if the budget has no room for the reply, or ERROR_NOT_CACHEABLE if none would.
     */
    void (*done)(struct BufferedGet *get, ReadError error);

    Fetch fetch;
    int status;
    ChargedBuffer body;
} BufferedGet;

void buffered_get_start(BufferedGet *get, Upstream *upstream, const FetchOptions *options, Budget *budget);
