/* What is being read in one bucket, and the fetching ahead of it. Runs on one worker.
 *
 *     WATCHING --> PROBING --> FETCHING     Misses call for a probe, which lists one page. If that passes, a walk
 *        ^-----------'------------'         fetches from it and the next ones, until one does not pass.
 */
#pragma once
#include <jansson.h>

#include "cache/prefetch/preload.h"
#include "daemon/service/dataset/locality.h"
#include "daemon/service/dataset/marks.h"
#include "daemon/service/service.h"

typedef struct Dataset Dataset;

/* What all datasets share. */
typedef struct DatasetCommons {
    Worker *worker;
    Preloader *preloader;
    Marks *marks;
    Region region;
    uint64_t fetching_bytes; /* Asked for, and not on disk yet. */
    uint64_t room;           /* In the cache, less those. */
    nsec_t room_stale_at;

    void (*changed)(struct DatasetCommons *commons); /* A dataset may have more to do. Must not free it. */
} DatasetCommons;

/* A client's read of a small object. */
typedef struct ReadNote {
    Version *version;
    bool is_miss;
    bool was_evicted; /* It missed although it had been prefetched. */
} ReadNote;

/* For the bucket of that key. Its marks bear the id. */
Dataset *dataset_new(DatasetCommons *commons, const char *key, uint8_t id);
void dataset_free(Dataset *dataset); /* Must not be busy. */

/* Whether the key lies in its bucket, and it has not been closed. */
bool dataset_takes(const Dataset *dataset, const char *key);
void dataset_note_read(Dataset *dataset, const ReadNote *note, nsec_t now);

/* Lists, stops or closes if that is due, and starts one fetch if it may. Returns whether it should be called again. */
bool dataset_advance(Dataset *dataset, nsec_t now);

/* Ends all its work for good. Fetches that are under way keep it busy a little longer. */
void dataset_close(Dataset *dataset);
bool dataset_is_closed(const Dataset *dataset);
bool dataset_is_busy(const Dataset *dataset);

/* Whether it may be fetching names that begin so. */
bool dataset_touches(const Dataset *dataset, const char *prefix);

/* Since when it has prefetched for a job that is still reading; FOREVER if there is no such job. */
nsec_t dataset_active_since(const Dataset *dataset);
nsec_t dataset_read_at(const Dataset *dataset);

json_t *dataset_describe(const Dataset *dataset); /* NULL unless it is active. */
