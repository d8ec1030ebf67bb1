/* Serves JSON listings of objects: coalesced always, and cached where list-ttl or a trusted object allows. */
#pragma once
#include "daemon/http/exchange.h"

void listing_start(Exchange *exchange);
