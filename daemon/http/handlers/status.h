/* /_gcscache/status: the daemon's state as JSON. With ?prefix=bucket/start, also how much of that is on disk. */
#pragma once
#include "daemon/http/exchange.h"

void status_start(Exchange *exchange);
