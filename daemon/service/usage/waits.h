/* How long a job has waited, by cause and by folder. Its size is fixed: folders are merged into the prefix that they
 * share. Pure. A zeroed Waits is empty. */
#pragma once
#include "base/clock.h"
#include "base/util.h"

typedef enum WaitCause {
    WAIT_FORWARDED, /* A read that the cache may not answer. */
    WAIT_GCS,       /* For what is not cached. */
    WAIT_RECHECK,   /* For GCS to confirm that a cached version is still the live one. */
    WAIT_LISTING,
    WAIT_THROTTLING, /* Any of those, while GCS answers 429 or 503 for the bucket. */
    WAIT_PEER,       /* Unless the peer has said that it waits for GCS. */
    WAIT_UPLOAD,
    WAIT_DISK,
    WAIT_MEMORY,
    WAIT_CAUSE_COUNT,
} WaitCause;

extern const char *const wait_cause_names[WAIT_CAUSE_COUNT];

#define WAIT_PREFIXES_MAX 4

typedef struct WaitsUnder {
    char *prefix; /* "bucket/folder/", or empty if there is none that all share. NULL if the entry is free. */
    nsec_t time;
} WaitsUnder;

typedef struct Waits {
    WaitsUnder by_cause[WAIT_CAUSE_COUNT][WAIT_PREFIXES_MAX];
} Waits;

/* The key is "bucket/name", or the start of one. */
void waits_add(Waits *waits, WaitCause cause, const char *key, nsec_t time);
nsec_t waits_sum(const Waits *waits, WaitCause cause);
Waits waits_copy(const Waits *waits);
void waits_clear(Waits *waits);

/* The length of the folders that both begin with, up to and including a slash. */
size_t shared_folders_length(const char *a, const char *b);
