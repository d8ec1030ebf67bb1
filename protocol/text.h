/* Small tests and conversions of text that the protocol's parsers share. */
#pragma once
#include <strings.h>

#include "base/util.h"

static inline bool strcaseeq(const char *a, const char *b)
{
    /* Most names differ at once, and the call is what costs. */
    return (*a | 0x20) == (*b | 0x20) && strcasecmp(a, b) == 0;
}

/* Returns what follows the prefix, or NULL. */
static inline const char *startswith_no_case(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncasecmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* Whether the text, which need not be terminated, is one of the space-separated words. */
bool span_is_one_of(const char *text, size_t length, const char *words);

static inline bool is_one_of(const char *text, const char *words)
{
    return span_is_one_of(text, strlen(text), words);
}

bool has_control_bytes(const char *text);
bool utf8_is_valid(const char *text);

/* scan_u64() and parse_u64() for GCS's numbers, which end at INT64_MAX. */
bool scan_number(const char **cursor, uint64_t *ret);
bool parse_number(const char *text, uint64_t *ret);

#define DECIMAL_SIZE 21

/* Writes digits and a NUL, and returns where the NUL is. Several times faster than snprintf(). */
char *format_number(char *out, uint64_t value);

/* Writes 4 characters for every 3 bytes or part of 3, and a NUL. */
void base64_encode(const uint8_t *bytes, size_t size, char *out);

/* Accepts only what base64_encode() makes of exactly that many bytes, which are at most 16. */
bool base64_decode(const char *text, size_t length, uint8_t *bytes, size_t size);
