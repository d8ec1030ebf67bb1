/* Search: finds the place in a list where some names that were read lie closest together. A list of several epochs has
 * each of them in many places, but all of them together in one. It has no thread of its own. */
#pragma once
#include "daemon/service/warm/source_list.h"

#define SAMPLE_MAX 32
#define PASSED_MAX 256

/* Different names, as read_feed_hash() has them. */
typedef struct Sample {
    uint64_t hashes[SAMPLE_MAX];
    size_t count;
} Sample;

/* The last names that were seen, as a ring. */
typedef struct Passed {
    uint64_t hashes[PASSED_MAX];
    uint64_t count; /* Of all that were seen. */
} Passed;

/* The caller zeroes it, and fills in the sample. */
typedef struct Search {
    Sample sample;
    _Atomic bool is_cancelled;

    /* The best place so far. */
    double score;    /* 0 unless three of the names were near each other. */
    uint64_t resume; /* What was given with the last of its names. */
    Passed before;   /* The names up to that one. */

    size_t matches;               /* Names of the sample at the best place. */
    uint64_t seen_at[SAMPLE_MAX]; /* By passed.count; 0 if not yet. */
    Passed passed;
} Search;

static inline uint64_t search_last_name(const Search *search)
{
    return search->before.hashes[(search->before.count - 1) % PASSED_MAX];
}

/* Takes the next name of some sequence. */
void search_take(Search *search, uint64_t hash, uint64_t resume);

/* Takes the objects of the list from the offset on, and then those before it, until the result is clear. `resume` is
 * the offset of the following line. May block. */
void search_list(Search *search, const SourceList *list, uint64_t offset);
