/* Access policy: what a client may do, and under whose identity. This is the only place that applies allow-bucket and
 * read-only, for every front end and command. access.h says who may connect at all. Pure. */
#pragma once

#include "daemon/settings/settings.h"
#include "protocol/changes.h"

typedef enum Intent {
    INTENT_READ,
    INTENT_WRITE,
} Intent;

/* Returns NULL if the client may go on. The bucket is NULL for a call that names none, or none that is clear. */
const Refusal *policy_check(const Settings *settings, const char *bucket, Intent intent);
/* The same for all that a request touches. */
const Refusal *policy_check_changes(const Settings *settings, const Changes *changes);

/* What a request brings of its own. */
typedef struct ClientProof {
    bool has_token;
    bool is_signed;
    bool has_encryption_key;
} ClientProof;

static inline ClientProof proof_of_request(const Request *request)
{
    return (ClientProof){request->has_token, request->is_signed, request->has_encryption_key};
}

typedef enum Caller {
    CALLER_DAEMON,
    CALLER_DAEMON_THEN_CLIENT, /* The client's token is tried if GCS refuses the daemon. */
    CALLER_CLIENT,
} Caller;

/* Whose identity a relayed request has at GCS. */
Caller policy_choose_caller(ClientProof proof, Intent intent);

/* Whether a read may use the cache, which all clients share. */
bool policy_may_share(ClientProof proof);
