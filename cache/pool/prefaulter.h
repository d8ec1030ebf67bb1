/* A thread that has the kernel back the pool's arena with memory, a little ahead of its first use. The first touch of a
 * page costs more than filling it, and would otherwise hold up a worker. */
#pragma once
#include "base/util.h"

typedef struct Prefaulter Prefaulter;

/* The arena is aligned to huge pages. Returns NULL for a small one, which is soon gone through; all calls accept that.
 */
Prefaulter *prefaulter_start(void *arena, uint64_t size);
void prefaulter_free(Prefaulter *prefaulter);

/* The arena is in use up to here. Never blocks. */
void prefaulter_note_use(Prefaulter *prefaulter, uint64_t offset);

/* Once this returns, nothing beyond the offset is touched any more. */
void prefaulter_stop_at(Prefaulter *prefaulter, uint64_t offset);
