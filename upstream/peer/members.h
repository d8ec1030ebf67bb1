/* The members of the group: who has answered a greeting at each address, whether it is up, and who of them owns what.
 * This node always counts as one. Thread-safe.
 *
 *     UNKNOWN --> UP <--> DOWN        Only a greeting brings a member up. Reads take it down.
 *         `-----> SELF or REFUSED */
#pragma once
#include "upstream/peer/self.h"

#define MEMBER_ADDRESS_SIZE 80
#define MEMBER_NAME_SIZE 256
#define MEMBER_ZONE_SIZE 64

typedef struct Members Members;

typedef enum MemberState {
    MEMBER_UNKNOWN, /* Its first greeting is under way. */
    MEMBER_SELF,
    MEMBER_UP,
    MEMBER_DOWN,
    MEMBER_REFUSED,
} MemberState;

/* A copy. */
typedef struct Member {
    char address[MEMBER_ADDRESS_SIZE];                   /* "10.0.0.1:7428". Empty for this node in a ranking. */
    char name[MEMBER_NAME_SIZE], zone[MEMBER_ZONE_SIZE]; /* Empty until it has answered. */
    MemberState state;
    bool owns_stripes; /* In a list: whether members_owns() counts it. */
    const char *fault; /* Why it is down or refused, or NULL. Static. */
} Member;

Members *members_new(const char *own_name);
void members_free(Members *members);

/* Sorted, as discovery gives them. If members may move, one whose address is gone counts as down, until it answers at
 * another or has lost its stripes. */
void members_set_addresses(Members *members, char *const *addresses, size_t count, bool may_move);

/* One for each address. The caller frees the array. */
Member *members_list(Members *members, size_t *ret_count);

/* False until the first addresses have all answered or failed, for at most a few seconds. */
bool members_are_known(const Members *members);

/* Of the names of the members that own stripes. Nodes that agree on it agree on every owner. */
uint64_t members_hash(const Members *members);

/* Whether the stripe is this node's to keep. A member that is down keeps its stripes for some minutes, so that a
 * restart moves nothing. Takes only a sharded lock. */
bool members_owns(Members *members, const char *key, uint64_t stripe);

/* Whom to ask: the members that are up, this node included, best first. Returns how many were stored. */
size_t members_rank(Members *members, const char *key, uint64_t stripe, Member *ret, size_t wanted);
size_t members_count_up(const Members *members);

/* Who relays that stripe to this node while it is hot. False unless that member outranks this node. */
bool members_find_relay(Members *members, const char *key, uint64_t stripe, Member *ret);

/* What requests have found out. */
void members_note_down(Members *members, const char *address, const char *fault);
void members_note_doubt(Members *members, const char *address); /* It stays up while it is greeted again. */
void members_note_visitor(Members *members, const char *name);  /* It has greeted this node, so it may be up. */
void members_doubt_all(Members *members);

/* For the greeter. Each address that is taken is due again only after one of the two notes below. */
bool members_take_due(Members *members, Member *ret);
void members_note_greeting(Members *members, const char *address, const Greeting *greeting, Verdict verdict);
void members_note_silence(Members *members, const char *address, const char *fault);
