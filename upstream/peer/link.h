/* A link: either end of a connection between two peers, as a stream of signed frames. Belongs to one loop.
 *
 * A signature covers both ends' nonces, the direction and the frame's number, so a frame is good only in its own place
 * on its own connection, and no clocks have to agree. Nothing here waits or calls back. */
#pragma once
#include "base/loop.h"
#include "upstream/peer/signer.h"

typedef enum LinkEnd {
    END_ASKING,
    END_SERVING,
} LinkEnd;

/* Embedded in its owner. */
typedef struct Link {
    Watch watch;
    bool may_receive; /* The owner sets it when the socket is readable. */

    Loop *loop;
    Signer *signer;
    LinkEnd end;
    uint32_t events;
    uint64_t nonces[2], frame_counts[2]; /* By the end that sends. */
    Buffer input, output;
    size_t input_used, output_sent;
} Link;

/* Takes over the socket. Fails if it cannot be watched, and must be closed even then. */
int link_open(Link *link, Loop *loop, Signer *signer, LinkEnd end, int fd, void (*ready)(Watch *, uint32_t));
void link_close(Link *link);

/* Both return 0 if nothing has arrived, -EBADMSG for what is no frame, -EACCES for a wrong signature, or the socket's
 * error. What they store lasts until the next call that takes from the link. */
int link_take_greeting(Link *link, Greeting *ret);
int link_take_frame(Link *link, Frame *ret);

/* The bytes after a FRAME_DATA. Returns a count, 0 or the socket's error. */
ssize_t link_take_bytes(Link *link, void *buffer, size_t size);

/* These only queue. The asking end greets first. */
void link_put_greeting(Link *link, PeerSelf *self);
void link_put_frame(Link *link, FrameKind kind, Slice head);

/* Sends what is queued and then the bytes, as far as the socket takes them; it is watched for room if any are left.
 * Returns how many of the bytes have gone, or the socket's error. */
ssize_t link_send(Link *link, Slice bytes);

static inline bool link_has_output(const Link *link)
{
    return link->output_sent < link->output.size;
}

static inline bool link_has_input(const Link *link)
{
    return link->input_used < link->input.size;
}
