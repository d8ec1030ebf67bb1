/* Block pool: blocks held in RAM, shared by all workers. Its table is also where readers join a fill under way.
 *
 *     FILLING --> READY     Bytes below the watermark never change,
 *        `------> FAILED    so readers copy them without a lock.
 *
 * Memory is one arena of pages, each of which holds a full block or many small ones and is evicted whole, so nothing
 * fragments. A reference to a block pins its page. Thread-safe. Does no I/O and never calls back into its caller. */
#pragma once
#include <stdatomic.h>

#include "base/loop.h"
#include "base/table.h"
#include "cache/error.h"
#include "cache/key.h"

/* Smaller blocks are packed, in RAM and on disk. Larger ones are aligned and padded for O_DIRECT. */
#define PACKED_BLOCK_LIMIT (32 * KIB)

typedef struct BlockPool BlockPool;
typedef struct Page Page;

typedef enum BlockState {
    BLOCK_FILLING,
    BLOCK_READY,
    BLOCK_FAILED,
} BlockState;

typedef enum BlockSource {
    SOURCE_RAM,
    SOURCE_DISK,
    SOURCE_UPSTREAM,
    SOURCE_PEER, /* Only in what readers report. The block has SOURCE_UPSTREAM and is_from_peer. */
} BlockSource;

/* What may pin pages, each up to a cap. Together they leave a reserve for demand reads. */
typedef enum Share {
    SHARE_READ_AHEAD,
    SHARE_WRITES,
    SHARE_RESPONSES,
    SHARE_PEERS, /* Fetching, loading and sending for them. */
    SHARE_COUNT,
} Share;

typedef struct Block {
    BlockKey key;
    uint8_t *data;
    uint32_t start; /* Where data begins within the block: 0 unless this is a fragment. */
    uint32_t size;
    _Atomic BlockSource source;
    bool is_fragment;

    _Atomic BlockState state;
    _Atomic uint32_t watermark;
    ReadError error; /* Once FAILED. */
    uint32_t crc;    /* Once READY. */

    _Atomic SegmentId segment; /* Where it was last written. */
    _Atomic bool was_read;
    _Atomic bool is_demanded; /* A reader has waited for it. */
    bool was_fetched_ahead;   /* Set by whoever fills it. */
    bool is_from_peer;        /* Likewise, before any byte is released. */
    _Atomic uint32_t bytes_resent;

    /* The pool's own. */
    bool is_listed;
    _Atomic uint32_t awaited_watermark;
    TaskList waiters;
    Page *page;
    struct Block *next_in_page;
    UT_hash_handle hh;

    uint32_t chunk_crcs[];
} Block;

BlockPool *pool_new(uint64_t capacity);
void pool_free(BlockPool *pool); /* No block may be referenced. */

/* Before the pool is used. Without this, SHARE_PEERS is empty. */
void pool_make_room_for_peers(BlockPool *pool);

/* In pages, each of which counts as one block. */
size_t pool_share_limit(const BlockPool *pool, Share share);
size_t pool_share_left(const BlockPool *pool, Share share);
bool pool_share_take(BlockPool *pool, Share share, size_t pages);
void pool_share_give(BlockPool *pool, Share share, size_t pages);

/* Posts the waiter once the share has a page left, which another thread may take first. */
void pool_share_await(BlockPool *pool, Share share, Task *waiter);

/* Returns memory to the kernel so that another tier may use it. Fails if that memory is pinned just now. */
bool pool_lend(BlockPool *pool, uint64_t bytes);
void pool_take_back(BlockPool *pool, uint64_t bytes);

/* Returns a new reference, or NULL. */
Block *block_find(BlockPool *pool, const BlockKey *key);

/* Stores a new reference in *ret. Returns 1 if the caller must fill the block, 0 if it is ready or someone else is
 * filling it, and ERROR_NO_MEMORY if every page is pinned. */
int block_acquire(BlockPool *pool, const BlockKey *key, uint32_t size, BlockSource source, Block **ret);

/* Part of a block, for one reader alone. Returns NULL if every page is pinned. */
Block *block_new_fragment(BlockPool *pool, const BlockKey *key, uint32_t start, uint32_t size);

Block *block_ref(Block *block);
Block *block_unref(Block *block); /* Accepts NULL; returns NULL. */
DEFINE_CLEANUP(Block *, block_unref)

/* Counts a read towards keeping the block. Returns whether it is the first. */
bool block_note_read(Block *block);
/* Its reader has let go of it half way, and will be back; or has now finished it. Meanwhile it is not evicted before it
 * is on disk, unless the reader stalls or another, which has waited long for memory, ends that. */
void block_note_half_read(Block *block, bool is_half_read);
void pool_stop_sparing_one(BlockPool *pool);

/* For whoever fills the block. The last byte is released by block_finish() alone, which takes 0 or an error. */
void block_advance(BlockPool *pool, Block *block, uint32_t watermark);
void block_finish(BlockPool *pool, Block *block, ReadError error);

/* Posts the waiter once the watermark is that high or the block is finished; sooner if another waiter asked for less.
 */
void block_await(BlockPool *pool, Block *block, uint32_t watermark, Task *waiter);
