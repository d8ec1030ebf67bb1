#include "upstream/peer/prover.h"

#define TTL_MIN SECOND

/* A request to GCS that is under way. Its strings are those of its first waiter's call. */
typedef struct Proof {
    Prover *prover;
    Call call;
    ProofStamp stamp;
    STAILQ_HEAD(, ProofWaiter) waiters;
    LIST_ENTRY(Proof) link;
} Proof;

struct Prover {
    Origin *gcs;
    ProverOptions options;
    LIST_HEAD(, Proof) proofs;
};

Prover *prover_new(Origin *gcs, const ProverOptions *options)
{
    Prover *prover = xnew(Prover);

    *prover = (Prover){gcs, .options = *options};
    return prover;
}

void prover_free(Prover *prover)
{
    assert(LIST_EMPTY(&prover->proofs));
    free(prover);
}

ProofStamp prover_stamp(const Prover *prover)
{
    return (ProofStamp){clock_now(), peer_self_epoch(prover->options.self)};
}

void prover_note(Prover *prover, const char *key, ProofStamp stamp, bool was_allowed)
{
    eligibility_note_read(prover->options.eligibility, key, was_allowed ? stamp.asked_at : 0, stamp.epoch);
}

/* How many quarters of its life the latest proof has behind it. */
static uint64_t quarters_spent(Prover *prover, const char *key)
{
    const ProverOptions *options = &prover->options;
    nsec_t read_at = eligibility_last_read(options->eligibility, key, peer_self_epoch(options->self));

    return read_at == 0 ? 4 : (clock_now() - read_at) / (MAX(options->ttl_of(options->context, key), TTL_MIN) / 4);
}

bool prover_has_proof(Prover *prover, const char *key)
{
    return quarters_spent(prover, key) < 4;
}

static uint64_t on_answered(Call *call, const Answer *answer)
{
    return 0;
}

static void on_done(Call *call, ReadError error)
{
    _cleanup_free_ Proof *proof = CONTAINER_OF(call, Proof, call);

    if (error == 0 || error == ERROR_DENIED)
        prover_note(proof->prover, call->key, proof->stamp, error == 0);
    LIST_REMOVE(proof, link);
    for (ProofWaiter *waiter = STAILQ_FIRST(&proof->waiters), *next; waiter; waiter = next) {
        next = STAILQ_NEXT(waiter, link);
        waiter->done(waiter, error == 0);
    }
}

static Proof *find_proof(Prover *prover, const char *key)
{
    Proof *proof;

    LIST_FOREACH (proof, &prover->proofs, link)
        if (strncmp(proof->call.key, key, strcspn(key, "/") + 1) == 0)
            break;
    return proof;
}

static Proof *start_proof(Prover *prover, const Call *call)
{
    Proof *proof = xnew(Proof);

    *proof = (Proof){
        prover,
        {.kind = CALL_HEAD, .key = call->key, .generation = call->generation, .answered = on_answered, .done = on_done},
        .stamp = prover_stamp(prover)};
    STAILQ_INIT(&proof->waiters);
    LIST_INSERT_HEAD(&prover->proofs, proof, link);
    prover->gcs->start(prover->gcs, &proof->call);
    return proof;
}

/* In a proof's last quarter one call renews it, and the others pass. */
bool prover_admits(Prover *prover, const Call *call, ProofWaiter *waiter)
{
    uint64_t quarters = quarters_spent(prover, call->key);
    Proof *proof = quarters < 3 ? NULL : find_proof(prover, call->key);

    if (quarters < 3 || (quarters == 3 && proof))
        return true;
    if (!proof)
        proof = start_proof(prover, call);
    STAILQ_INSERT_TAIL(&proof->waiters, waiter, link);
    return false;
}
