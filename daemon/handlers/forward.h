/* Passes a request to GCS and its reply back, streaming both, and tells the cache what the request may change. */
#pragma once
#include "daemon/http/exchange.h"

/* Hands the exchange over: either before any of its body is taken, or from respond() if it has no body.
 * Applies allow-bucket and read-only, since only the body may tell what a request touches. */
void forward_start(Exchange *exchange);
