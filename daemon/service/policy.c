#include "daemon/service/policy.h"

static bool allows_bucket(const Settings *settings, const char *bucket)
{
    for (size_t i = 0; bucket && i < settings->allow_bucket.count; i++)
        if (streq(bucket, settings->allow_bucket.items[i]))
            return true;
    return settings->allow_bucket.count == 0;
}

static const Refusal *check_intent(const Settings *settings, Intent intent)
{
    static const Refusal read_only = {403, "gcscache runs with the read-only setting."};

    return intent == INTENT_WRITE && settings->read_only ? &read_only : NULL;
}

const Refusal *policy_check(const Settings *settings, const char *bucket, Intent intent)
{
    static const Refusal other_bucket = {403, "The allow-bucket setting of gcscache does not cover this request."};

    return allows_bucket(settings, bucket) ? check_intent(settings, intent) : &other_bucket;
}

const Refusal *policy_check_changes(const Settings *settings, const Changes *changes)
{
    const Refusal *refusal = NULL;

    if (changes->has_unclear_bucket || changes->has_call_on_no_bucket)
        refusal = policy_check(settings, NULL, INTENT_READ);
    for (size_t i = 0; i < changes->bucket_count && !refusal; i++)
        refusal = policy_check(settings, changes->buckets[i], INTENT_READ);
    return refusal ?: check_intent(settings, changes->only_reads ? INTENT_READ : INTENT_WRITE);
}

/* A token adds to what a client can read, and names it as the author of what it writes. */
Caller policy_choose_caller(ClientProof proof, Intent intent)
{
    if (proof.is_signed || (proof.has_token && intent == INTENT_WRITE))
        return CALLER_CLIENT;
    return proof.has_token ? CALLER_DAEMON_THEN_CLIENT : CALLER_DAEMON;
}

/* What a signature or a client's own key unlocks is for that client alone. */
bool policy_may_share(ClientProof proof)
{
    return !proof.is_signed && !proof.has_encryption_key;
}
