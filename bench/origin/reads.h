/* Downloads and stats. Thread-safe. */
#pragma once
#include "bench/origin/exchange.h"
#include "bench/origin/object.h"

bool reply_with_bytes(Exchange *exchange, const Object *object);
bool reply_with_resource(Exchange *exchange, const Object *object);
