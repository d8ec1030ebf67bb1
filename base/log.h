/* One line per message on standard error. Control characters are escaped, so that an object's name can neither
 * forge a line nor drive a terminal. Never pass a token, key, signature or upload id. Thread-safe. */
#pragma once
#include <stdatomic.h>
#include <syslog.h>

#include "base/clock.h"
#include "base/util.h"

void log_line(int priority, const char *format, ...) _printf_(2, 3);

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)

bool log_is_due(_Atomic nsec_t *last, nsec_t interval);

/* For what can happen on every request: each call site speaks at most once per interval. */
#define log_every(interval, priority, ...)   \
    do {                                     \
        static _Atomic nsec_t last_;         \
        if (log_is_due(&last_, interval))    \
            log_line(priority, __VA_ARGS__); \
    } while (0)

#define log_once(priority, ...) log_every(FOREVER, priority, __VA_ARGS__)
#define log_warning_limited(...) log_every(10 * SECOND, LOG_WARNING, __VA_ARGS__)
