#include "cache/names/trust.h"

#include <stdatomic.h>

#include "base/checksum.h"

#define NAME_STAMPS 16384
#define FOLDER_STAMPS 4096
#define UNKNOWN_IDENTITY 0

/* How long the origin might still carry out a write whose reply never came. */
#define UNANSWERED_WRITE_MAX (5 * MINUTE)

typedef struct Stamp {
    _Atomic Ticket ended_at; /* In the future while the outcome is in doubt. */
    _Atomic unsigned under_way;
} Stamp;

struct Trust {
    uint64_t epoch;
    uint64_t clock_offset;
    uint64_t identity; /* A hash: the earlier run's until this one has its own. */
    bool has_own_identity;
    Ticket earlier_forever_floor; /* Takes effect if the two are the same. */
    _Atomic Ticket forever_floor;
    _Atomic Ticket floor;
    _Atomic Ticket doubt_ends_at;
    ChangeLog *change_log;

    Stamp any_tree;
    Stamp trees[FOLDER_STAMPS];   /* Writes to all that is in a folder. */
    Stamp folders[FOLDER_STAMPS]; /* Writes to anything in a folder, at any depth. */
    Stamp names[NAME_STAMPS];
    _Atomic Ticket shown_at[NAME_STAMPS];
};

Trust *trust_new(const TrustRecord *earlier)
{
    Trust *trust = xnew(Trust);
    TrustRecord start = earlier ? *earlier : (TrustRecord){.epoch = random_u64(), .closed_at = SECOND};

    trust->change_log = change_log_new();
    trust->epoch = start.epoch;
    trust->identity = start.identity;
    trust->earlier_forever_floor = start.forever_floor;
    trust->forever_floor = start.closed_at;
    trust->floor = start.closed_at;
    trust->clock_offset = start.closed_at + 1 - clock_now();
    return trust;
}

TrustRecord trust_free(Trust *trust)
{
    Ticket now = trust_now(trust);

    /* A run that never learned its identity has asked the origin nothing, and passes on what it was given. */
    Ticket forever_floor = trust->has_own_identity ? trust->forever_floor : trust->earlier_forever_floor;

    /* The stamps are about to be lost, so those that were not applied to names must hold for all. */
    Ticket floor = trust->doubt_ends_at > now ? now : MAX(forever_floor, trust->any_tree.ended_at);
    TrustRecord record = {trust->epoch, now, floor, trust->identity};
    free(trust->change_log);
    free(trust);
    return record;
}

uint64_t trust_epoch(const Trust *trust)
{
    return trust->epoch;
}

Ticket trust_now(const Trust *trust)
{
    return clock_now() + trust->clock_offset;
}

ChangeLog *trust_change_log(const Trust *trust)
{
    return trust->change_log;
}

static void raise_to(_Atomic Ticket *ticket, Ticket least)
{
    for (Ticket seen = *ticket; seen < least && !atomic_compare_exchange_weak(ticket, &seen, least);)
        ;
}

void trust_set_identity(Trust *trust, const char *identity)
{
    uint64_t hash = identity ? hash64(identity, strlen(identity), 0) : UNKNOWN_IDENTITY;

    if (trust_awaits_identity(trust) && hash == trust->identity) {
        trust->forever_floor = trust->earlier_forever_floor;
    } else if (trust->has_own_identity && hash != trust->identity) {
        trust->forever_floor = trust_now(trust);
        trust_expire(trust);
    }
    trust->identity = hash;
    trust->has_own_identity = true;
}

bool trust_awaits_identity(const Trust *trust)
{
    return !trust->has_own_identity && trust->identity != UNKNOWN_IDENTITY;
}

static size_t folder_slot(const char *key, const char *slash)
{
    return hash64(key, (size_t)(slash - key), 0) % FOLDER_STAMPS;
}

static size_t name_slot(const char *key)
{
    return hash64(key, strlen(key), 0) % NAME_STAMPS;
}

static void mark(Stamp *stamp, int change, Ticket ended_at)
{
    raise_to(&stamp->ended_at, ended_at);
    stamp->under_way += change;
}

static void mark_all(Trust *trust, const char *key, bool is_prefix, int change, Ticket ended_at)
{
    const char *last_slash = strrchr(key, '/');

    assert(last_slash);
    for (const char *slash = key; (slash = strchr(slash, '/')); slash++)
        mark(&trust->folders[folder_slot(key, slash)], change, ended_at);
    if (is_prefix) {
        mark(&trust->trees[folder_slot(key, last_slash)], change, ended_at);
        mark(&trust->any_tree, change, ended_at);
    } else
        mark(&trust->names[name_slot(key)], change, ended_at);
}

void trust_begin_write(Trust *trust, const char *key, bool is_prefix)
{
    mark_all(trust, key, is_prefix, 1, 0);
}

void trust_stamp_write(Trust *trust, const char *key, bool is_prefix, bool is_outcome_known)
{
    Ticket ended_at = trust_now(trust) + (is_outcome_known ? 0 : UNANSWERED_WRITE_MAX);

    if (!is_outcome_known)
        raise_to(&trust->doubt_ends_at, ended_at);
    mark_all(trust, key, is_prefix, 0, ended_at);
    change_log_add(trust->change_log, is_prefix ? ALL_NAMES : name_hash(key, strlen(key)));
}

void trust_end_write(Trust *trust, const char *key, bool is_prefix)
{
    mark_all(trust, key, is_prefix, -1, 0);
}

void trust_expire(Trust *trust)
{
    raise_to(&trust->floor, trust_now(trust));
    change_log_add(trust->change_log, ALL_NAMES);
}

bool trust_has_expired(const Trust *trust, Ticket ticket)
{
    return ticket <= trust->floor;
}

bool trust_is_recent(const Trust *trust, Ticket ticket, nsec_t ttl, Ticket now)
{
    if (ttl == FOREVER)
        return ticket > trust->forever_floor;
    return !trust_has_expired(trust, ticket) && now - MIN(ticket, now) < ttl;
}

static Ticket end_of(const Stamp *stamp)
{
    return stamp->under_way > 0 ? UINT64_MAX : stamp->ended_at;
}

Ticket trust_floor(const Trust *trust, const char *key, nsec_t ttl, Ticket now)
{
    Ticket expired = ttl == FOREVER ? 0 : MAX(trust->floor, now - MIN(ttl, now));
    Ticket written = end_of(&trust->names[name_slot(key)]);

    for (const char *slash = key; (slash = strchr(slash, '/')); slash++)
        written = MAX(written, end_of(&trust->trees[folder_slot(key, slash)]));
    return MAX(expired, written);
}

Ticket trust_date_back(const Trust *trust, Ticket ticket, nsec_t age)
{
    return MIN(MAX(ticket - MIN(age, ticket), trust->forever_floor + 1), ticket);
}

void trust_note_shown(Trust *trust, const char *key)
{
    raise_to(&trust->shown_at[name_slot(key)], trust_now(trust));
}

Ticket trust_last_shown(const Trust *trust, const char *key)
{
    return trust->shown_at[name_slot(key)];
}

static bool is_before(const Stamp *stamp, Ticket ticket)
{
    return stamp->under_way == 0 && stamp->ended_at < ticket;
}

static bool trees_are_unwritten(const Trust *trust, const char *key, Ticket ticket)
{
    if (is_before(&trust->any_tree, ticket))
        return true;
    for (const char *slash = key; (slash = strchr(slash, '/')); slash++)
        if (!is_before(&trust->trees[folder_slot(key, slash)], ticket))
            return false;
    return true;
}

bool trust_is_unwritten(const Trust *trust, const char *key, Ticket ticket)
{
    return is_before(&trust->names[name_slot(key)], ticket) && trees_are_unwritten(trust, key, ticket);
}

bool trust_is_undisturbed(const Trust *trust, const char *key, Ticket ticket, Ticket now)
{
    return is_before(&trust->names[name_slot(key)], now) && trees_are_unwritten(trust, key, ticket);
}

bool trust_is_unwritten_below(const Trust *trust, const char *prefix, Ticket ticket)
{
    const char *last_slash = strrchr(prefix, '/');

    assert(last_slash);
    return is_before(&trust->folders[folder_slot(prefix, last_slash)], ticket) &&
           trees_are_unwritten(trust, prefix, ticket);
}
