/* Downloads, stats and listings. Thread-safe. */
#pragma once
#include "bench/origin/exchange.h"
#include "bench/origin/object.h"

bool reply_with_bytes(Exchange *exchange, const Object *object);
bool reply_with_resource(Exchange *exchange, const Object *object);

/* Empty, unless the prefix is a folder with a count. */
bool reply_with_listing(Exchange *exchange);

/* How many downloads and bytes have been served. */
bool reply_with_counters(Exchange *exchange);
