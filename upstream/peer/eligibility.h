/* Which objects this node may take from its peers. Thread-safe.
 *
 * Members have one account, but their tokens' scopes may differ. So a bucket is eligible only while GCS has lately let
 * this node itself read in it. An object that has failed its checksum is not, for some minutes. */
#pragma once
#include "base/clock.h"
#include "base/util.h"

typedef struct Eligibility Eligibility;

Eligibility *eligibility_new(void); /* One allocation. */

/* Keys are "bucket/name". The time is when GCS was asked, or 0 for a refusal. The epoch is peer_self_epoch() then. */
void eligibility_note_read(Eligibility *eligibility, const char *key, nsec_t asked_at, unsigned epoch);
nsec_t eligibility_last_read(Eligibility *eligibility, const char *key, unsigned epoch); /* Or 0. */

void eligibility_note_damage(Eligibility *eligibility, const char *key);
bool eligibility_is_damaged(const Eligibility *eligibility, const char *key);
