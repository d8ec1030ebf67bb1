/* One page of a folder's listing, with the storage classes that the cache's own pages leave out. Runs on one worker. */
#pragma once
#include "daemon/service/dataset/judge.h"
#include "daemon/service/service.h"

/* Embedded in its owner, who zeroes it and fills in the first part. */
typedef struct PageRequest {
    Origin *origin;

    /* The objects last only for the call, but it may take their keys. Those that cost a retrieval fee or cannot be
     * cached are OBJECT_IGNORED, and the others OBJECT_ABSENT. There are none after an error. */
    void (*done)(struct PageRequest *request, ReadError error, PageObject *objects, size_t count);

    bool is_under_way;
    bool is_last; /* During done(). */

    Call call;
    PageObject *objects;
    size_t count;
    bool is_malformed;
} PageRequest;

/* Lists from the first key on, and before the end. Both lie in the folder, and either may be NULL. */
void page_request_start(PageRequest *request, const char *folder, const char *first_key, const char *end_key);
void page_request_cancel(PageRequest *request); /* If it is under way, done() still follows. */
