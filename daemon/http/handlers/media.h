/* Serves GET and HEAD of an object's bytes, on both APIs. */
#pragma once
#include "daemon/http/exchange.h"

void media_start(Exchange *exchange);
