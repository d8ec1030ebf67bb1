#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

static void *or_abort(void *memory)
{
    if (!memory) {
        fputs("gcscache: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void closep(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

void raise_descriptor_limit(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

void *xmalloc(size_t size)
{
    return or_abort(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return or_abort(calloc(count ? count : 1, size));
}

void *xrealloc(void *memory, size_t size)
{
    return or_abort(realloc(memory, size ? size : 1));
}

void *xaligned_alloc(size_t alignment, size_t size)
{
    return or_abort(aligned_alloc(alignment, ROUND_UP(size, alignment)));
}

char *xstrdup(const char *text)
{
    return or_abort(strdup(text));
}

char *xstrndup(const char *text, size_t length)
{
    return or_abort(strndup(text, length));
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_abort(length < 0 ? NULL : text);
}

bool scan_u64(const char **cursor, uint64_t *ret)
{
    const char *digit = *cursor;
    uint64_t value = 0;

    for (; *digit >= '0' && *digit <= '9'; digit++)
        if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *digit - '0', &value))
            return false;
    if (digit == *cursor)
        return false;
    *cursor = digit;
    *ret = value;
    return true;
}

bool parse_u64(const char *text, uint64_t *ret)
{
    uint64_t value;

    if (!text || !scan_u64(&text, &value) || *text)
        return false;
    *ret = value;
    return true;
}

uint64_t random_u64(void)
{
    uint64_t value = 0;

    while (value == 0)
        if (getrandom(&value, sizeof(value), 0) < 0 && errno != EINTR)
            abort();
    return value;
}
