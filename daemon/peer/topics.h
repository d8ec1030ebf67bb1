/* The topics on which peers send this node messages. upstream/peer/message.h is the other end. */
#pragma once
#include "daemon/service/service.h"

/* Lasts until it is sent, whatever becomes of the connection. The daemon does not stop before that. */
typedef struct PeerReply {
    void (*send)(struct PeerReply *reply, Slice body);
} PeerReply;

/* Once, now or later, on the loop of the worker that had the message. Copies the body, of at most MESSAGE_BYTES_MAX. */
static inline void peer_reply_send(PeerReply *reply, Slice body)
{
    reply->send(reply, body);
}

/* Runs on any worker. The body lasts for the call, and a NUL follows it. */
typedef void (*TopicHandler)(Worker *worker, Slice body, PeerReply *reply);

TopicHandler topic_find(const char *name); /* Or NULL. */
