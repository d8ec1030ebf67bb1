/* A user's list of gs:// URLs, one on each line. */
#pragma once
#include "base/buffer.h"

/* Appends the sources in the file, or on standard input for "-", as source.h has them. Logs why it fails. */
bool list_file_read(const char *path, Buffer *sources);
