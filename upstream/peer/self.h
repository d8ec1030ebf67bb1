/* This node as its peers know it: what it says in a greeting, whom it accepts, and the secrets that it signs with.
 * Thread-safe. */
#pragma once
#include "upstream/peer/secrets.h"
#include "upstream/peer/wire.h"

typedef struct PeerSelf PeerSelf;

/* The strings must outlive it. */
PeerSelf *peer_self_new(const char *name, const char *upstream);
void peer_self_free(PeerSelf *self);

/* The account is NULL if it cannot be told, and then no peer is accepted. */
void peer_self_set_account(PeerSelf *self, const char *account);
void peer_self_set_zone(PeerSelf *self, const char *zone);
void peer_self_set_secrets(PeerSelf *self, const PeerSecrets *secrets);

/* Rises with each change of the account. What was agreed or proved before that no longer counts. */
unsigned peer_self_epoch(const PeerSelf *self);

/* Copies the secrets unless the caller's are of the present revision, which begins above 0. */
void peer_self_update_secrets(PeerSelf *self, PeerSecrets *secrets, unsigned *revision);

void peer_self_encode_greeting(PeerSelf *self, uint64_t nonce, Buffer *head);

typedef enum Verdict {
    VERDICT_ACCEPTED,
    VERDICT_MYSELF,
    VERDICT_NOT_READY, /* One of the two does not know its account. */
    VERDICT_OTHER_VERSION,
    VERDICT_OTHER_UPSTREAM,
    VERDICT_OTHER_ACCOUNT,
    VERDICT_SAME_NAME,
} Verdict;

Verdict peer_self_judge(PeerSelf *self, const Greeting *greeting);
const char *verdict_describe(Verdict verdict); /* Why the peer is not used, and the fix. */

/* False unless both zones are known. */
bool peer_self_is_in_other_zone(PeerSelf *self, const Greeting *greeting);
