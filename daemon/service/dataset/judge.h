/* Judging: whether a job is reading through a dataset, what else it will read, and how much may be fetched for it.
 *
 * A job that will read everything looks at first like one that will stop early, so waste cannot be avoided. It is
 * bounded instead: reads earn credit, and fetches spend it. Each page of a listing is judged apart, which needs no idea
 * of where a dataset begins or how large it is. Pure. */
#pragma once
#include "base/util.h"

#define DATASET_OBJECT_BYTES_MAX (4 * MIB) /* Larger objects are left to read-ahead. */
#define PROBE_MISSES 32
#define PROBE_WAIT_MAX 256 /* A page costs as much as 12.5 reads, so probes add 5% at most in the long run. */
#define EXTENSIONS_MAX 8

#define SHUFFLED_CREDIT 6 /* Fetches for each read. */
#define ASCENDING_CREDIT 2
#define ASCENDING_LEAD_MAX 2000 /* Objects. */
#define CAPPED_LEAD_BYTES_MAX GIB

typedef enum ReadOrder {
    READ_ORDER_UNKNOWN,
    READ_ORDER_SHUFFLED,
    READ_ORDER_ASCENDING,
} ReadOrder;

/* The latest misses in a bucket, each of an object that had not been read before. Starts zeroed. */
typedef struct Misses {
    char *keys[PROBE_MISSES]; /* A ring. */
    uint64_t sizes[PROBE_MISSES];
    uint64_t count;
    uint64_t probe_due_at; /* A count. */
    unsigned probes;
} Misses;

/* One walk through a folder's listing, and what its pages have shown so far. */
typedef struct Survey {
    char *folder;    /* "bucket/" and the folders that the misses share. */
    char *first_key; /* Where the first page begins. */
    bool misses_ascend;
    ReadOrder order; /* Unknown until a page has passed. */

    /* Of the objects that were read. */
    uint64_t extensions[EXTENSIONS_MAX]; /* Hashes. */
    size_t extension_count;
    uint64_t size_min, size_max;
    size_t reads, reads_needed; /* On the last page. */
} Survey;

typedef enum ObjectState {
    OBJECT_ABSENT,
    OBJECT_READ,
    OBJECT_PREFETCHED, /* And not read yet. */
    OBJECT_IGNORED,    /* It was cached before, is another member's, or may not be prefetched. */
} ObjectState;

typedef struct PageObject {
    char *key;
    uint64_t generation, size;
    ObjectState state;
    bool is_wanted; /* The verdict. */
} PageObject;

typedef struct Quantity {
    uint64_t objects, bytes;
} Quantity;

typedef struct Allowance {
    Quantity credit;
    Quantity unread; /* Fetched, and not read since. */
} Allowance;

void misses_add(Misses *misses, const char *key, uint64_t size);
bool misses_call_for_probe(const Misses *misses);
void misses_clear(Misses *misses);

/* Begins a survey around the misses, which must call for a probe. */
void survey_begin(Survey *survey, Misses *misses);
/* Marks the objects to fetch, and returns how many. None means that the walk should end. */
size_t survey_judge_page(Survey *survey, PageObject *objects, size_t count);
/* Sets how many more misses the next probe waits for. */
void survey_end(const Survey *survey, Misses *misses);
void survey_clear(Survey *survey);

/* An object of the dataset has been read for the first time. */
void allowance_earn(Allowance *allowance, ReadOrder order, uint64_t size);
bool allowance_covers(const Allowance *allowance, ReadOrder order, bool is_capped, uint64_t size);
void allowance_spend(Allowance *allowance, uint64_t size);
/* An object that was paid for has been read, or could not be fetched. */
void allowance_settle(Allowance *allowance, uint64_t size);
