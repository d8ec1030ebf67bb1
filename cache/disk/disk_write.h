/* Writes blocks from RAM to disk, for one worker. Small blocks are packed together first.
 *
 * Nobody waits for it. Blocks that the disks cannot take yet are remembered but not pinned, and are skipped if RAM is
 * needed first. A block that another member of the group owns is a copy: it is written only into free space, and only
 * while the disks keep up. */
#pragma once
#include "cache/parts.h"

typedef struct DiskWriter DiskWriter;

DiskWriter *disk_writer_new(CacheWorker *worker);
void disk_writer_free(DiskWriter *writer); /* Must be idle. */

/* Does nothing if the block, which must be whole and checksummed, is on disk or on its way there. */
void disk_write_block(DiskWriter *writer, Version *version, Block *block);

/* The same for a block of an upload, which goes to segments that are capped until someone reads them. */
void disk_write_uploaded_block(DiskWriter *writer, Version *version, Block *block);
