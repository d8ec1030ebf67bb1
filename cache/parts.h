/* What a Cache and a Lane are made of. For cache/ only. */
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
    Shelves *shelves; /* Or NULL. */
    Trust *trust;
    Names *names;
    struct Pins *pins;
    struct Scanner *scanner;
    Vouchers *vouchers;
    struct Lookups *lookups;
    struct Surveys *surveys;
    struct Streams *streams;
    struct SeriesTable *series;
    struct Quarantine *quarantine;

    Lane **lanes;
    size_t lane_count;
    bool (*may_cache)(const void *context, const char *key);
    const void *context;
    IoEngine io_engine;
    nsec_t disk_timeout;
    _Atomic bool is_draining;
    _Atomic size_t staged_blocks; /* That uploads are filling. */
};

struct Lane {
    Cache *cache;
    Loop *loop;
    Origin *origin;
    IoQueue *io;
    struct Spill *spill;
    size_t next_helper; /* The lane that gets the next fetch that this one shares out. */

    RecentFragments recent_fragments[RECENT_FRAGMENTS];

    _Atomic size_t awaited_calls; /* Look-ups and fills under way here that a client has asked for. */
    _Atomic size_t operations;    /* Under way here. Another lane counts one before it posts it. */
};
