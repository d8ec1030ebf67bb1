/* A message: a small request to one member, on a topic that daemon/peer/topics.c serves, and its reply. It is sent at
 * most twice, so it must do no harm if it is repeated. */
#pragma once
#include "upstream/peer/client.h"

#define MESSAGE_BYTES_MAX (HEAD_BYTES_MAX - KIB)

typedef struct PeerMessage PeerMessage;

/* The error is -EOPNOTSUPP if the member does not know the topic, and -ECANCELED if the daemon is stopping. Any other
 * means that it is down. The reply lasts for the call. */
typedef void (*ReplyHandler)(void *context, int error, Slice reply);

/* Copies what it is given. The handler runs once, on the client's loop, and then the message is gone. A member that is
 * alive may take any time to reply. */
PeerMessage *peer_message_send(PeerClient *client, const Member *member, const char *topic, Slice body,
                               ReplyHandler handler, void *context);

/* Before its handler runs, which it then never does. Accepts NULL; returns NULL. */
PeerMessage *peer_message_cancel(PeerMessage *message);
