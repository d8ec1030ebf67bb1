/* Named threads, and waiting with a time limit. */
#pragma once
#include "base/clock.h"
#include "base/lock.h"

/* Ends the process if the thread cannot be started. */
pthread_t thread_start(const char *name, void *(*run)(void *context), void *context);

void condition_wait_for(pthread_cond_t *condition, Lock *lock, nsec_t longest);
