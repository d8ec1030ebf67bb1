/* The cache directories, opened: shares out the space, and ties the store and the index together. */
#pragma once
#include "cache/cache.h"
#include "cache/index/index.h"
#include "cache/index/records.h"
#include "cache/store/store.h"

typedef struct Disks Disks;

/* Logs why it fails. A directory that cannot be used is no failure: it gets no segments. */
int disks_open(const CacheOptions *options, uint64_t index_memory, Disks **ret);
void disks_close(Disks *disks, const TrustRecord *trust);

/* Tries the directories that could not be used again and again, on a thread. If the first is among them, that thread
 * hands over the index when it comes. The two getters for the index and the trust are for before the start. */
typedef void (*IndexTaker)(Index *index, void *context);
void disks_start_retrying(Disks *disks, IndexTaker take_index, void *context);
void disks_stop_retrying(Disks *disks); /* A try that is under way goes on, and may hang with its disk. */
bool disks_are_being_tried(const Disks *disks);
void disks_await_retrying(Disks *disks);

Store *disks_store(const Disks *disks);
Index *disks_index(const Disks *disks); /* NULL if the first directory cannot be used. */

/* What the last run left, or NULL unless it closed cleanly. */
const TrustRecord *disks_earlier_trust(const Disks *disks);

DiskStatus disks_status(const Disks *disks, size_t number);

/* The bytes that the disks in service hold, leaving out the broken ones. If all are broken, all count: only new writes
 * can show that one has recovered. 0 without an index. */
uint64_t disks_writable_capacity(const Disks *disks);
