/* Passes a request to GCS and its reply back, streaming both, and tells the cache what the request may change. */
#pragma once
#include "base/charged_buffer.h"
#include "daemon/http/exchange.h"

/* Hands the exchange over: either before any of its body is taken, or from respond() if it has no body.
 * Applies allow-bucket and read-only, since only the body may tell what a request touches. */
void forward_start(Exchange *exchange);

/* The same from take() or respond(), for a handler that has held back all of the body so far. Empties the buffer. */
void forward_start_with_body(Exchange *exchange, ChargedBuffer *held, bool is_complete);
