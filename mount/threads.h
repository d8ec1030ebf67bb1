/* The threads that take the kernel's requests. There is always one more than are busy, so a request that waits for GCS
 * holds up no other. libfuse's own loop stops at ten threads, or at none, by its version. */
#pragma once
#include "mount/parts.h"

typedef struct Threads Threads;

/* They inherit the caller's blocked signals. When the kernel has ended the session, they raise SIGTERM. */
Threads *threads_start(Mount *mount);

/* Ends what waits with an error, and returns once all threads are gone. Accepts NULL. */
void threads_stop(Threads *threads);
