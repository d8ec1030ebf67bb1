/* Walks the committed records of the objects under a prefix, in steps so short that no worker waits long for a lock. */
#pragma once
#include "cache/index/index.h"
#include "cache/index/records.h"

/* Returns whether to go on. Unlike a DatabaseVisitor, it may take locks and change the index. */
typedef bool (*NameVisitor)(Slice key, const NameRecord *record, void *context);
typedef void (*BlockVisitor)(uint64_t index, SegmentId segment, uint32_t size, void *context);

/* Visits every generation of the name, or of all names that begin so. Of a prefix that is longer than a key can hold,
 * only that much is compared. */
void walk_names(Index *index, const char *name, bool is_prefix, NameVisitor visit, void *context);

/* Visits the blocks that the index has a place for, whether or not their segments are still there. */
void walk_blocks(Index *index, const NameRecord *record, BlockVisitor visit, void *context);
