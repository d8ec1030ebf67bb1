/* A user's list of gs:// URLs, one on each line. */
#pragma once
#include <stdio.h>

#include "base/buffer.h"

/* A zeroed one has no more to read. */
typedef struct ListFile {
    const char *path;
    FILE *stream; /* NULL once all is read. */
    Buffer line;
    size_t line_number;
    bool has_sources;
} ListFile;

/* "-" is standard input. These log why they fail. */
bool list_file_open(ListFile *file, const char *path);

/* Appends sources, as source.h has them, until they have that size or the file ends. */
bool list_file_read(ListFile *file, Buffer *sources, size_t size);

void list_file_close(ListFile *file); /* Fits _cleanup_(). */
