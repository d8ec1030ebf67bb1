/* Finds how many streams that nobody waits for may run at once: enough to fill the link, and few more, since each
 * further one only slows those that clients do wait for.
 *
 * It experiments. From time to time it tries more streams, or fewer, and keeps the change if the total rate followed
 * the rise, or did not follow the fall. A change that is kept is repeated at once. Pure.
 *
 *     UNREACHED <--> HOLDING --> SETTLING --> TRYING --> HOLDING
 *                                   ^------------'
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

/* What the link did during one period. */
typedef struct LinkSample {
    double rate;            /* Bytes a second, of all streams. */
    double streams;         /* All of them, on average. */
    double limited_streams; /* Those that count against the limit, at the period's end. */
    bool was_limiting;      /* For most of the period, more would have run. */
} LinkSample;

typedef struct StreamLimit {
    double streams;

    enum {
        LIMIT_UNREACHED, /* Streams that have just begun carry nothing yet, and would make any change look good. */
        LIMIT_HOLDING,
        LIMIT_SETTLING, /* New streams await their first bytes, or surplus ones their last. */
        LIMIT_TRYING,
    } phase;
    unsigned holds_left;
    bool tries_more; /* Or fewer. */
    bool has_met_edge;
    double streams_before;
    LinkSample before;
} StreamLimit;

StreamLimit stream_limit_new(void);

/* How long the next sample should take, given the usual time to a first byte. */
nsec_t stream_limit_period(const StreamLimit *limit, nsec_t latency);
void stream_limit_update(StreamLimit *limit, const LinkSample *sample);
