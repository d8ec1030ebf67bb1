/* What the origin has served so far. Thread-safe. */
#pragma once
#include "bench/origin/exchange.h"

typedef struct Counters {
    _Atomic uint64_t requests;  /* Of every kind, but for those that ask for the counters. */
    _Atomic uint64_t throttled; /* The requests that got a 429. */
    _Atomic uint64_t listings;
    _Atomic uint64_t reads;
    _Atomic uint64_t bytes; /* Of objects. */
} Counters;

extern Counters counters;

/* Answers at once, whatever the limits. */
bool reply_with_counters(Exchange *exchange);
