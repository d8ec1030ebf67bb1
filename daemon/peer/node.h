/* This daemon as a member of a group: the peer port, the table of members, and each worker's way to them. It exists
 * only if the daemon starts with `peers`. Everything runs on the main thread, unless it says otherwise. Each function
 * but the first accepts NULL, and then does nothing. */
#pragma once
#include "daemon/service/service.h"

typedef struct PeerNode PeerNode;

/* Binds the port and reads the secrets, before the cache is opened. Sets the service's members and notices. Logs why it
 * fails, and must be freed even then. Stores NULL without `peers`. */
int peer_node_open(Loop *loop, Service *service, PeerNode **ret);
const CachePeers *peer_node_cache_hooks(PeerNode *node);

/* Puts the group in front of the worker's origin, and gives it a client. Before the worker has its cache. */
void peer_node_attach(PeerNode *node, Worker *worker);

void peer_node_start(PeerNode *node); /* Once the workers run. */
void peer_node_reload(PeerNode *node);
void peer_node_set_account(PeerNode *node, const char *account); /* From any thread. */

/* Stopping: peers are refused at once, but the daemon's own clients may go on using them until it abandons those. */
void peer_node_drain(PeerNode *node);
void peer_node_abandon(PeerNode *node);
bool peer_node_is_idle(const PeerNode *node);
void peer_node_detach(PeerNode *node); /* Once the workers have stopped. Gives each its own origin back. */
void peer_node_free(PeerNode *node);   /* Once the cache is closed. */
