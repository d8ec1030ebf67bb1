/* Small files, read and written whole. These block, so they are for start-up, commands and rare changes. */
#pragma once
#include "base/buffer.h"

/* Both append. */
int file_read(const char *path, Buffer *out);
int file_read_descriptor(int fd, Buffer *out);

/* Makes the directory, and its parents, private to the user unless they exist. */
int make_directories(const char *path);

/* Durably, and so that a crash leaves the old contents or the new. Makes the directory if need be. */
int file_replace(const char *directory, const char *name, Slice contents);
