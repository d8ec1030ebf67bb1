/* Bulk revalidation. An epoch outlasts the TTL, so checking names one by one would cost every small file a round trip
 * per epoch, while one page of a listing vouches for a thousand at the price of a dozen checks.
 *
 * Cached names are grouped into ranges of about a page. A range is listed once its checks come fast enough for that
 * to pay, and one of them has shown that the daemon may still read there. Thread-safe. */
#pragma once
#include "cache/cache.h"

typedef struct Revalidation Revalidation;
typedef struct NameRange NameRange;

Revalidation *revalidation_new(uint64_t memory);
void revalidation_free(Revalidation *revalidation);

/* Returns whether a listing that covers the key is near or under way, and will post the waiter. */
bool revalidation_await(Cache *cache, const char *key, Task *waiter);

/* Bracket a check of a cached name, or a directory probe for one. Unless the first returns NULL, the second must
 * follow. */
NameRange *revalidation_begin_check(CacheWorker *worker, const char *key, const char *project, nsec_t ttl,
                                    bool is_name_trusted);
void revalidation_end_check(CacheWorker *worker, NameRange *range, ReadError error, bool was_a_read);
