/* One worker's server for its peers. It answers their greetings, reads and messages, and has no route of the clients'.
 * Everything runs on the worker's loop, unless it says otherwise. */
#pragma once
#include "daemon/peer/hot_stripes.h"
#include "daemon/service/service.h"
#include "daemon/settings/address.h"
#include "upstream/peer/self.h"

typedef struct PeerServer PeerServer;

PeerServer *peer_server_new(Worker *worker, PeerSelf *self, HotStripes *hot_stripes);
void peer_server_free(PeerServer *server); /* Once it has no connections. */

/* These two from any thread. A connection counts until nothing is left of it. */
void peer_server_adopt(PeerServer *server, int fd, const SocketAddress *address);
size_t peer_server_connections(const PeerServer *server);

/* Breaks every connection off, and those that are adopted later. */
void peer_server_cut(PeerServer *server);
