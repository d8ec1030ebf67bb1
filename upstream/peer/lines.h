/* The lines of a small text file, however an editor has saved it. */
#pragma once
#include "base/util.h"

/* Returns NULL, or what is wrong with the line, which lines_read() frees. */
typedef char *(*LineVisitor)(void *context, char *line);

/* Visits each line that is not empty and does not begin with #, without the blanks around it. Blocks. Returns NULL, or
 * the first fault with its place, which the caller frees. */
char *lines_read(const char *path, LineVisitor visit, void *context);
