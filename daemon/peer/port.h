/* The peer port: accepts connections, and hands each to the server that has fewest. Runs on the main thread. */
#pragma once
#include "daemon/peer/server.h"

typedef struct PeerPort PeerPort;

/* Binds the addresses, and logs why it fails. Peers queue until peer_port_start(). */
int peer_port_open(Loop *loop, const Settings *settings, PeerPort **ret);
void peer_port_add_server(PeerPort *port, PeerServer *server);
void peer_port_start(PeerPort *port);
void peer_port_close(PeerPort *port); /* Accepts NULL. */
