/* Bulk revalidation. An epoch outlasts the TTL, so checking names one by one would cost every small file a round trip
 * per epoch, while one page of a listing vouches for a thousand at the price of a dozen checks.
 *
 * Cached names are grouped into ranges of about a page. A range is listed once its checks come fast enough for that
 * to pay, and one of them has shown that the daemon may still read there. Thread-safe. */
#pragma once
#include "cache/cache.h"

typedef struct Surveys Surveys;
typedef struct SurveyRange SurveyRange;

Surveys *surveys_new(uint64_t memory);
void surveys_free(Surveys *surveys);

/* Returns whether a listing that covers the key is near or under way, and will post the waiter. */
bool survey_await(Cache *cache, const char *key, Task *waiter);

/* Bracket a check of a cached name, or a directory probe for one. Unless the first returns NULL, the second must
 * follow. */
SurveyRange *survey_begin_check(Lane *lane, const char *key, const char *project, nsec_t ttl, bool is_name_trusted);
void survey_end_check(Lane *lane, SurveyRange *range, ReadError error, bool was_a_read);
