/* What every file needs: units, scoped clean-up, and allocation that aborts on failure.
 * Anything that a client can make large comes from a budget instead, and can be refused. */
#pragma once
#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define ELEMENTSOF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define DIV_ROUND_UP(value, unit) (((value) + (unit)-1) / (unit))
#define ROUND_UP(value, unit) (DIV_ROUND_UP(value, unit) * (unit))
#define ROUND_DOWN(value, unit) ((value) / (unit) * (unit))

#define _printf_(format_index, first_argument) __attribute__((format(printf, format_index, first_argument)))
#define _cleanup_(function) __attribute__((cleanup(function)))
#define _cleanup_free_ _cleanup_(freep)

/* Defines FUNCTIONp, for use in _cleanup_(). */
#define DEFINE_CLEANUP(type, function)            \
    static inline void function##p(type *pointer) \
    {                                             \
        if (*pointer)                             \
            function(*pointer);                   \
    }

#define TAKE_PTR(pointer)                       \
    ({                                          \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL;                       \
        taken_;                                 \
    })

static inline void freep(void *pointer)
{
    free(*(void **)pointer);
}

void closep(const int *fd);
void raise_descriptor_limit(void); /* To the hard limit. */

void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
void *xaligned_alloc(size_t alignment, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xstrndup(const char *text, size_t length) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) _printf_(1, 2) __attribute__((returns_nonnull));
#define xnew(type) ((type *)xcalloc(1, sizeof(type)))

static inline bool streq(const char *a, const char *b)
{
    /* Most strings differ at once, and the call is what costs. */
    return *a == *b && strcmp(a, b) == 0;
}

static inline bool isempty(const char *text)
{
    return !text || !*text;
}

/* Returns what follows the prefix, or NULL. */
static inline const char *startswith(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* Reads decimal digits, and moves the cursor past them. Fails if there are none, or too many. */
bool scan_u64(const char **cursor, uint64_t *ret);
/* The same for a whole string, which may be NULL. */
bool parse_u64(const char *text, uint64_t *ret);

/* From the kernel's generator, and never 0. */
uint64_t random_u64(void);

/* Bytes that belong to someone else. */
typedef struct Slice {
    const void *data;
    size_t size;
} Slice;

static inline bool slice_equal(Slice a, Slice b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}
