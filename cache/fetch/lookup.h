/* A look-up: one request that asks the origin about a name, shared by all who need the same meanwhile.
 *
 * It installs what it finds, then wakes them, and each decides whether that is fresh enough. Where bytes are wanted
 * the same request brings the first run of them. */
#pragma once
#include "cache/fetch/resolve.h"

typedef struct Lookups Lookups;
typedef struct Lookup Lookup;

typedef struct Need {
    CallKind kind;
    nsec_t ttl;
    const char *expired_key; /* A cached name whose trust has run out, which a listing could renew; or NULL. */
    bool is_name_trusted;    /* It has not, and only whether that name is a folder too is unknown. */
    bool is_second_try;      /* Others that waited for the same look-up may come for this one after it has ended. */
} Need;

typedef struct LookupResult {
    CallKind kind;
    Ticket ticket; /* Dated back if a peer has answered from an earlier check. */
    Priority priority;
    ReadError error;
    Version *version;
    bool is_dated_back;
} LookupResult;

Lookups *lookups_new(void); /* One allocation. */
/* How many of those under way asked for less for lack of memory. Their clients will soon want read-ahead. */
size_t lookups_shortened(const Lookups *lookups);
Lock *lookups_lock(Lookups *lookups, const Query *query);

/* With that lock held: stores a reference to a look-up that will post the waiter. Returns whether it is a new one.
 * One that a write or an expiry has overtaken is not joined. */
bool lookup_await(CacheWorker *worker, const Query *query, Need need, Task *waiter, Lookup **ret);

/* Once the waiter has been posted. */
const LookupResult *lookup_result(const Lookup *lookup);

Lookup *lookup_unref(Lookup *lookup); /* Returns NULL. */
DEFINE_CLEANUP(Lookup *, lookup_unref)
