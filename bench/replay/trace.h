/* Sequences of accesses to blocks, and the synthetic workloads that make them. */
#pragma once
#include "base/util.h"

typedef enum AccessKind {
    ACCESS_READ,
    ACCESS_READ_AHEAD, /* Fetched if it is absent, with no client's visit. */
    ACCESS_UPLOAD,
    ACCESS_RESTART, /* The blocks stay and the policy starts afresh. */
} AccessKind;

typedef struct Access {
    uint32_t block; /* Numbered from 0. */
    uint32_t size;
    AccessKind kind;
    bool is_scored;
} Access;

typedef struct Trace {
    Access *accesses;
    size_t count;
    size_t capacity;
    uint32_t block_count;
} Trace;

void trace_append(Trace *trace, Access access);
void trace_clear(Trace *trace);

typedef struct Geometry {
    uint32_t slot_count;
    uint64_t slot_size;
    uint32_t block_size;
} Geometry;

typedef struct Generator Generator;

typedef struct Workload {
    const char *name;
    const char *description; /* Sizes are multiples of the cache's. */
    void (*generate)(Generator *generator);
} Workload;

/* Ends with an entry that has no name. */
extern const Workload workloads[];

/* The same arguments give the same trace. */
Trace workload_trace(const Workload *workload, Geometry geometry, uint64_t seed);
