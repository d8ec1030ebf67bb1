#include "upstream/scheduler/pace.h"

#define PERIOD (500 * MILLISECOND)
#define RATE_MIN 4.0
#define CALM_PERIODS_MAX 6

/* GCS fails a request now and then for no reason. It takes this many in a period, and a tenth of all, to slow down. */
#define THROTTLED_MIN 3

/* The scheduler looks this often, so requests may start in groups. */
#define BURST (20 * MILLISECOND)

static void begin_period(Pace *pace, nsec_t now)
{
    pace->accepted_before = now - pace->period_began_at < 2 * PERIOD ? pace->accepted : 0;
    pace->accepted = pace->throttled = 0;
    pace->period_began_at = now;
}

/* The first step up is an eighth, which finds a steady limit again with few refusals. Later ones double, so that the
 * end of an outage is soon noticed. */
static void advance(Pace *pace, nsec_t now)
{
    uint64_t periods = (now - pace->period_began_at) / PERIOD;

    if (periods == 0)
        return;
    if (pace->throttled > pace->accepted / 20)
        pace->calm_periods = 0;
    else
        pace->rate *= 1 + (double)(1U << pace->calm_periods++) / 8;
    if (pace->rate == 0 || pace->calm_periods + periods > CALM_PERIODS_MAX) {
        pace->rate = 0;
        pace->calm_periods = 0;
    }
    begin_period(pace, now);
}

bool pace_allows(Pace *pace, nsec_t now)
{
    advance(pace, now);
    return now >= pace->paused_until && (pace->rate == 0 || now >= pace->next_start);
}

void pace_note_start(Pace *pace, nsec_t now)
{
    if (pace->rate > 0)
        pace->next_start =
            MIN(MAX(pace->next_start, now - BURST) + (nsec_t)((double)SECOND / pace->rate), now + PERIOD);
}

void pace_note_accepted(Pace *pace, nsec_t now)
{
    advance(pace, now);
    pace->accepted++;
    pace->accepted_at = now;
}

static void slow_down(Pace *pace, nsec_t now)
{
    /* At first the count includes a burst that the bucket will not allow again. */
    if (pace->rate == 0)
        pace->rate = (double)(pace->accepted + pace->accepted_before) / 2;
    else
        pace->rate = CLAMP(0.9 * pace->accepted * (double)SECOND / (double)(now - pace->period_began_at + 1),
                           pace->rate / 2, pace->rate * 0.9);
    pace->rate = MAX(pace->rate, RATE_MIN);
    pace->slowed_at = now;
    pace->calm_periods = 0;
    begin_period(pace, now);
}

void pace_note_throttled(Pace *pace, nsec_t started_at, nsec_t retry_after, nsec_t now)
{
    advance(pace, now);
    pace->paused_until = MAX(pace->paused_until, now + retry_after);

    /* A request from before the last slowdown says nothing about the present pace. */
    if (started_at < pace->slowed_at)
        return;

    /* It takes a moment to see how many the bucket accepts. */
    bool is_measured = pace->rate == 0 || now - pace->period_began_at >= PERIOD / 5;
    if (++pace->throttled >= THROTTLED_MIN && pace->throttled > pace->accepted / 9 && is_measured)
        slow_down(pace, now);
}

bool pace_is_congested(const Pace *pace, nsec_t now)
{
    return pace->rate > 0 && now - pace->accepted_at < 4 * PERIOD;
}
