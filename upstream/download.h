/* An object's headers and a range of its stored bytes, by the XML API. The bytes come in order, once each and all of
 * one generation, however many requests that takes. */
#pragma once
#include "protocol/object.h"
#include "upstream/fetch.h"

/* Embedded in its owner, who zeroes it, fills in the first part, and keeps it and its strings until done(). */
typedef struct Download {
    const char *key;         /* "bucket/name" */
    uint64_t generation;     /* 0 for the live one. */
    uint64_t offset, length; /* A length of 0 asks for the headers alone. */
    bool is_suffix;          /* The last `length` bytes instead. */

    /* At most once, when offset and length have been cut at the object's end. Returns how many bytes are wanted. */
    uint64_t (*answered)(struct Download *download, const ObjectFacts *facts, const Headers *headers);
    void (*received)(struct Download *download, const void *data, size_t size);

    void (*done)(struct Download *download, ReadError error);

    /* With ERROR_NOT_CACHEABLE: the live generation was asked for, and an edge cache answered, which may have an older.
     */
    bool met_edge_cache;

    Fetch fetch;
    bool is_answered;
    bool has_met_ignored_range;
    uint64_t skip;      /* Bytes of the present reply that come before the offset. */
    uint64_t available; /* And those that it should have from there on. */
    bool is_not_found;
    Buffer error_body;
} Download;

void download_start(Download *download, Upstream *upstream, const FetchOptions *options);
