/* What a look-up may accept from a peer, and how far it may then be trusted. A peer's answer is dated back to when that
 * peer asked GCS, so two TTLs never add up. */
#pragma once
#include "cache/fetch/resolve.h"
#include "cache/parts.h"

typedef struct Tolerance {
    AgeLimit limit;
    nsec_t ttl;
    Ticket asked_at;
    Ticket known_at; /* When the known version was last found to be live. */
} Tolerance;

Tolerance tolerance_of(Cache *cache, const Query *query, Ticket asked_at);

/* The same for a probe of whether an object is a folder too, whose answer "no" stands for the known version. */
Tolerance tolerance_of_probe(Cache *cache, const Query *query, Ticket asked_at);

/* The ticket that the answer has earned. */
Ticket tolerance_date(const Cache *cache, const Tolerance *tolerance, const Answer *answer);
