/* The cache as a whole: names, blocks in RAM, and the disks behind them. Thread-safe.
 *
 * Reads go through a CacheWorker, of which each event loop has one: see fetch/resolve.h and read/reader.h. */
#pragma once
#include "base/buffer.h"
#include "base/lock.h"
#include "base/loop.h"
#include "cache/origin.h"
#include "cache/store/io.h"

typedef struct Cache Cache;
typedef struct CacheWorker CacheWorker;

/* The cache's dealings with its group. Each is called from any thread. */
typedef struct CachePeers {
    bool (*owns)(void *context, const char *key, uint64_t stripe);
    void (*written)(void *context, const char *key); /* A write to the name has ended. */
    void (*damaged)(void *context, const char *key); /* The object has failed its checksum. */
    void *context;
} CachePeers;

typedef struct CacheOptions {
    char *const *directories;
    size_t directory_count;
    uint64_t size;          /* Over all directories; or 0 and: */
    double size_percent;    /* of the space available. */
    double written_percent; /* Of a full disk, the most for uploads that nobody has read. */
    double pinned_percent;
    uint64_t memory;
    size_t worker_count;
    IoEngine io_engine;
    nsec_t disk_timeout;
    bool zero_copy;

    /* Asked about a name that the cache has guessed, before anything is fetched. From any thread. */
    bool (*may_cache)(const void *context, const char *key);
    const void *context;

    const CachePeers *peers; /* NULL without a group. It must outlive the cache. */
} CacheOptions;

typedef struct DiskStatus {
    const char *path;
    uint64_t capacity;
    bool is_degraded;
} DiskStatus;

/* Fails, and logs why, only for a directory that cannot be made or is in use. Any other fault costs only misses. */
int cache_open(const CacheOptions *options, Cache **ret);

/* Once the cache is idle and every worker is freed. */
void cache_close(Cache *cache);

/* Every worker must exist before the first is used. Fails if the engine that was asked for is not available. */
int cache_worker_new(Cache *cache, size_t number, Loop *loop, Origin *origin, CacheWorker **ret);
void cache_worker_free(CacheWorker *worker); /* Accepts NULL. */

/* Names the origin and who asks it, before that one's first request; NULL if it cannot be told. Trust lasts, within a
 * run and from one to the next, only while this stays the same. One thread at a time calls these two. */
void cache_set_identity(Cache *cache, const char *identity);
bool cache_awaits_identity(const Cache *cache); /* Whether an earlier run's trust depends on the first such call. */

/* Starts nothing more that no client waits for. */
void cache_drain(Cache *cache);

/* Whether no fetch, disk read or disk write is under way. */
bool cache_is_idle(const Cache *cache);

DiskStatus cache_disk_status(const Cache *cache, size_t number);

/* Bracket a request that may change "bucket/name", or every key that begins so. End it before the client can see its
 * reply. If the outcome is not known, the name is checked on every read for some minutes. Neither waits. */
void cache_write_begin(Cache *cache, const char *key, bool is_prefix);
void cache_write_end(Cache *cache, const char *key, bool is_prefix, bool is_outcome_known);

/* Whether the stripe at that offset is this node's to keep. Without a group, all are. */
bool cache_owns(const Cache *cache, const char *key, uint64_t offset);

/* A peer has written the name, or has found its bytes damaged. */
void cache_note_peer_write(Cache *cache, const char *key);
void cache_forget(Cache *cache, const char *key);

/* Within such a bracket: the name is gone, so a pin need not hold its bytes. Being wrong costs only a miss. */
void cache_note_removal(Cache *cache, const char *key);

/* Ends the trust in the name's version if what a client has been told may not fit it. */
void cache_expire_if_different(Cache *cache, const char *key, const PartialInfo *told);
/* Ends all present trust, but for names that are trusted for ever. */
void cache_expire(Cache *cache);

/* For mounts: see names/change_log.h. The first makes them ask about every name again. */
void cache_end_leases(Cache *cache);
void cache_format_changes(Cache *cache, uint64_t cursor, Buffer *out);
