#include "upstream/peer/self.h"

#include <stdatomic.h>

#include "base/lock.h"

struct PeerSelf {
    const char *name, *upstream;
    uint64_t instance;
    _Atomic unsigned epoch, secrets_revision;

    Lock lock;
    char *account, *zone; /* Empty while they are not known. */
    PeerSecrets secrets;
};

PeerSelf *peer_self_new(const char *name, const char *upstream)
{
    PeerSelf *self = xnew(PeerSelf);

    *self = (PeerSelf){name, upstream, random_u64(), .account = xstrdup(""), .zone = xstrdup("")};
    return self;
}

void peer_self_free(PeerSelf *self)
{
    free(self->account);
    free(self->zone);
    explicit_bzero(&self->secrets, sizeof(self->secrets));
    free(self);
}

void peer_self_set_account(PeerSelf *self, const char *account)
{
    LOCK_SCOPE(&self->lock);

    free(self->account);
    self->account = xstrdup(account ?: "");
    self->epoch++;
}

void peer_self_set_zone(PeerSelf *self, const char *zone)
{
    LOCK_SCOPE(&self->lock);

    free(self->zone);
    self->zone = xstrdup(zone);
}

void peer_self_set_secrets(PeerSelf *self, const PeerSecrets *secrets)
{
    LOCK_SCOPE(&self->lock);

    self->secrets = *secrets;
    self->secrets_revision++;
}

unsigned peer_self_epoch(const PeerSelf *self)
{
    return self->epoch;
}

void peer_self_update_secrets(PeerSelf *self, PeerSecrets *secrets, unsigned *revision)
{
    if (*revision == self->secrets_revision)
        return;

    LOCK_SCOPE(&self->lock);
    *secrets = self->secrets;
    *revision = self->secrets_revision;
}

void peer_self_encode_greeting(PeerSelf *self, uint64_t nonce, Buffer *head)
{
    LOCK_SCOPE(&self->lock);

    greeting_encode(&(Greeting){PEER_VERSION_OLDEST, PEER_VERSION_NEWEST, nonce, self->instance, self->name,
                                self->upstream, self->account, self->zone},
                    head);
}

Verdict peer_self_judge(PeerSelf *self, const Greeting *greeting)
{
    if (greeting->instance == self->instance)
        return VERDICT_MYSELF;
    if (greeting->oldest_version > PEER_VERSION_NEWEST || greeting->newest_version < PEER_VERSION_OLDEST)
        return VERDICT_OTHER_VERSION;
    if (!streq(greeting->upstream, self->upstream))
        return VERDICT_OTHER_UPSTREAM;
    if (streq(greeting->name, self->name))
        return VERDICT_SAME_NAME;

    LOCK_SCOPE(&self->lock);
    if (isempty(greeting->account) || isempty(self->account))
        return VERDICT_NOT_READY;
    return streq(greeting->account, self->account) ? VERDICT_ACCEPTED : VERDICT_OTHER_ACCOUNT;
}

const char *verdict_describe(Verdict verdict)
{
    static const char *const reasons[] = {
        [VERDICT_ACCEPTED] = "",
        [VERDICT_MYSELF] = "",
        [VERDICT_NOT_READY] = "it or this node cannot tell yet which account it has in GCS",
        [VERDICT_OTHER_VERSION] = "it speaks another version of the peer protocol; upgrade the older one",
        [VERDICT_OTHER_UPSTREAM] = "it has another upstream; give all members the same",
        [VERDICT_OTHER_ACCOUNT] = "it has another identity in GCS; give all members the same credentials",
        [VERDICT_SAME_NAME] = "it has this node's name; give each member its own node-name",
    };

    return reasons[verdict];
}

bool peer_self_is_in_other_zone(PeerSelf *self, const Greeting *greeting)
{
    LOCK_SCOPE(&self->lock);

    return !isempty(self->zone) && !isempty(greeting->zone) && !streq(self->zone, greeting->zone);
}
