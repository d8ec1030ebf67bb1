#include "upstream/hedge.h"

#define SAMPLES_PER_ESTIMATE 20
#define REQUESTS_PER_HEDGE 20
#define HEDGES_SAVED_MAX 16
/* Shorter hiccups are as likely this machine's as GCS's, and would use up the credit. */
#define DELAY_MIN (75 * MILLISECOND)

static int compare_times(const void *a, const void *b)
{
    nsec_t first = *(const nsec_t *)a, second = *(const nsec_t *)b;

    return (first > second) - (first < second);
}

void hedging_record(Hedging *hedging, nsec_t latency)
{
    hedging->latencies[hedging->sample_count++ % HEDGING_SAMPLES] = latency;
    if (hedging->sample_count % SAMPLES_PER_ESTIMATE != 0)
        return;

    nsec_t sorted[HEDGING_SAMPLES];
    size_t count = MIN(hedging->sample_count, HEDGING_SAMPLES);
    memcpy(sorted, hedging->latencies, sizeof(sorted));
    qsort(sorted, count, sizeof(nsec_t), compare_times);

    /* Twice the 90th percentile: a higher one would be set by the very stalls that it should catch. */
    hedging->delay = MAX(2 * sorted[count * 9 / 10 - 1], DELAY_MIN);
}

void hedging_earn(Hedging *hedging)
{
    hedging->credit = MIN(hedging->credit + 1, HEDGES_SAVED_MAX * REQUESTS_PER_HEDGE);
}

bool hedging_spend(Hedging *hedging)
{
    if (hedging->credit < REQUESTS_PER_HEDGE)
        return false;
    hedging->credit -= REQUESTS_PER_HEDGE;
    return true;
}
