/* Writes blocks from RAM to disk, for one lane. Small blocks are packed together first.
 *
 * Nobody waits for it. Blocks that the disks cannot take yet are remembered but not pinned, and are skipped if RAM is
 * needed first. */
#pragma once
#include "cache/parts.h"

typedef struct Spill Spill;

Spill *spill_new(Lane *lane);
void spill_free(Spill *spill); /* Must be idle. */

/* Does nothing if the block, which must be whole and checksummed, is on disk or on its way there. */
void spill_block(Spill *spill, Version *version, Block *block);

/* The same for a block of an upload, which goes to segments that are capped until someone reads them. */
void spill_written_block(Spill *spill, Version *version, Block *block);
