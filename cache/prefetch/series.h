/* Read-ahead across objects: a reader that nears the end of one numbered shard finds the next on its way. */
#pragma once
#include "cache/parts.h"

typedef struct SeriesTable SeriesTable;

SeriesTable *series_table_new(void); /* One allocation. */

/* A client has read most of the object, in order, and some of it came from the origin. */
void series_note_read(CacheWorker *worker, const Version *version, nsec_t ttl);
