/* Proves that this node may read in a bucket, by asking GCS about an object that it is going to take from a peer. Any
 * other read from GCS proves it as well. Belongs to one loop. */
#pragma once
#include "upstream/peer/eligibility.h"
#include "upstream/peer/self.h"

#include <sys/queue.h>

typedef struct Prover Prover;

typedef struct ProverOptions {
    PeerSelf *self;
    Eligibility *eligibility;
    nsec_t (*ttl_of)(const void *context, const char *key); /* A proof lasts as long as the trust in a name. */
    const void *context;
} ProverOptions;

/* When GCS was asked something, and as whom. */
typedef struct ProofStamp {
    nsec_t asked_at;
    unsigned epoch;
} ProofStamp;

/* Embedded in whoever waits. */
typedef struct ProofWaiter {
    void (*done)(struct ProofWaiter *waiter, bool is_proven);
    STAILQ_ENTRY(ProofWaiter) link;
} ProofWaiter;

Prover *prover_new(Origin *gcs, const ProverOptions *options);
void prover_free(Prover *prover); /* Once nobody waits. */

bool prover_has_proof(Prover *prover, const char *key);

/* Returns true if the call may go to a peer now. Otherwise the waiter is called later, which cannot be withdrawn. */
bool prover_admits(Prover *prover, const Call *call, ProofWaiter *waiter);

/* Around any other request to GCS about an object. */
ProofStamp prover_stamp(const Prover *prover);
void prover_note(Prover *prover, const char *key, ProofStamp stamp, bool was_allowed);
