/* The process that an operation is for, as far as /proc shows it. One in another PID namespace is not seen. */
#pragma once
#include "mount/parts.h"

/* For an operation that is waiting: 0 to wait on, or the error to end it with. */
int requester_check(const Operation *operation);
