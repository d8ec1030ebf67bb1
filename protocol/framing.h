/* Refuses requests that two HTTP parsers might read differently, and those past our limits. */
#pragma once
#include "protocol/limits.h"
#include "protocol/request.h"

/* Returns NULL if the request may go on, else a static refusal: 400, 414 or 431. */
const Refusal *framing_check(const Request *request);
