#include "base/thread.h"

#include "base/log.h"

pthread_t thread_start(const char *name, void *(*run)(void *context), void *context)
{
    pthread_t thread;

    int error = pthread_create(&thread, NULL, run, context);
    if (error != 0) {
        log_error("cannot start the %s thread: %s", name, strerror(error));
        exit(EXIT_FAILURE);
    }
    pthread_setname_np(thread, name);
    return thread;
}

void condition_wait_for(pthread_cond_t *condition, Lock *lock, nsec_t longest)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    nsec_t nanoseconds = (nsec_t)deadline.tv_nsec + MIN(longest, FOREVER - SECOND);
    deadline.tv_sec += (time_t)(nanoseconds / SECOND);
    deadline.tv_nsec = (long)(nanoseconds % SECOND);
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}
