/* Locality: whether a bucket lies in this VM's region, so that its bytes are free. Each side is asked once, and only
 * when the answer is first needed. No answer means no. Runs on one worker. */
#pragma once
#include "base/lock.h"
#include "upstream/buffered_request.h"

/* The VM's, shared by all buckets. Starts zeroed. */
typedef struct Region {
    bool was_asked, has_thread;
    pthread_t thread;
    _Atomic bool is_pending;
    char *name; /* Once it is not pending. NULL if this is no VM. */
} Region;

/* A bucket's. Starts zeroed. */
typedef struct Locality {
    bool is_pending, is_local;
    bool was_asked;
    const Region *region;
    BufferedRequest request;
} Locality;

void region_clear(Region *region);

/* Takes the next step, if one is due: call it again while it is pending. The daemon must be able to list the folder. */
void locality_find(Locality *locality, Region *region, Upstream *upstream, const char *folder);
void locality_clear(Locality *locality);
