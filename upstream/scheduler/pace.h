/* How fast requests to one bucket may start. There is no limit until the bucket throttles them with 429 or 503.
 *
 * The pace then falls to about what the bucket has been accepting, and by half at most. It rises while no more are
 * throttled, slowly at first, and ends after a few seconds of that. A zeroed Pace has no limit. Pure. */
#pragma once

#include "base/clock.h"
#include "base/util.h"

typedef struct Pace {
    double rate;         /* Requests a second, or 0 for no limit. */
    nsec_t next_start;   /* By that rate. */
    nsec_t paused_until; /* By Retry-After. */
    nsec_t slowed_at, accepted_at;

    nsec_t period_began_at;
    unsigned accepted, throttled; /* In this period. */
    unsigned accepted_before;     /* In the one before. */
    unsigned calm_periods;        /* In a row. */
} Pace;

bool pace_allows(Pace *pace, nsec_t now);
/* Counts every request, whether the pace allowed it or not. */
void pace_note_start(Pace *pace, nsec_t now);

void pace_note_accepted(Pace *pace, nsec_t now);
void pace_note_throttled(Pace *pace, nsec_t started_at, nsec_t retry_after, nsec_t now);

/* Whether the bucket throttles some requests and serves others, so that patience will be rewarded. */
bool pace_is_congested(const Pace *pace, nsec_t now);
