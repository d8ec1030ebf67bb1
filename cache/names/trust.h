/* Trust: whether something that the origin once said may still be believed.
 *
 * Every request to the origin gets a ticket when it is sent, and every write through the daemon a stamp when it ends.
 * Stamps are kept in fixed tables by hash, so a collision costs one needless check. Thread-safe; asking takes no lock.
 */
#pragma once
#include "base/clock.h"
#include "cache/index/records.h"
#include "cache/names/change_log.h"

/* A time that keeps rising from one run to the next within an epoch. 0 is before everything. */
typedef uint64_t Ticket;

typedef struct Trust Trust;

/* Carries on from an earlier run's record, which may be NULL. That run's tickets do not count yet. */
Trust *trust_new(const TrustRecord *earlier);
TrustRecord trust_free(Trust *trust);

/* Says who asks which origin, or NULL if that cannot be told. The first call makes the earlier run's tickets count, if
 * it names that run's identity. A later one that names another ends all trust. One thread at a time calls these two. */
void trust_set_identity(Trust *trust, const char *identity);
bool trust_awaits_identity(const Trust *trust); /* Whether the earlier run's tickets may still come to count. */

uint64_t trust_epoch(const Trust *trust);
Ticket trust_now(const Trust *trust);
ChangeLog *trust_change_log(const Trust *trust); /* Has every write and every trust_expire(). */

void trust_begin_write(Trust *trust, const char *key, bool is_prefix);
void trust_stamp_write(Trust *trust, const char *key, bool is_prefix, bool is_outcome_known);
void trust_end_write(Trust *trust, const char *key, bool is_prefix);
void trust_expire(Trust *trust);

/* Whether the ticket is from before the start, or before the last trust_expire(). */
bool trust_has_expired(const Trust *trust, Ticket ticket);

/* Whether the ticket is within the TTL, and later than the start and the last trust_expire() where those count. */
bool trust_is_recent(const Trust *trust, Ticket ticket, nsec_t ttl, Ticket now);

/* For look-ups that go to a peer. The first is the latest ticket that the TTL, an expiry or a write rules out: 0 if
 * none is, and perhaps in the future. The second goes back no further than to where `forever` would still trust it. */
Ticket trust_floor(const Trust *trust, const char *key, nsec_t ttl, Ticket now);
Ticket trust_date_back(const Trust *trust, Ticket ticket, nsec_t age);

/* When a client was last shown something of the name that may be in no entry, as by a listing; or 0. */
void trust_note_shown(Trust *trust, const char *key);
Ticket trust_last_shown(const Trust *trust, const char *key);

/* Whether no write to the key is under way or has ended since the ticket. */
bool trust_is_unwritten(const Trust *trust, const char *key, Ticket ticket);

/* The same, for an entry that is expired by name whenever a write to that name ends. */
bool trust_is_undisturbed(const Trust *trust, const char *key, Ticket ticket, Ticket now);

/* The same for every key that begins with the prefix. */
bool trust_is_unwritten_below(const Trust *trust, const char *prefix, Ticket ticket);
