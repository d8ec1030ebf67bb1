/* The bytes of every benchmark object, so that the origin stores nothing and the load can check any range.
 * An object repeats one random pattern, from a start that depends on its name. Thread-safe after content_init(). */
#pragma once
#include "base/util.h"

/* A prime, so that a block served from the wrong offset differs from the right one. */
#define CONTENT_PERIOD ((size_t)1048573)

typedef struct Content {
    uint64_t start;
} Content;

void content_init(void);
Content content_of(const char *name);

/* CONTENT_PERIOD bytes can be read at the result. */
const char *content_at(Content content, uint64_t offset);

bool content_matches(Content content, uint64_t offset, const char *data, size_t size);
uint32_t content_crc32c(Content content, uint64_t size);
