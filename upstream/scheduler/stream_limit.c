#include "upstream/scheduler/stream_limit.h"

#define STREAMS_FIRST 4
#define STREAMS_MIN 1.5
#define STREAMS_MAX 512
#define PERIOD_MIN (80 * MILLISECOND)
#define HOLDS 4

/* Streams pay if the rate changes by this share of their own change. On an open link it would be all of it. */
#define GAIN_MIN 0.3

StreamLimit stream_limit_new(void)
{
    return (StreamLimit){.streams = STREAMS_FIRST, .tries_more = true};
}

nsec_t stream_limit_period(const StreamLimit *limit, nsec_t latency)
{
    return limit->phase == LIMIT_UNREACHED || limit->phase == LIMIT_SETTLING ? latency : MAX(2 * latency, PERIOD_MIN);
}

/* The step is a share of all streams, those of clients too, or its effect would be lost among them. */
static void begin_experiment(StreamLimit *limit, const LinkSample *sample)
{
    double all = MAX(sample->streams, limit->streams);
    double step = !limit->tries_more ? -all / 3 : limit->has_met_edge ? all / 2 : 2 * all;

    limit->before = *sample;
    limit->streams_before = limit->streams;
    limit->streams = CLAMP(limit->streams + step, STREAMS_MIN, STREAMS_MAX);
    limit->phase = LIMIT_SETTLING;
}

static void end_experiment(StreamLimit *limit, const LinkSample *sample)
{
    const LinkSample *before = &limit->before;
    double change = sample->streams / MAX(before->streams, 0.01) - 1;
    bool has_changed = limit->tries_more ? change > 0.1 : change < -0.1;

    /* A link that carried nothing was not full. */
    bool streams_pay = before->rate == 0 || (has_changed && (sample->rate / before->rate - 1) / change >= GAIN_MIN);

    limit->phase = LIMIT_HOLDING;
    limit->holds_left = 0;
    if (has_changed && streams_pay == limit->tries_more) {
        if (sample->was_limiting)
            begin_experiment(limit, sample);
        return;
    }

    limit->streams = limit->streams_before;
    if (limit->tries_more && !has_changed && !sample->was_limiting)
        return; /* The work ran out, which says nothing about the link. */
    limit->holds_left = limit->has_met_edge ? HOLDS : 1;
    limit->has_met_edge = true;
    limit->tries_more = !limit->tries_more;
}

void stream_limit_update(StreamLimit *limit, const LinkSample *sample)
{
    /* One stream may always start, and so overshoot the limit. */
    bool has_surplus = sample->limited_streams > limit->streams + 1;

    if (limit->phase == LIMIT_SETTLING) {
        if (!has_surplus || sample->rate == 0)
            limit->phase = LIMIT_TRYING;
    } else if (limit->phase == LIMIT_TRYING) {
        end_experiment(limit, sample);
    } else if (limit->phase == LIMIT_UNREACHED || !sample->was_limiting) {
        limit->phase = sample->was_limiting ? LIMIT_HOLDING : LIMIT_UNREACHED;
    } else if (sample->rate == 0) {
        /* Streams that have all stalled must not keep others from starting. */
        limit->streams = MAX(limit->streams, sample->limited_streams);
        limit->tries_more = true;
        begin_experiment(limit, sample);
    } else if (!has_surplus) {
        if (limit->holds_left > 0)
            limit->holds_left--;
        else
            begin_experiment(limit, sample);
    }
}
