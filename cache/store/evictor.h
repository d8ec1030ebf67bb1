/* Decides which segment to evict. Pure: it sees visits to blocks and the lives of slots, and no disk or clock.
 *
 * Any thread may tell of a visit at any time, and takes no lock. The caller serialises the rest. */
#pragma once
#include "base/util.h"

#define EVICTOR_MISS UINT32_MAX

typedef struct Evictor Evictor;

/* A slot is the place of one segment. All are empty at first. */
Evictor *evictor_new(uint32_t slot_count, uint64_t slot_size);
void evictor_free(Evictor *evictor);

/* A client has read from a block of that size, which is held in that slot, or had to be fetched: EVICTOR_MISS.
 * A block keeps its hash when it is evicted and fetched again. */
void evictor_visit(Evictor *evictor, uint64_t block_hash, uint32_t block_size, uint32_t slot);

/* The same for a block that may have been prefetched, and so is not known to have been read before. */
void evictor_visit_prefetched(Evictor *evictor, uint64_t block_hash, uint32_t block_size, uint32_t slot);

/* The slot starts to take a new segment. After a restart, the surviving ones are announced oldest first. */
void evictor_fill(Evictor *evictor, uint32_t slot);

/* A filled slot is overdue once its idle time has reached the horizon. */
uint64_t evictor_idle_time(const Evictor *evictor, uint32_t slot);
uint64_t evictor_horizon(const Evictor *evictor);

/* Picks the slot to reuse among filled ones that the filter accepts. Returns false if it accepts none. */
bool evictor_choose(Evictor *evictor, bool (*accepts)(uint32_t slot, void *context), void *context, uint32_t *ret);
