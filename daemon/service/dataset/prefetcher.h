/* The dataset prefetcher: notices that a job is reading through many small objects, and fetches the rest ahead of it.
 * This header is all that the rest of the daemon knows of it. docs/first-epoch.md has the rules.
 *
 * In a group, each member does this for the objects that it owns, whichever member's client reads them.
 * Its work runs on one worker. The others leave it notes of their reads, without a lock. */
#pragma once
#include <jansson.h>

#include "cache/names/version.h"
#include "daemon/service/service.h"

typedef struct Prefetcher Prefetcher;

/* Before the worker starts. It must be the one that evicts. */
Prefetcher *prefetcher_new(Worker *worker);
void prefetcher_free(Prefetcher *prefetcher); /* Once it is idle and its worker has stopped. Accepts NULL. */

/* Any thread may call the rest. */

/* A client or a peer has begun to get that many of the version's bytes, where the policy allows prefetching. */
void prefetcher_note_read(Prefetcher *prefetcher, Version *version, uint64_t length, bool is_miss);

json_t *prefetcher_describe(Prefetcher *prefetcher); /* An array of the folders that it is fetching from. */

void prefetcher_drain(Prefetcher *prefetcher);         /* Once. Cancels everything, and starts no more. */
bool prefetcher_is_idle(const Prefetcher *prefetcher); /* After that. */
