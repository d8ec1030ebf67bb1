/* Brings the index's pages from disk into RAM before a worker looks a record up, so that it does not block on them. */
#pragma once
#include "cache/parts.h"

/* Whether the name, or the block's location, can be looked up at once. If not, its pages are read and then the waiter
 * is posted, unless that is NULL. The read may have failed, so whoever has waited once goes on without asking again. */
bool index_has_name_at_hand(CacheWorker *worker, const char *key, Task *waiter);
bool index_has_block_at_hand(CacheWorker *worker, const Content *content, uint64_t index, Task *waiter);
