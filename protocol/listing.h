/* JSON listings of objects: what a request for one asks, and what a page holds. */
#pragma once
#include "protocol/resource.h"

/* Strings are borrowed from the request, and "" if absent. */
typedef struct ListingQuery {
    const char *prefix;
    const char *start_offset; /* Inclusive. */
    const char *end_offset;   /* Exclusive. */
    bool is_first_page;
    bool has_complete_items; /* Each item is a whole resource, of a live version. */
    bool hides_no_names;     /* Complete items, and no live name between the first and the last is left out. */
    bool is_directory_probe; /* gcsfs asking whether the prefix, less its final "/", is a directory. */
} ListingQuery;

/* Both take a REQUEST_LISTING. */
ListingQuery listing_query(const Request *request);

/* Equal for requests that GCS answers alike, however they are spelled. Begins "bucket/prefix\n". To be freed. */
char *listing_cache_key(const Request *request);

/* Lasts only for the call. */
typedef struct ListingItem {
    const char *name;
    ResourceFacts facts;
    const void *blob; /* As from resource_parse(), or NULL. */
    size_t blob_size;
} ListingItem;

typedef enum ListingBlobs {
    LISTING_NO_BLOBS,
    LISTING_NO_ACL_BLOBS,
    LISTING_FULL_BLOBS, /* The page was asked for with projection=full. */
} ListingBlobs;

typedef struct ListingPage {
    size_t item_count;
    size_t prefix_count;
    char *next_page_token; /* To be freed; NULL on the last page. */
} ListingPage;

typedef void (*ListingVisitor)(void *context, const ListingItem *item);

/* Calls visit, unless it is NULL, for each item in order. Returns -EBADMSG, having visited nothing, unless every
 * item is a resource that resource_parse() accepts. */
int listing_walk(const char *json, size_t size, ListingBlobs blobs, ListingVisitor visit, void *context,
                 ListingPage *ret);
