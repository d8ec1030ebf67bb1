/* Mutexes that are released when their scope ends. A zeroed Lock is ready for use. */
#pragma once
#include <pthread.h>

#include "base/util.h"

typedef pthread_mutex_t Lock;

static inline Lock *lock_acquire(Lock *lock)
{
    pthread_mutex_lock(lock);
    return lock;
}

DEFINE_CLEANUP(Lock *, pthread_mutex_unlock)

#define LOCK_NAME_(line) held_##line
#define LOCK_NAME(line) LOCK_NAME_(line)
#define LOCK_SCOPE(lock) \
    _cleanup_(pthread_mutex_unlockp) __attribute__((unused)) Lock *LOCK_NAME(__LINE__) = lock_acquire(lock)
