#include "upstream/peer/members.h"

#include <stdio.h>

#include "base/checksum.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "upstream/peer/placement.h"

#define BACKOFF_MIN SECOND
#define BACKOFF_MAX (30 * SECOND)
#define VISITOR_BACKOFF (100 * MILLISECOND)
#define OWNERSHIP_GRACE (5 * MINUTE)
#define INTRODUCTION_MAX (5 * SECOND)
#define OWNER_COPIES 16
#define RANKS_MAX 128 /* Enough for the relays of 16,000 members. */

typedef struct Entry {
    Member member;
    uint64_t hash;     /* Of its name. */
    nsec_t owns_until; /* FOREVER while it is up. */
    nsec_t greeted_at, due_at, backoff;
    bool is_being_greeted;
    bool is_unlisted; /* It is kept only for its stripes, and never greeted. */
} Entry;

/* Members by the hashes of their names, each name once. */
typedef struct Roster {
    uint64_t *hashes;
    const Entry **entries;
    size_t count;
} Roster;

/* The owners' hashes once more, since hits ask who owns their stripe. */
typedef struct OwnersCopy {
    _Alignas(64) Lock lock;
    uint64_t *hashes;
    size_t count;
} OwnersCopy;

typedef struct Gauges {
    int64_t listed, up, down, refused, hash;
} Gauges;

struct Members {
    OwnersCopy copies[OWNER_COPIES];
    _Atomic nsec_t known_at;
    _Atomic size_t up_count;
    _Atomic uint64_t hash;

    Lock lock;
    Entry self;
    Entry *entries; /* Sorted by address. */
    size_t count;
    Roster up, owners;
    nsec_t owners_change_at;
    Gauges gauges;
};

static int compare_hashes(const void *a, const void *b)
{
    uint64_t first = (*(const Entry *const *)a)->hash, second = (*(const Entry *const *)b)->hash;

    return (first > second) - (first < second);
}

/* Of the members that own their stripes until that time at least. */
static void fill_roster(Members *members, Roster *roster, nsec_t until)
{
    size_t count = 0;

    roster->entries = xrealloc(roster->entries, (members->count + 1) * sizeof(Entry *));
    roster->hashes = xrealloc(roster->hashes, (members->count + 1) * sizeof(uint64_t));
    roster->entries[count++] = &members->self;
    for (const Entry *entry = members->entries; entry < members->entries + members->count; entry++)
        if (entry->owns_until >= until)
            roster->entries[count++] = entry;
    qsort(roster->entries, count, sizeof(Entry *), compare_hashes);

    roster->count = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || roster->entries[i]->hash != roster->hashes[roster->count - 1]) {
            roster->entries[roster->count] = roster->entries[i];
            roster->hashes[roster->count++] = roster->entries[i]->hash;
        }
}

static void publish(Members *members, Gauges gauges)
{
    metric_add(peer_members, gauges.listed - members->gauges.listed);
    metric_add(peer_members_up, gauges.up - members->gauges.up);
    metric_add(peer_members_down, gauges.down - members->gauges.down);
    metric_add(peer_members_refused, gauges.refused - members->gauges.refused);
    metric_add(peer_list_hash, gauges.hash - members->gauges.hash);
    members->gauges = gauges;
}

static void copy_owners(Members *members)
{
    size_t size = members->owners.count * sizeof(uint64_t);
    uint64_t hash = hash64(members->owners.hashes, size, 0);

    for (OwnersCopy *copy = members->copies; hash != members->hash && copy < members->copies + OWNER_COPIES; copy++) {
        LOCK_SCOPE(&copy->lock);

        copy->hashes = memcpy(xrealloc(copy->hashes, size), members->owners.hashes, size);
        copy->count = members->owners.count;
    }
    members->hash = hash;
}

static bool is_up_under_that_name(const Members *members, const Entry *unlisted)
{
    for (const Entry *entry = members->entries; entry < members->entries + members->count; entry++)
        if (entry->hash == unlisted->hash && entry->owns_until == FOREVER)
            return true;
    return false;
}

static void forget_unlisted(Members *members, nsec_t now)
{
    for (size_t i = members->count; i-- > 0;) {
        Entry *entry = &members->entries[i];

        if (entry->is_unlisted && (entry->owns_until < now || is_up_under_that_name(members, entry)))
            memmove(entry, entry + 1, (--members->count - i) * sizeof(Entry));
    }
}

/* After any change of the entries. */
static void rebuild(Members *members)
{
    nsec_t now = clock_now();

    forget_unlisted(members, now);
    fill_roster(members, &members->up, FOREVER);
    fill_roster(members, &members->owners, now);
    members->up_count = members->up.count;
    copy_owners(members);

    Gauges gauges = {(int64_t)members->count, (int64_t)members->up.count, .hash = (uint32_t)members->hash};
    bool are_known = members->count > 0;
    members->owners_change_at = FOREVER;
    for (const Entry *entry = members->entries; entry < members->entries + members->count; entry++) {
        are_known &= entry->member.state != MEMBER_UNKNOWN;
        gauges.listed -= entry->is_unlisted;
        gauges.down += entry->member.state == MEMBER_DOWN && !entry->is_unlisted;
        gauges.refused += entry->member.state == MEMBER_REFUSED;
        if (entry->owns_until >= now)
            members->owners_change_at = MIN(members->owners_change_at, entry->owns_until);
    }
    if (are_known)
        members->known_at = 0;
    publish(members, gauges);
}

static void set_name(Entry *entry, const char *name)
{
    snprintf(entry->member.name, sizeof(entry->member.name), "%s", name);
    entry->hash = placement_hash_member(name);
}

Members *members_new(const char *own_name)
{
    Members *members = memset(xaligned_alloc(64, sizeof(Members)), 0, sizeof(Members));

    members->known_at = clock_now() + INTRODUCTION_MAX;
    members->self.member.state = MEMBER_SELF;
    members->entries = xnew(Entry);
    set_name(&members->self, own_name);
    rebuild(members);
    return members;
}

void members_free(Members *members)
{
    publish(members, (Gauges){0});
    for (size_t i = 0; i < OWNER_COPIES; i++)
        free(members->copies[i].hashes);
    free(members->up.entries);
    free(members->up.hashes);
    free(members->owners.entries);
    free(members->owners.hashes);
    free(members->entries);
    free(members);
}

static int compare_addresses(const void *a, const void *b)
{
    _Static_assert(offsetof(Entry, member.address) == 0, "an entry can be compared as its address");
    return strcmp(a, b);
}

static Entry *find_among(Entry *entries, size_t count, const char *address)
{
    return bsearch(address, entries, count, sizeof(Entry), compare_addresses);
}

static Entry *find(Members *members, const char *address)
{
    Entry *entry = find_among(members->entries, members->count, address);

    return entry && !entry->is_unlisted ? entry : NULL;
}

static Entry as_unlisted(Entry entry)
{
    entry.member.state = MEMBER_DOWN;
    entry.member.fault = "its address has left DNS";
    entry.owns_until = MIN(entry.owns_until, clock_now() + OWNERSHIP_GRACE);
    entry.is_being_greeted = false;
    entry.is_unlisted = true;
    entry.due_at = 0;
    return entry;
}

void members_set_addresses(Members *members, char *const *addresses, size_t count, bool may_move)
{
    LOCK_SCOPE(&members->lock);
    Entry *entries = xcalloc(count + members->count + 1, sizeof(Entry));
    size_t total = count;

    for (size_t i = 0; i < count; i++) {
        const Entry *known = find_among(members->entries, members->count, addresses[i]);

        if (known)
            entries[i] = *known;
        else
            snprintf(entries[i].member.address, MEMBER_ADDRESS_SIZE, "%s", addresses[i]);
        entries[i].is_unlisted = false;
    }
    for (const Entry *old = members->entries; may_move && old < members->entries + members->count; old++)
        if (!find_among(entries, count, old->member.address))
            entries[total++] = as_unlisted(*old);
    qsort(entries, total, sizeof(Entry), compare_addresses);
    free(members->entries);
    members->entries = entries;
    members->count = total;
    rebuild(members);
}

Member *members_list(Members *members, size_t *ret_count)
{
    LOCK_SCOPE(&members->lock);
    Member *list = xcalloc(members->count + 1, sizeof(Member));

    for (size_t i = 0; i < members->count; i++) {
        list[i] = members->entries[i].member;
        list[i].owns_stripes = list[i].state == MEMBER_SELF || members->entries[i].owns_until >= clock_now();
    }
    *ret_count = members->count;
    return list;
}

bool members_are_known(const Members *members)
{
    return clock_now() >= members->known_at;
}

uint64_t members_hash(const Members *members)
{
    return members->hash;
}

size_t members_count_up(const Members *members)
{
    return members->up_count;
}

bool members_owns(Members *members, const char *key, uint64_t stripe)
{
    uint64_t stripe_hash = placement_hash_stripe(key, stripe);
    OwnersCopy *owners = &members->copies[stripe_hash % OWNER_COPIES];
    LOCK_SCOPE(&owners->lock);
    size_t best;

    placement_rank(stripe_hash, owners->hashes, owners->count, &best, 1);
    return owners->hashes[best] == members->self.hash;
}

size_t members_rank(Members *members, const char *key, uint64_t stripe, Member *ret, size_t wanted)
{
    uint64_t stripe_hash = placement_hash_stripe(key, stripe);
    LOCK_SCOPE(&members->lock);
    size_t ranking[RANKS_MAX];
    size_t count = placement_rank(stripe_hash, members->up.hashes, members->up.count, ranking, MIN(wanted, RANKS_MAX));

    for (size_t i = 0; i < count; i++)
        ret[i] = members->up.entries[ranking[i]]->member;
    return count;
}

bool members_find_relay(Members *members, const char *key, uint64_t stripe, Member *ret)
{
    uint64_t stripe_hash = placement_hash_stripe(key, stripe);
    LOCK_SCOPE(&members->lock);
    const Roster *up = &members->up;
    size_t ranking[RANKS_MAX];

    if (up->count < 2)
        return false;

    size_t rank = placement_relay_rank(stripe_hash, members->self.hash, up->count);
    size_t count = placement_rank(stripe_hash, up->hashes, up->count, ranking, MIN(rank + 1, RANKS_MAX));
    const Entry *relay = up->entries[ranking[count - 1]];
    *ret = relay->member;
    return placement_score(stripe_hash, relay->hash) > placement_score(stripe_hash, members->self.hash);
}

static void log_change(const Member *member, MemberState state, const char *fault)
{
    const char *name = *member->name ? member->name : "a peer";

    if (state == MEMBER_REFUSED && fault != member->fault)
        log_warning("not sharing with %s at %s: %s", name, member->address, fault);
    else if (state == MEMBER_DOWN && member->state == MEMBER_UP)
        log_warning("peer %s at %s is down: %s", name, member->address, fault);
    else if (state == MEMBER_DOWN && member->state != MEMBER_DOWN)
        log_every(10 * SECOND, LOG_INFO, "waiting for %s at %s: %s", name, member->address, fault);
    else if (state == MEMBER_UP && member->state != MEMBER_UP && member->state != MEMBER_UNKNOWN)
        log_info("peer %s at %s is up", name, member->address);
}

static void set_state(Members *members, Entry *entry, MemberState state, const char *fault)
{
    nsec_t now = clock_now();

    log_change(&entry->member, state, fault);
    entry->member.state = state;
    entry->member.fault = fault;
    if (state == MEMBER_DOWN)
        entry->owns_until = MIN(entry->owns_until, now + OWNERSHIP_GRACE);
    else
        entry->owns_until = state == MEMBER_UP ? FOREVER : 0;

    /* A member that greets well and then fails its reads is not tried any sooner for that. */
    if (fault) {
        entry->backoff = now - entry->greeted_at > BACKOFF_MAX ? 0 : entry->backoff;
        entry->backoff = CLAMP(2 * entry->backoff, BACKOFF_MIN, BACKOFF_MAX);
    }
    entry->due_at = MIN(entry->due_at, fault ? now + entry->backoff : FOREVER);
    rebuild(members);
}

void members_note_down(Members *members, const char *address, const char *fault)
{
    LOCK_SCOPE(&members->lock);
    Entry *entry = find(members, address);

    if (entry && entry->member.state == MEMBER_UP)
        set_state(members, entry, MEMBER_DOWN, fault);
}

void members_note_doubt(Members *members, const char *address)
{
    LOCK_SCOPE(&members->lock);
    Entry *entry = find(members, address);

    if (entry && entry->member.state == MEMBER_UP && !entry->is_being_greeted)
        entry->due_at = 0;
}

void members_doubt_all(Members *members)
{
    LOCK_SCOPE(&members->lock);

    for (size_t i = 0; i < members->count; i++)
        members->entries[i].due_at = 0;
}

void members_note_visitor(Members *members, const char *name)
{
    uint64_t hash = placement_hash_member(name);
    LOCK_SCOPE(&members->lock);

    for (size_t i = 0; i < members->up.count; i++)
        if (members->up.hashes[i] == hash)
            return;

    /* It may be behind any address that has never answered. */
    for (Entry *entry = members->entries; entry < members->entries + members->count; entry++)
        if (entry->hash == hash || !*entry->member.name)
            entry->due_at = MIN(entry->due_at, entry->greeted_at + VISITOR_BACKOFF);
}

bool members_take_due(Members *members, Member *ret)
{
    nsec_t now = clock_now();
    LOCK_SCOPE(&members->lock);

    if (now > members->owners_change_at)
        rebuild(members);
    for (Entry *entry = members->entries; entry < members->entries + members->count; entry++)
        if (entry->due_at <= now && !entry->is_being_greeted && !entry->is_unlisted) {
            entry->is_being_greeted = true;
            entry->greeted_at = now;
            entry->due_at = FOREVER;
            *ret = entry->member;
            return true;
        }
    return false;
}

void members_note_greeting(Members *members, const char *address, const Greeting *greeting, Verdict verdict)
{
    LOCK_SCOPE(&members->lock);
    Entry *entry = find(members, address);

    if (!entry)
        return;
    entry->is_being_greeted = false;
    set_name(entry, greeting->name);
    snprintf(entry->member.zone, sizeof(entry->member.zone), "%s", greeting->zone);
    if (verdict == VERDICT_ACCEPTED || verdict == VERDICT_MYSELF)
        set_state(members, entry, verdict == VERDICT_MYSELF ? MEMBER_SELF : MEMBER_UP, NULL);
    else
        set_state(members, entry, verdict == VERDICT_NOT_READY ? MEMBER_DOWN : MEMBER_REFUSED,
                  verdict_describe(verdict));
}

void members_note_silence(Members *members, const char *address, const char *fault)
{
    LOCK_SCOPE(&members->lock);
    Entry *entry = find(members, address);

    if (!entry)
        return;
    entry->is_being_greeted = false;
    set_state(members, entry, MEMBER_DOWN, fault);
}
