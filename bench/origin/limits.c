#include "bench/origin/limits.h"

#include <pthread.h>

#include "base/lock.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t link_rate;
static nsec_t link_free_at;
static nsec_t token_interval;
static nsec_t bucket_full_at;

void link_set_rate(uint64_t bytes_per_second)
{
    link_rate = bytes_per_second;
}

size_t link_piece_size(void)
{
    return DIV_ROUND_UP(link_rate, 1000);
}

nsec_t link_book(size_t size, nsec_t stream_started)
{
    nsec_t earliest = clock_now() - CATCH_UP_MAX;

    earliest = MAX(earliest, stream_started);
    LOCK_SCOPE(&lock);
    link_free_at = MAX(link_free_at, earliest) + size * SECOND / link_rate;
    return link_free_at;
}

void request_limit_set(uint64_t requests_per_second)
{
    token_interval = requests_per_second > 0 ? SECOND / requests_per_second : 0;
}

bool request_limit_admit(void)
{
    if (token_interval == 0)
        return true;

    LOCK_SCOPE(&lock);
    nsec_t now = clock_now(), full_at = MAX(bucket_full_at, now) + token_interval;
    if (full_at > now + SECOND)
        return false;
    bucket_full_at = full_at;
    return true;
}
