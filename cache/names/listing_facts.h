/* Listing facts: when a fact about a key was last seen to be true. A listing yields a thousand at once, so they are
 * kept as fingerprints in a table of fixed size, which forgets the oldest. Thread-safe. */
#pragma once
#include "cache/names/trust.h"

typedef struct ListingFacts ListingFacts;

typedef enum Fact {
    FACT_REVALIDATED, /* The version is live, and its neighbours can be read. */
    FACT_LISTED,      /* The version is live. */
    FACT_CHILDLESS,   /* No name begins with this one and a slash. */
    FACT_READABLE,    /* An object in the key's folder can be read. */

    /* For these two, the ticket says when to try again. */
    FACT_LISTINGS_FAIL, /* In the key's bucket. */
    FACT_UNLISTABLE,    /* The daemon may not list the key's folder, though perhaps one inside it. */
} Fact;

ListingFacts *facts_new(uint64_t memory);
void facts_free(ListingFacts *facts);

/* Only the facts about a version take info. Ticket 0 withdraws a fact, and stands for an unknown one. */
void facts_put(ListingFacts *facts, Fact fact, const char *key, const ObjectInfo *info, Ticket ticket);
Ticket facts_get(ListingFacts *facts, Fact fact, const char *key, const ObjectInfo *info);
