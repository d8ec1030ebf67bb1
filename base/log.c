#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char identity[48];

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    snprintf(identity, sizeof(identity), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return streq(stream, identity);
}

void log_line(int priority, const char *format, ...)
{
    _cleanup_(buffer_clear) Buffer line = {0};
    char message[4096];
    int saved_errno = errno;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    if (stderr_is_journal())
        buffer_printf(&line, "<%d>", priority);
    else
        buffer_append_text(&line, priority == LOG_WARNING ? "gcscache: warning: " : "gcscache: ");
    buffer_append_escaped(&line, message);
    buffer_append_char(&line, '\n');
    fwrite(line.data, 1, line.size, stderr);
    errno = saved_errno;
}

bool log_is_due(_Atomic nsec_t *last, nsec_t interval)
{
    nsec_t now = clock_now();
    nsec_t previous = *last;

    return (previous == 0 || (now > previous && now - previous >= interval)) &&
           atomic_compare_exchange_strong(last, &previous, now);
}
