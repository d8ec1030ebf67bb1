#include "tests/unit/fakes/clock.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

static _Atomic nsec_t skipped;

void clock_skip(nsec_t duration)
{
    skipped += duration;
}

/* Takes the place of libc's. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (syscall(SYS_clock_gettime, clock_id, tp) < 0)
        return -1;
    if (clock_id == CLOCK_BOOTTIME) {
        nsec_t now = (nsec_t)tp->tv_sec * SECOND + (nsec_t)tp->tv_nsec + skipped;

        *tp = (struct timespec){(time_t)(now / SECOND), (long)(now % SECOND)};
    }
    return 0;
}
