/* Decides from a request's head whether it is refused, served by the cache, or forwarded. */
#pragma once
#include "daemon/http/exchange.h"

void route_request(Exchange *exchange);
