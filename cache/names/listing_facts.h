/* Vouchers: when a fact about a key was last seen to be true. A listing yields a thousand at once, so they are kept
 * as fingerprints in a table of fixed size, which forgets the oldest. Thread-safe. */
#pragma once
#include "cache/names/trust.h"

typedef struct Vouchers Vouchers;

typedef enum Fact {
    FACT_SURVEYED,  /* The version is live, and its neighbours can be read. */
    FACT_LISTED,    /* The version is live. */
    FACT_CHILDLESS, /* No name begins with this one and a slash. */
    FACT_READABLE,  /* An object in the key's folder can be read. */

    /* For these two, the ticket says when to try again. */
    FACT_LISTINGS_FAIL, /* In the key's bucket. */
    FACT_UNLISTABLE,    /* The daemon may not list the key's folder, though perhaps one inside it. */
} Fact;

Vouchers *vouchers_new(uint64_t memory);
void vouchers_free(Vouchers *vouchers);

/* Only the facts about a version take info. Ticket 0 withdraws a fact, and stands for an unknown one. */
void vouchers_put(Vouchers *vouchers, Fact fact, const char *key, const ObjectInfo *info, Ticket ticket);
Ticket vouchers_get(Vouchers *vouchers, Fact fact, const char *key, const ObjectInfo *info);
