/* Reads a block, or a fragment of one, from disk and checks every chunk of it.
 *
 * A whole block that the disk cannot give is fetched instead. A fragment, or a read past its deadline, fails with
 * ERROR_DISK. */
#pragma once
#include "cache/parts.h"

/* The caller has acquired the block, to fill it. With holds_share, a page of SHARE_READ_AHEAD is given back after. */
void load_start(Lane *lane, Version *version, Block *block, const Location *location, bool holds_share);
