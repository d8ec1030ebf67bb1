/* Serves the requests of an upload under parallel-upload. One that turns out not to suit is forwarded unchanged. */
#pragma once
#include "daemon/http/exchange.h"

/* Hands the exchange over, before any of its body is taken; or returns false if it is not such a request. */
bool parallel_upload_start(Exchange *exchange);
