/* Runs a function that may block on a thread of its own, so that a loop never waits for a file. */
#pragma once
#include <pthread.h>

#include "base/loop.h"

typedef struct Offload Offload;
typedef void OffloadStep(Offload *offload);

/* Embedded in its owner, who keeps it until done(). */
struct Offload {
    OffloadStep *work, *done;
    pthread_t thread;
    Task finish;
};

/* Calls work() on the thread, and then done() on the loop. */
void offload_start(Offload *offload, Loop *loop, OffloadStep *work, OffloadStep *done);
