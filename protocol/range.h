/* The Range header, and what each API makes of it. */
#pragma once
#include "base/util.h"

typedef enum Api {
    API_JSON,
    API_XML,
} Api;

typedef enum RangeKind {
    RANGE_NONE,    /* Absent, or malformed and so ignored. */
    RANGE_SPAN,    /* From first to last, inclusive; last is UINT64_MAX if left open. */
    RANGE_SUFFIX,  /* The final suffix_length bytes. */
    RANGE_SEVERAL, /* Left to GCS. */
} RangeKind;

typedef struct Range {
    RangeKind kind;
    uint64_t first;
    uint64_t last;
    uint64_t suffix_length;
} Range;

/* Accepts NULL. */
Range range_parse(const char *header);

/* Returns 200, 206 or 416, and the bytes to send: none with 416. */
int range_resolve(const Range *range, Api api, uint64_t size, uint64_t *ret_offset, uint64_t *ret_length);

/* Accepts only "bytes FIRST-LAST/SIZE" with FIRST <= LAST < SIZE. */
bool content_range_parse(const char *header, uint64_t *ret_offset, uint64_t *ret_length, uint64_t *ret_size);
