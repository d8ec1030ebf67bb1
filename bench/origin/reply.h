/* Answers one request as GCS would. Every object gs://bench/SIZE/ANYTHING exists and has SIZE bytes; listings are
 * empty. GET /_counters tells how many object reads and bytes have been served. Thread-safe. */
#pragma once
#include "base/clock.h"
#include "bench/support/wire.h"

typedef struct Pace {
    nsec_t delay;              /* Before every reply. */
    uint64_t bytes_per_second; /* For each reply; 0 for no limit. */
    uint64_t stall_every;      /* One read in this many is delayed further; 0 for none. */
    nsec_t stall;
} Pace;

/* Returns whether the connection can take another request. */
bool reply_to(Wire *wire, const char *head, const Pace *pace);
