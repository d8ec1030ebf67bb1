/* The second half of request_parse(): what the query and headers mean, and so whether the cache may answer. */
#pragma once
#include "protocol/request.h"

/* Takes a request whose path and query are decoded, and sets its kind, credentials, range and conditions. */
void request_classify(Request *request);
