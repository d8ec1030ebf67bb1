/* A Call put to one member. Its bytes go straight to where the call wants them, and each chunk is checked before the
 * call hears of it. */
#pragma once
#include "upstream/peer/client.h"

typedef enum PeerOutcome {
    PEER_COMPLETE,
    PEER_DECLINED,
    PEER_BUSY,
    PEER_HOT,
    PEER_DOWN,    /* These two */
    PEER_DAMAGED, /* have taken the member down. */
    PEER_STOPPED, /* For a reason of this node's own. */
} PeerOutcome;

/* Embedded in its owner. */
typedef struct PeerRead {
    ReadRole role;
    nsec_t progressed_at; /* Its start, its answer, or the end of its latest block. */
    nsec_t longest_step;  /* From one of those to the next. */
    bool waits_for_gcs;   /* So the member has said since. */

    PeerRequest request;
    Call *call;
    void (*done)(struct PeerRead *read, PeerOutcome outcome);
    PeerOutcome outcome;
    bool is_answered;
    uint64_t offset, wanted_end, end; /* The offset is that of the first byte that is not checked yet. */
    DataHead data;
    uint32_t arrived, checked; /* Of its bytes. */
} PeerRead;

/* The call's range lies within a stripe. Its done() is not called, but this one, once and last. */
void peer_read_start(PeerRead *read, PeerClient *client, const Member *member, ReadRole role, Call *call,
                     void (*done)(PeerRead *read, PeerOutcome outcome));

/* Neither from a callback. */
void peer_read_promote(PeerRead *read);
void peer_read_abandon(PeerRead *read); /* No callback follows. */
