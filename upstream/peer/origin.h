/* The cache's origin in a group: it puts a call to the member that owns its stripe, and to GCS if that is this node or
 * anything goes wrong. A call that changes sources goes on at the same generation and offset, and no error of a peer
 * reaches its caller.
 *
 * A node waits only for a member that outranks it for the stripe, so waits form no cycle even where lists differ. The
 * one exception, a new owner's question to the second in rank, has a short deadline. */
#pragma once
#include "upstream/peer/client.h"
#include "upstream/peer/lister.h"
#include "upstream/peer/prover.h"

typedef struct PeerOriginOptions {
    Members *members;
    ProverOptions proofs;
    nsec_t stall_timeout;
    bool hedge;
    Lister *lister;
} PeerOriginOptions;

Origin *peer_origin_new(Loop *loop, PeerClient *client, Origin *gcs, const PeerOriginOptions *options);

/* Once every call is done. Accepts NULL. */
void peer_origin_free(Origin *origin);
