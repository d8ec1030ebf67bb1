/* Resolve: from a name to the version that a request may be served, asking the origin only where trust has run out.
 * A Resolve belongs to one worker. */
#pragma once
#include "cache/cache.h"
#include "cache/names/names.h"

/* The most that is asked for before the size is known. */
#define FIRST_RUN_BYTES (4 * MIB)

typedef enum Want {
    WANT_BYTES,    /* A version with its media blob. */
    WANT_HEAD,     /* The same, for a client that only looks: see stat_ttl() for the stricter rule. */
    WANT_RESOURCE, /* A version with its resource blob, by that rule too. */
    WANT_LISTING,  /* The reply's body as the resource blob, which is empty for a folder known to be empty. */
} Want;

typedef struct Freshness {
    nsec_t ttl;
    nsec_t negative_ttl;
} Freshness;

/* The strings must outlast the Resolve. */
typedef struct Query {
    Want want;
    const char *key; /* "bucket/name"; for a listing, whatever tells it from all others. */
    const char *project;
    uint64_t generation; /* 0 for the live one. */
    Freshness freshness;
    Priority priority;

    uint64_t offset, length; /* WANT_BYTES: what will be read, so that the first request can bring it. */
    bool is_suffix;
    uint64_t likely_size; /* WANT_BYTES: of the object, or 0. */
    bool forbids_guesses; /* WANT_BYTES: nothing beyond the request may be fetched for its reader. */
    bool expects_all;  /* Its client is going to read the whole object, in some order. A WANT_HEAD brings the range. */
    bool is_also_stat; /* WANT_BYTES: the stricter rule of WANT_HEAD holds. */
    bool full_projection; /* WANT_RESOURCE */

    /* WANT_LISTING */
    const char *target;
    const char *prefix;     /* "bucket/" and the start of every name in it. */
    const char *probed_key; /* If it only asks whether that object is a folder too. */
    nsec_t object_ttl;      /* Of the objects in it. */

    /* For a peer's read. */
    bool is_for_peer;
    bool needs_no_check; /* The peer trusts the generation already. */
    CallRoute route;
    nsec_t max_age; /* Of the check, besides the TTL. */
} Query;

/* Whether the stricter trust of stats applies. */
static inline bool query_is_stat(const Query *query)
{
    return (query->want != WANT_BYTES || query->is_also_stat) && query->want != WANT_LISTING && query->generation == 0;
}

/* How old a check of the name may be if a peer answers the query. */
nsec_t query_peer_ttl(const Query *query, const CachedName *cached);

typedef struct Resolve {
    Query query;
    CacheWorker *worker;
    Ticket arrived_at;
    struct Lookup *lookup;
    bool owns_lookup;
    bool has_awaited_listing;
    bool has_asked_for_record;
    bool awaits_disk;
    bool is_rechecking; /* What it waits for would be known if trust lasted longer. */

    Version *version;  /* The result. */
    Ticket checked_at; /* When it was last found to be true. */
    bool has_asked;    /* The origin was asked on the way. */
    bool is_current;   /* The result is no older than the request. */
} Resolve;

void resolve_begin(Resolve *resolve, CacheWorker *worker, const Query *query);

/* Returns 1 with a version, 0 if the waiter will be posted and should step again, or an error of the origin's.
 * An object that is still growing is ERROR_NOT_CACHEABLE. */
int resolve_step(Resolve *resolve, Task *waiter);

/* For how much longer a stat of the name would get the same result without asking the origin. Not for a listing. */
nsec_t resolve_stat_trust_left(const Resolve *resolve);

/* Forgets the result. The next one will be current. */
void resolve_again(Resolve *resolve);

/* Not while it waits. */
void resolve_end(Resolve *resolve);
