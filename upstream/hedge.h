/* When to send a second request because the first is slow, and whether it can be afforded. A zeroed one is ready. */
#pragma once
#include "base/clock.h"
#include "base/util.h"

#define HEDGING_SAMPLES 100

typedef struct Hedging {
    nsec_t latencies[HEDGING_SAMPLES];
    uint64_t sample_count;
    nsec_t delay;    /* 0 until enough is known. */
    unsigned credit; /* In requests. */
} Hedging;

/* Takes the time from a request to the first byte of its reply's body. */
void hedging_record(Hedging *hedging, nsec_t latency);

/* Each request earns a twentieth of a hedge, so that an overloaded GCS gets little more to do. */
void hedging_earn(Hedging *hedging);
bool hedging_spend(Hedging *hedging);
