/* Reader: from a range of a version to bytes that can be sent. It belongs to one worker.
 *
 * reader_plan() waits until the first bytes are in hand, so that a failure up to then can still be a clean error.
 * Both steps return 0 when the waiter will be posted and should call again, and fail with a ReadError. */
#pragma once
#include "cache/fetch/resolve.h"
#include "cache/prefetch/ahead.h"
#include "cache/read/plan.h"

typedef struct Piece {
    Block *block;
    bool was_awaited;
} Piece;

typedef struct Reader {
    CacheWorker *worker;
    Version *version; /* The Resolve's. */
    nsec_t ttl;
    bool has_asked;
    uint64_t start, offset, end;

    PlanKind kind;
    bool has_kind;
    bool has_offered_file;
    bool takes_no_file;       /* The caller may set it after reader_begin(). */
    Piece pieces[PIECES_MAX]; /* From the block at offset on. */
    size_t shares;            /* Pages of SHARE_RESPONSES. */

    uint64_t located_to;              /* Blocks before these have been asked of the index, */
    uint64_t announced_to;            /* told to read-ahead, */
    uint64_t counted_to;              /* and to the counters and eviction. */
    BlockSource source;               /* Of the last one counted. */
    uint64_t served[SOURCE_PEER + 1]; /* Bytes from each source, for the caller to take. */
    bool is_cold;
    bool has_told_series;
    bool has_left_block; /* Half way, for want of a share. */
    Ahead ahead;

    unsigned failures; /* Since the last progress. */
    bool avoids_disk;
    bool awaits_disk; /* What its last wait was for. */
    nsec_t starved_since;
    Timer memory_timer;
    Task *waiter;
} Reader;

/* The Resolve must have its version and outlast the reader. The length is not 0. */
void reader_begin(Reader *reader, const Resolve *resolve, uint64_t offset, uint64_t length);
int reader_plan(Reader *reader, Task *waiter, Plan *ret);
ssize_t reader_read(Reader *reader, void *buffer, size_t size, Task *waiter);
/* In place of that, for the rest of a block that is ready. If it returns false, reader_read() must follow at once. */
bool reader_lend(Reader *reader, Loan *ret);

/* Not while it waits. Accepts a reader without a version, and leaves one. */
void reader_end(Reader *reader);
