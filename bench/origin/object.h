/* Every object gs://bench/SIZE/ANYTHING exists, and has SIZE bytes. But a folder SIZE/ANYTHING-of-COUNT/ holds only
 * COUNT objects, numbered from 0 in six digits or more, so that it can be listed and read-ahead finds its end. In
 * SIZE/ANYTHING-of-COUNT-by-EACH/ they are in numbered subfolders, so many in each. */
#pragma once
#include "base/buffer.h"
#include "bench/support/content.h"

typedef struct Object {
    const char *name;
    uint64_t size;
    uint32_t crc32c;
    Content content;
} Object;

bool object_find(const char *name, Object *ret);

/* Returns what follows such a folder, or NULL if the name is not in one. Without subfolders, EACH is 0. */
const char *object_skip_folder(const char *name, uint64_t *ret_count, uint64_t *ret_each);

void object_append_resource(const Object *object, Buffer *out);
void object_append_headers(const Object *object, Buffer *out);
