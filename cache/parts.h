/* What a Cache and a CacheWorker are made of. For cache/ only. */
#pragma once
#include "cache/cache.h"
#include "cache/names/listing_facts.h"
#include "cache/names/names.h"
#include "cache/pool/sendfile_cache.h"
#include "cache/store/store.h"

#define RECENT_FRAGMENTS 256

/* How many small parts of one block have lately been read from disk. */
typedef struct RecentFragments {
    uint64_t hash;
    unsigned count;
} RecentFragments;

struct Cache {
    struct Disks *disks;
    Store *store;
    Index *_Atomic index; /* NULL until the first directory can be used. */
    BlockPool *pool;
    SendfileCache *sendfile_cache; /* Or NULL. */
    Trust *trust;
    Names *names;
    struct Pins *pins;
    struct Scanner *scanner;
    ListingFacts *facts;
    struct Lookups *lookups;
    struct Revalidation *revalidation;
    struct Streams *streams;
    struct SeriesTable *series;
    struct Quarantine *quarantine;

    CacheWorker **workers;
    size_t worker_count;
    bool (*may_cache)(const void *context, const char *key);
    const void *context;
    const CachePeers *peers; /* Or NULL. */
    IoEngine io_engine;
    nsec_t disk_timeout;
    _Atomic bool is_draining;
    _Atomic size_t staged_blocks; /* That uploads are filling. */
};

struct CacheWorker {
    Cache *cache;
    Loop *loop;
    Origin *origin;
    IoQueue *io;
    struct DiskWriter *disk_writer;
    size_t next_helper; /* The worker that gets the next fetch that this one shares out. */

    RecentFragments recent_fragments[RECENT_FRAGMENTS];

    _Atomic size_t operations; /* Under way here. Another worker counts one before it posts it. */
};
