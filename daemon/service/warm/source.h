/* What to warm or pin. Requests and the pin file hold one on each line: "object", "prefix" or "glob", a space, and
 * "bucket/text". No name can hold a line break, so nothing needs quoting. Pure. */
#pragma once
#include "base/buffer.h"

typedef enum SourceKind {
    SOURCE_OBJECT,
    SOURCE_PREFIX,
    SOURCE_GLOB, /* As GCS's matchGlob. */
} SourceKind;

typedef struct WarmSource {
    SourceKind kind;
    char *text;         /* "bucket/" and the name, prefix or glob. */
    size_t name_start;  /* Within the text. */
    size_t stem_length; /* Of the text before any wildcard: what every name that it selects begins with. */
} WarmSource;

void source_clear(WarmSource *source); /* Fits _cleanup_(). */

/* From "gs://bucket/text". An argument is a prefix, or a glob if it has wildcards. A list's line names an object just
 * as it is written, or a prefix if it ends in a slash. They return NULL, or else what is wrong. */
const char *source_from_argument(const char *url, WarmSource *ret);
const char *source_from_list(const char *url, WarmSource *ret);

/* Reads the line at *position, and moves that to the next. Returns NULL, or else what is wrong. */
const char *source_read_line(const Buffer *lines, size_t *position, WarmSource *ret);
void source_append_line(Buffer *out, const WarmSource *source);

/* Moves past a line of source_append_line() without checking it. Returns its text if it names an object. */
Slice source_skim_line(const Buffer *lines, size_t *position);
