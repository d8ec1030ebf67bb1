/* The memory of an upload's parts. One part is its own; it gets more, up to a fair share, as they are to be had.
 * All under the lock of the upload's session. */
#pragma once
#include "base/budget.h"
#include "cache/capture/scratch.h"
#include "upstream/senders.h"

#define PART_MIN (5 * MIB) /* That GCS allows. */

typedef struct StagedPart {
    TAILQ_ENTRY(StagedPart) link;
    uint32_t number; /* From 1. */
    uint32_t crc;
    uint64_t size;

    /* For sending it. */
    struct ParallelUpload *upload;
    BufferedRequest call;
    Sending *sending; /* NULL unless it is on its way. */
    unsigned sent_for_handle;
    unsigned damaged_tries;
    Slice *pieces;

    size_t scratch_count;
    Scratch scratches[];
} StagedPart;

typedef TAILQ_HEAD(PartList, StagedPart) PartList;

typedef struct Parts {
    Cache *cache;
    Budget *reservations; /* Shared, in scratches: one part for each upload that is admitted. */
    uint64_t size;        /* Of each part but the last. */
    bool is_admitted;
    size_t held;
    StagedPart *filling;
    PartList full, spare; /* GCS does not have the full ones yet. */
} Parts;

bool parts_admit(Parts *parts);         /* Keeps what it has got so far, and returns true once that is a part. */
StagedPart *parts_obtain(Parts *parts); /* Or NULL. */
void parts_recycle(Parts *parts, StagedPart *part);
void parts_enlarge(Parts *parts, uint64_t size); /* If there is memory. It must be admitted, with only spare parts. */
void parts_trim(Parts *parts);                   /* To one, as far as they are spare. */
void parts_release(Parts *parts);

/* Returns how many bytes it took, which is no more than fit the present scratch. */
size_t part_append(StagedPart *part, const void *data, size_t size);
