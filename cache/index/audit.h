/* Checks the pages of an LMDB file that a commit is about to rewrite.
 *
 * LMDB copies such pages to the heap and edits them by the offsets and sizes that it finds in them, so one flipped
 * bit there would overwrite memory of ours, which no signal handler can undo. */
#pragma once
#include "cache/index/database.h"

typedef struct Snapshot {
    int fd;
    uint64_t transaction; /* The last that was committed. */
    uint64_t largest_size;
} Snapshot;

/* Whether the header, the list of free pages and every page that the changes can touch are well formed. */
bool audit_passes(const Snapshot *snapshot, const DatabaseChange *changes, size_t count);
