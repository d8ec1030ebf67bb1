/* Times and durations, in nanoseconds. */
#pragma once
#include <stdint.h>
#include <time.h>

typedef uint64_t nsec_t;

#define MILLISECOND ((nsec_t)1000000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define FOREVER UINT64_MAX

/* Counts time spent suspended too, so that a paused VM does not wake up trusting old answers. */
static inline nsec_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (nsec_t)now.tv_sec * SECOND + (nsec_t)now.tv_nsec;
}
