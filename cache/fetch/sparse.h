/* Sparse reads: a small range of a large object is fetched alone and not kept, until its block has shown that the whole
 * of it is worth having. It is the choice between renting and buying. */
#pragma once

#include "cache/parts.h"

/* The blocks around a longer request are at most three times its size. */
#define SPARSE_REQUEST_BYTES_MAX (2 * BLOCK_BYTES / 3)

/* Notes that a client wants those bytes of a block that is not cached. Returns whether to fetch the whole block. */
bool sparse_note_touch(Content *content, uint64_t offset, uint64_t length);

/* Fills a fragment from the origin. Takes a reference. */
void sparse_fetch(CacheWorker *worker, Version *version, Block *fragment, CallRoute route);
