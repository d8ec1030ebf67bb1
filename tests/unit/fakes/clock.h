/* Lets a test set the clock that the daemon reads. It still runs, since disks and threads are real. */
#pragma once

#include "base/clock.h"

void clock_skip(nsec_t duration);
