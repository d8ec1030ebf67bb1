/* The read feed: tells the warms that follow readers which names are being read, as hashes.
 *
 * Each thread writes a ring of its own, without a lock, and only while someone listens. One thread takes from all the
 * rings. A ring that is full drops reads. Rings last as long as the process. */
#pragma once
#include "base/checksum.h"

static inline uint64_t read_feed_hash(const char *key, size_t length)
{
    return hash64(key, length, 0);
}

void read_feed_put(const char *key);

/* The rest is for the thread that takes. */
void read_feed_add_listener(void);
void read_feed_remove_listener(void);
size_t read_feed_listeners(void);

/* Passes on the reads since the last call, and returns how many there were. */
size_t read_feed_take(void (*take)(void *context, uint64_t hash), void *context);
