/* A peer's read: from a name to an answer, and from there to whole blocks with their checksums. Belongs to one worker.
 *
 * It fetches the range that was asked for and nothing else, since the rest may be other members' stripes. It never
 * waits for memory: ERROR_NO_MEMORY means that SHARE_PEERS is spent. The steps return 1, 0 when the waiter will be
 * posted and should call again, or a ReadError. */
#pragma once
#include "cache/fetch/resolve.h"
#include "cache/prefetch/ahead.h"

typedef struct PeerTerms {
    AgeLimit age_limit;
    uint64_t lead_bytes;
    bool is_cached_only; /* It fails with ERROR_NOT_FOUND at the first block that is not here. */
} PeerTerms;

typedef struct PeerReader {
    Resolve resolve;
    PeerTerms terms;
    Priority priority;
    uint64_t offset, end;
    Frontier frontier;

    Block *block; /* The one at the offset, or NULL. */
    bool holds_share;
    bool was_fetched; /* Some of its bytes have had to come from the origin. */
    unsigned failures;
    bool avoids_disk;
} PeerReader;

/* With WANT_BYTES, a length of 0 asks only for the answer. */
void peer_reader_begin(PeerReader *reader, CacheWorker *worker, const Query *query, const PeerTerms *terms);
void peer_reader_end(PeerReader *reader); /* Not while it waits. */

/* The answer lasts until the end. */
int peer_reader_resolve(PeerReader *reader, Task *waiter, Answer *ret);

/* The next bytes, up to the end of their block. They last until peer_reader_advance(), which must follow. */
int peer_reader_next(PeerReader *reader, Task *waiter, Slice *ret);
void peer_reader_checksums(const PeerReader *reader, uint32_t ret[CHUNKS_PER_BLOCK]); /* Of those, as in a Location. */
bool peer_reader_is_miss(const PeerReader *reader); /* Whether those were fetched for this read. */
void peer_reader_advance(PeerReader *reader, size_t count);

/* Both also while it waits. */
void peer_reader_promote(PeerReader *reader);
bool peer_reader_awaits_origin(const PeerReader *reader);
