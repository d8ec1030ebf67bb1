/* One loop's connections to its peers. It connects, greets, reuses connections, and notices a peer that has fallen
 * silent, which it reports to the members. read.h and message.h are the two kinds of request. */
#pragma once
#include "upstream/peer/link.h"
#include "upstream/peer/members.h"

typedef struct PeerClient PeerClient;

typedef struct PeerClientOptions {
    PeerSelf *self;
    Members *members;
    nsec_t stall_timeout; /* The setting. A peer gets a fraction of it. */
} PeerClientOptions;

/* Embedded in its owner, who zeroes it and fills in the first part. */
typedef struct PeerRequest {
    Member member;
    FrameKind kind; /* FRAME_GREETING asks for nothing but a new greeting, whose outcome goes to the members. */
    Buffer head;    /* The owner's. */

    /* Takes what has arrived. Returns 0 for more, 1 when the reply has ended, -ECANCELED to leave the rest of it, or
     * an error of the link's. -EBADMSG also stands for a reply that makes no sense. */
    int (*receive)(struct PeerRequest *request, Link *link);

    /* Once and last, and never inside another call of this module. After any error but -ECANCELED and -EMFILE, the
     * member is down. */
    void (*done)(struct PeerRequest *request, int error);

    PeerClient *client;
    struct PeerConnection *connection;
    TAILQ_ENTRY(PeerRequest) link;
    Timer timer;
    nsec_t heard_at;
    int error; /* That the timer will tell. */
} PeerRequest;

PeerClient *peer_client_new(Loop *loop, const PeerClientOptions *options);

/* Everything under way, and everything started later, ends with -ECANCELED as the loop runs on. */
void peer_client_cancel(PeerClient *client);

/* Requests that are left get their done() now. Accepts NULL. */
void peer_client_free(PeerClient *client);

void peer_request_start(PeerRequest *request, PeerClient *client);

/* Neither from the request's own callbacks. */
void peer_request_promote(PeerRequest *request); /* Sends a FRAME_PROMOTE, if the request has been sent. */
void peer_request_abandon(PeerRequest *request); /* No callback follows. Does nothing unless it is under way. */
