/* The daemon's own routes, under /_gcscache/. */
#pragma once
#include "daemon/http/exchange.h"

void admin_start(Exchange *exchange);
