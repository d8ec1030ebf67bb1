/* Reads a block, or a fragment of one, from disk and checks every chunk of it.
 *
 * A whole block that the disk cannot give is fetched instead. A fragment, or a read past its deadline, fails with
 * ERROR_DISK. */
#pragma once
#include "cache/parts.h"

/* Fills a block from the origin instead, and takes over its page of the share. */
typedef void (*BlockRefetcher)(CacheWorker *worker, Version *version, Block *block, bool holds_share);

/* The caller has acquired the block, to fill it. With holds_share, a page of SHARE_READ_AHEAD is given back after. */
void disk_read_start(CacheWorker *worker, Version *version, Block *block, const Location *location, bool holds_share,
                     BlockRefetcher refetch);
