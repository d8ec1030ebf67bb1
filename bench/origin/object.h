/* Every object gs://bench/SIZE/ANYTHING exists, and has SIZE bytes. But a folder SIZE/ANYTHING-of-COUNT/ holds only
 * COUNT objects, numbered from 0 in six digits or more, so that it can be listed and read-ahead finds its end. In
 * SIZE/ANYTHING-of-COUNT-by-EACH/ they are in numbered subfolders, so many in each.
 * With a model, every object of its size has that file's bytes. */
#pragma once
#include "base/buffer.h"
#include "bench/support/content.h"

typedef struct Object {
    const char *name;
    uint64_t size;
    uint32_t crc32c;
    Content content;
    const char *model; /* Or NULL. */
} Object;

void object_set_model(const char *path);

bool object_find(const char *name, Object *ret);

static inline const char *object_bytes_at(const Object *object, uint64_t offset)
{
    return object->model ? object->model + offset : content_at(object->content, offset);
}

/* Returns what follows such a folder, or NULL if the name is not in one. Without subfolders, EACH is 0. */
const char *object_skip_folder(const char *name, uint64_t *ret_count, uint64_t *ret_each);

/* Unless `fields` is NULL, it has the name, the size and the members that are named there. */
void object_append_resource(const Object *object, const char *fields, Buffer *out);
void object_append_headers(const Object *object, Buffer *out);
