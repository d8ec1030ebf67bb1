/* The routes behind the commands `warm` and `evict`. docs/warming.md describes them. */
#pragma once
#include "daemon/http/exchange.h"

/* Returns false, and leaves the exchange alone, if the request is for another of the daemon's own routes. */
bool warm_start(Exchange *exchange);
