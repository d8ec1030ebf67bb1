/* The HTTP front end. This folder is the only user of libmicrohttpd, and handlers/ sees only exchange.h of it. */
#pragma once

#include "daemon/http/exchange.h"
#include "daemon/service/front_end.h"

/* Sees each request's head. It either hands the exchange over, or sends a response, which closes the connection. */
typedef void (*Router)(Exchange *exchange);

/* Returns NULL, with errno set, if libmicrohttpd does not start. */
FrontEnd *http_server_new(Worker *worker, Router router);
