#include "cache/pool/pool.h"

#include <limits.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "cache/pool/prefaulter.h"

/* Data grows up from the start of a page, and Block structs down from its end. */
#define PAGE_BYTES (BLOCK_BYTES + IO_ALIGNMENT)
#define HUGE_PAGE_BYTES (2 * MIB)
#define PINS_EVICTING INT_MIN

/* Turns of the clock hand that a page survives. Data that has been read once is the first to go. */
#define CHANCES_UNREAD 2
#define CHANCES_MAX 3

/* A client that takes nothing for this long has stalled. */
#define HALF_READ_GRACE (2 * SECOND)

static const unsigned percent_alone[SHARE_COUNT] = {
    [SHARE_READ_AHEAD] = 45, [SHARE_WRITES] = 25, [SHARE_RESPONSES] = 18};
static const unsigned percent_in_group[SHARE_COUNT] = {
    [SHARE_READ_AHEAD] = 28, [SHARE_WRITES] = 17, [SHARE_RESPONSES] = 15, [SHARE_PEERS] = 28};

struct Page {
    _Alignas(64) _Atomic int pins;
    _Atomic unsigned chances;
    _Atomic nsec_t spared_until; /* For a reader that is half way through its block; or 0. */
    uint32_t data_end;
    uint32_t headers_size;
    Block *blocks;
};

typedef struct Shard {
    _Alignas(64) Lock lock;
    Block *table;
} Shard;

struct BlockPool {
    Shard shards[SHARD_COUNT];
    uint8_t *mapping;
    uint8_t *arena;
    uint64_t capacity;
    Prefaulter *prefaulter;
    Page *pages;
    const unsigned *share_percent;
    _Atomic size_t shares[SHARE_COUNT];

    Lock waiters_lock;
    TaskList share_waiters[SHARE_COUNT];
    _Atomic bool is_share_awaited[SHARE_COUNT];

    Lock allocation_lock; /* Taken before a shard's. */
    _Atomic size_t page_count;
    uint64_t lent;
    size_t hand;
    Page *open_page;
};

BlockPool *pool_new(uint64_t capacity)
{
    BlockPool *pool = memset(xaligned_alloc(64, sizeof(BlockPool)), 0, sizeof(BlockPool));

    for (size_t i = 0; i < SHARE_COUNT; i++)
        STAILQ_INIT(&pool->share_waiters[i]);
    pool->share_percent = percent_alone;
    pool->capacity = ROUND_DOWN(capacity, HUGE_PAGE_BYTES);
    pool->page_count = pool->capacity / PAGE_BYTES;
    size_t pages_size = pool->page_count * sizeof(Page);
    pool->pages = memset(xaligned_alloc(64, pages_size), 0, pages_size);

    pool->mapping = mmap(NULL, pool->capacity + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pool->mapping == MAP_FAILED) {
        log_error("cannot map the block pool: %s; lower the memory setting", strerror(errno));
        exit(EXIT_FAILURE);
    }
    pool->arena = (uint8_t *)ROUND_UP((uintptr_t)pool->mapping, HUGE_PAGE_BYTES);
    madvise(pool->arena, pool->capacity, MADV_HUGEPAGE);
    madvise(pool->arena, pool->capacity, MADV_DONTDUMP);
    pool->prefaulter = prefaulter_start(pool->arena, pool->capacity);
    return pool;
}

void pool_free(BlockPool *pool)
{
    for (size_t i = 0; i < pool->page_count; i++) {
        assert(pool->pages[i].pins == 0);
        metric_subtract(pool_bytes, pool->pages[i].data_end + pool->pages[i].headers_size);
    }
    for (size_t i = 0; i < SHARE_COUNT; i++)
        assert(pool->shares[i] == 0);
    for (size_t i = 0; i < SHARD_COUNT; i++)
        HASH_CLEAR(hh, pool->shards[i].table);
    prefaulter_free(pool->prefaulter);
    munmap(pool->mapping, pool->capacity + HUGE_PAGE_BYTES);
    free(pool->pages);
    free(pool);
}

void pool_make_room_for_peers(BlockPool *pool)
{
    pool->share_percent = percent_in_group;
}

size_t pool_share_limit(const BlockPool *pool, Share share)
{
    return pool->page_count * pool->share_percent[share] / 100;
}

size_t pool_share_left(const BlockPool *pool, Share share)
{
    size_t limit = pool_share_limit(pool, share), taken = pool->shares[share];

    return limit - MIN(taken, limit);
}

bool pool_share_take(BlockPool *pool, Share share, size_t pages)
{
    size_t taken = pool->shares[share];

    while (taken + pages <= pool_share_limit(pool, share))
        if (atomic_compare_exchange_weak(&pool->shares[share], &taken, taken + pages))
            return true;
    return false;
}

static void wake_share_waiters(BlockPool *pool, Share share)
{
    LOCK_SCOPE(&pool->waiters_lock);

    pool->is_share_awaited[share] = false;
    task_list_post_all(&pool->share_waiters[share]);
}

void pool_share_give(BlockPool *pool, Share share, size_t pages)
{
    size_t taken = atomic_fetch_sub(&pool->shares[share], pages);

    assert(taken >= pages);
    if (pool->is_share_awaited[share])
        wake_share_waiters(pool, share);
}

/* Sets is_share_awaited first and reads the share second, the reverse of pool_share_give(), so that one of the two sees
 * the other. */
void pool_share_await(BlockPool *pool, Share share, Task *waiter)
{
    {
        LOCK_SCOPE(&pool->waiters_lock);
        STAILQ_INSERT_TAIL(&pool->share_waiters[share], waiter, link);
        pool->is_share_awaited[share] = true;
    }
    if (pool->shares[share] < pool_share_limit(pool, share))
        wake_share_waiters(pool, share);
}

static uint64_t hash_key(const BlockKey *key)
{
    return hash64(key, sizeof(*key), 0);
}

static Shard *shard_for(BlockPool *pool, const BlockKey *key)
{
    return &pool->shards[shard_of(hash_key(key))];
}

static void unlist(Shard *shard, Block *block)
{
    if (block->is_listed && shard->table)
        HASH_DELETE(hh, shard->table, block);
    block->is_listed = false;
}

static bool pin(Page *page)
{
    int pins = page->pins;

    while (pins != PINS_EVICTING)
        if (atomic_compare_exchange_weak(&page->pins, &pins, pins + 1))
            return true;
    return false;
}

static bool evict(BlockPool *pool, Page *page)
{
    int unpinned = 0;

    if (!atomic_compare_exchange_strong(&page->pins, &unpinned, PINS_EVICTING))
        return false;

    for (Block *block = page->blocks; block; block = block->next_in_page) {
        Shard *shard = shard_for(pool, &block->key);
        LOCK_SCOPE(&shard->lock);
        unlist(shard, block);
        if (block->was_fetched_ahead && !block->was_read && block->state == BLOCK_READY)
            metric_add(read_ahead_unused_bytes_total, block->size);
    }
    metric_subtract(pool_bytes, page->data_end + page->headers_size);
    page->blocks = NULL;
    page->data_end = page->headers_size = 0;
    page->chances = 0;
    page->spared_until = 0;
    page->pins = 0;
    if (pool->open_page == page)
        pool->open_page = NULL;
    return true;
}

/* A half-read block that is on no disk would have to be fetched again. Its page holds no other large block. */
static bool is_spared(const Page *page)
{
    if (page->spared_until == 0 || clock_now() >= page->spared_until)
        return false;
    for (const Block *block = page->blocks; block; block = block->next_in_page)
        if (block->size > BLOCK_BYTES / 2)
            return block->segment == SEGMENT_NONE || block->segment == SEGMENT_PENDING;
    return false;
}

void pool_stop_sparing_one(BlockPool *pool)
{
    LOCK_SCOPE(&pool->allocation_lock);

    for (size_t step = 0; step < pool->page_count; step++) {
        Page *page = &pool->pages[(pool->hand + step) % pool->page_count];

        if (page->pins == 0 && is_spared(page)) {
            page->spared_until = 0;
            return;
        }
    }
}

/* Empties a page for reuse, by the clock algorithm. Returns NULL if every page is pinned. */
static Page *claim_page(BlockPool *pool)
{
    for (size_t step = 0; step < (CHANCES_MAX + 2) * pool->page_count; step++) {
        pool->hand %= pool->page_count;
        Page *page = &pool->pages[pool->hand++];
        bool last_turn = step >= (CHANCES_MAX + 1) * pool->page_count;

        if (page->pins != 0 || is_spared(page))
            continue;
        unsigned chances = page->chances;
        if (chances > 0 && !last_turn)
            page->chances = chances - 1;
        else if (evict(pool, page))
            return page;
    }
    return NULL;
}

static size_t room_in(const Page *page, size_t alignment)
{
    size_t taken = ROUND_UP(page->data_end, alignment) + page->headers_size;
    return taken < PAGE_BYTES ? PAGE_BYTES - taken : 0;
}

static Block *allocate(BlockPool *pool, const BlockKey *key, uint32_t size, BlockSource source)
{
    size_t alignment = size < PACKED_BLOCK_LIMIT ? 16 : IO_ALIGNMENT;
    size_t data_size = ROUND_UP(size, alignment);
    size_t header_size = ROUND_UP(sizeof(Block) + chunk_count(size) * sizeof(uint32_t), 16);
    LOCK_SCOPE(&pool->allocation_lock);

    assert(size > 0 && size <= BLOCK_BYTES);
    Page *page = pool->open_page;
    if (!page || room_in(page, alignment) < data_size + header_size)
        page = claim_page(pool);
    if (!page)
        return NULL;

    uint8_t *memory = pool->arena + (size_t)(page - pool->pages) * PAGE_BYTES;
    size_t data_start = ROUND_UP(page->data_end, alignment);
    prefaulter_note_use(pool->prefaulter, (uint64_t)(memory - pool->arena) + PAGE_BYTES);
    metric_add(pool_bytes, data_start - page->data_end + data_size + header_size);
    page->data_end = data_start + data_size;
    page->headers_size += header_size;
    page->chances = CHANCES_UNREAD;
    page->pins++;
    if (!pool->open_page || room_in(page, 1) > room_in(pool->open_page, 1))
        pool->open_page = page;

    Block *block = (Block *)(memory + PAGE_BYTES - page->headers_size);
    *block = (Block){.key = *key,
                     .data = memory + data_start,
                     .size = size,
                     .source = source,
                     .awaited_watermark = UINT32_MAX,
                     .page = page,
                     .next_in_page = page->blocks};
    STAILQ_INIT(&block->waiters);
    page->blocks = block;
    return block;
}

bool pool_lend(BlockPool *pool, uint64_t bytes)
{
    LOCK_SCOPE(&pool->allocation_lock);
    uint64_t kept = pool->capacity - pool->lent - bytes;

    assert(bytes % HUGE_PAGE_BYTES == 0);
    for (size_t i = kept / PAGE_BYTES; i < pool->page_count; i++)
        if (!evict(pool, &pool->pages[i]))
            return false;
    pool->page_count = kept / PAGE_BYTES;
    pool->lent += bytes;
    prefaulter_stop_at(pool->prefaulter, kept);
    madvise(pool->arena + kept, bytes, MADV_DONTNEED);
    return true;
}

void pool_take_back(BlockPool *pool, uint64_t bytes)
{
    LOCK_SCOPE(&pool->allocation_lock);

    pool->lent -= bytes;
    pool->page_count = (pool->capacity - pool->lent) / PAGE_BYTES;
}

static Block *find_locked(Shard *shard, const BlockKey *key, uint64_t hash)
{
    Block *block;

    HASH_FIND_BYHASHVALUE(hh, shard->table, key, sizeof(*key), (unsigned)hash, block);
    if (!block || pin(block->page))
        return block;
    unlist(shard, block);
    return NULL;
}

Block *block_find(BlockPool *pool, const BlockKey *key)
{
    uint64_t hash = hash_key(key);
    Shard *shard = &pool->shards[shard_of(hash)];
    LOCK_SCOPE(&shard->lock);

    return find_locked(shard, key, hash);
}

int block_acquire(BlockPool *pool, const BlockKey *key, uint32_t size, BlockSource source, Block **ret)
{
    Block *block = block_find(pool, key);
    if (block) {
        *ret = block;
        return 0;
    }

    _cleanup_(block_unrefp) Block *fresh = allocate(pool, key, size, source);
    if (!fresh)
        return ERROR_NO_MEMORY;

    uint64_t hash = hash_key(key);
    Shard *shard = &pool->shards[shard_of(hash)];
    LOCK_SCOPE(&shard->lock);

    *ret = find_locked(shard, key, hash);
    if (*ret)
        return 0;
    TABLE_ADD(shard->table, &fresh->key, sizeof(*key), hash, fresh);
    fresh->is_listed = true;
    *ret = TAKE_PTR(fresh);
    return 1;
}

Block *block_new_fragment(BlockPool *pool, const BlockKey *key, uint32_t start, uint32_t size)
{
    Block *block = allocate(pool, key, size, SOURCE_DISK);

    if (block) {
        block->start = start;
        block->is_fragment = true;
    }
    return block;
}

Block *block_ref(Block *block)
{
    int pins = block->page->pins++;

    assert(pins > 0);
    return block;
}

Block *block_unref(Block *block)
{
    if (block) {
        int pins = block->page->pins--;
        assert(pins > 0);
    }
    return NULL;
}

bool block_note_read(Block *block)
{
    Page *page = block->page;
    unsigned chances = page->chances;

    if (!block->was_read && !atomic_exchange(&block->was_read, true)) {
        if (block->size > BLOCK_BYTES / 2)
            page->chances = 0;
        return true;
    }
    if (chances < CHANCES_MAX)
        page->chances = chances + 1;
    return false;
}

void block_note_half_read(Block *block, bool is_half_read)
{
    if (block->size <= BLOCK_BYTES / 2)
        return;
    block->page->chances = is_half_read ? CHANCES_MAX : 0;
    block->page->spared_until = is_half_read ? clock_now() + HALF_READ_GRACE : 0;
}

static void wake(Block *block)
{
    block->awaited_watermark = UINT32_MAX;
    task_list_post_all(&block->waiters);
}

void block_advance(BlockPool *pool, Block *block, uint32_t watermark)
{
    assert(block->state == BLOCK_FILLING);
    watermark = MIN(watermark, block->size - 1);
    block->watermark = watermark;
    if (watermark >= block->awaited_watermark) {
        LOCK_SCOPE(&shard_for(pool, &block->key)->lock);
        wake(block);
    }
}

void block_finish(BlockPool *pool, Block *block, ReadError error)
{
    Shard *shard = shard_for(pool, &block->key);
    LOCK_SCOPE(&shard->lock);

    assert(block->state == BLOCK_FILLING);
    block->error = error;
    if (error < 0)
        unlist(shard, block);
    block->state = error < 0 ? BLOCK_FAILED : BLOCK_READY;
    wake(block);
}

void block_await(BlockPool *pool, Block *block, uint32_t watermark, Task *waiter)
{
    LOCK_SCOPE(&shard_for(pool, &block->key)->lock);

    /* Set awaited_watermark first and read the watermark second, the reverse of block_advance(), so that one of the two
     * sees the other. */
    STAILQ_INSERT_TAIL(&block->waiters, waiter, link);
    if (watermark < block->awaited_watermark)
        block->awaited_watermark = watermark;
    if (block->state != BLOCK_FILLING || block->watermark >= watermark)
        wake(block);
}
