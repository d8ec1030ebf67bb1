/* Serves an object's JSON resource. */
#pragma once
#include "daemon/http/exchange.h"

void stat_start(Exchange *exchange);
