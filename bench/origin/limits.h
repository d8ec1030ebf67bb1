/* The limits that all connections share. Thread-safe once they are set; 0 is no limit. */
#pragma once
#include "base/clock.h"
#include "base/util.h"

/* How far a stream that was held up may catch up at full speed, as it could within a TCP window. */
#define CATCH_UP_MAX (20 * MILLISECOND)

void link_set_rate(uint64_t bytes_per_second);

/* The most that a stream may book at once, which is small so that streams take turns. 0 if there is no limit. */
size_t link_piece_size(void);

/* Returns the time at which a piece has crossed the link, behind those booked before it. */
nsec_t link_book(size_t size, nsec_t stream_started);

/* A token bucket that starts full, and holds one second's worth. */
void request_limit_set(uint64_t requests_per_second);
bool request_limit_admit(void);
