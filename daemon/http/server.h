/* One worker's HTTP server. The only user of libmicrohttpd. Only server_adopt() and server_load() are thread-safe. */
#pragma once
#include "base/loop.h"
#include "daemon/http/exchange.h"
#include "daemon/settings/address.h"

typedef struct Server Server;

/* Sees each request's head. It either hands the exchange over, or sends a response, which closes the connection. */
typedef void (*Router)(Exchange *exchange);

Server *server_new(Worker *worker, Router router);
void server_free(Server *server); /* Every connection must be closed. Accepts NULL. */

/* Takes over a socket. */
void server_adopt(Server *server, int fd, const SocketAddress *peer);

/* Connections open or on their way here. */
size_t server_load(const Server *server);

/* Call after every turn of the loop. Returns how long the next one may sleep. */
nsec_t server_run(Server *server);

/* Every response from now on closes its connection. */
void server_drain(Server *server);
void server_cut_connections(Server *server);
