/* Request bodies that are gzipped for transport. */
#pragma once
#include "base/buffer.h"

/* Appends what the beginning of a gzip stream holds. Reads and appends at most size_max bytes. Returns whether more
 * of the stream could add to that, which it cannot at its end, after damage or at either limit. */
bool gzip_inflate_beginning(const void *data, size_t size, size_t size_max, Buffer *plain);
