#include "cache/pool/sendfile_cache.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/metrics.h"
#include "base/thread.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define EXTENT_BYTES (2 * MIB)
#define SHARED_MEMFD_BYTES (64 * MIB)
#define SHARING_OBJECT_SIZE_MAX (16 * MIB)
#define OBJECT_SIZE_MAX (64 * GIB)
#define POOL_SIZE_MIN (64 * MIB)
#define MEMFDS_MAX 512
#define OFFERS_MAX 256

/* Making a huge page and copying into it costs about as much as this many sends save. */
#define SENDS_TO_BREAK_EVEN 6
#define IDLE_TO_REPLACE (5 * SECOND)
#define IDLE_TO_RELEASE MINUTE

/* An object's place in a memfd, and which of its blocks have arrived there. */
typedef struct Item {
    ContentId content;
    Memfd *memfd;
    uint64_t file_offset;
    struct Item *next_on_memfd;
    UT_hash_handle hh;
    _Atomic SegmentId segments[]; /* SEGMENT_NONE until the block is there. */
} Item;

struct Memfd {
    SendfileCache *owner;
    _Atomic unsigned references;
    _Atomic nsec_t last_used;
    int fd;
    uint64_t size;
    uint64_t assigned;
    uint64_t charged;
    Item *items;
    LIST_ENTRY(Memfd) link;
    bool has_extent[];
};

typedef struct Offer {
    Block *block;
    uint64_t object_size;
} Offer;

typedef struct Shard {
    _Alignas(64) Lock lock;
    Item *table;
} Shard;

struct SendfileCache {
    Shard shards[SHARD_COUNT];
    BlockPool *pool;
    uint64_t limit;
    _Atomic uint64_t charged;

    /* The thread's own. */
    pthread_t thread;
    LIST_HEAD(, Memfd) open;
    size_t open_count;
    Memfd *shared_memfd;

    Lock lock;
    pthread_cond_t changed;
    Offer offers[OFFERS_MAX];
    size_t offer_count;
    bool stopping;
};

static Shard *shard_for(SendfileCache *cache, const ContentId *content)
{
    return &cache->shards[shard_of(hash64(content, sizeof(*content), 0))];
}

static Item *find_item(Shard *shard, const ContentId *content)
{
    Item *item;

    HASH_FIND(hh, shard->table, content, sizeof(*content), item);
    return item;
}

Memfd *memfd_unref(Memfd *memfd)
{
    if (!memfd || --memfd->references > 0)
        return NULL;

    close(memfd->fd);
    pool_take_back(memfd->owner->pool, memfd->charged);
    memfd->owner->charged -= memfd->charged;
    metric_subtract(zero_copy_bytes, memfd->charged);
    while (memfd->items) {
        Item *item = memfd->items;
        memfd->items = item->next_on_memfd;
        free(item);
    }
    free(memfd);
    return NULL;
}

static void retire(SendfileCache *cache, Memfd *memfd)
{
    for (Item *item = memfd->items; item; item = item->next_on_memfd) {
        Shard *shard = shard_for(cache, &item->content);
        LOCK_SCOPE(&shard->lock);
        assert(shard->table);
        HASH_DELETE(hh, shard->table, item);
    }
    if (cache->shared_memfd == memfd)
        cache->shared_memfd = NULL;
    LIST_REMOVE(memfd, link);
    cache->open_count--;
    memfd_unref(memfd);
}

static bool retire_idlest(SendfileCache *cache, nsec_t least_idle)
{
    Memfd *idlest = NULL, *memfd;

    LIST_FOREACH (memfd, &cache->open, link)
        if (!idlest || memfd->last_used < idlest->last_used)
            idlest = memfd;
    if (!idlest || idlest->last_used + least_idle > clock_now())
        return false;
    retire(cache, idlest);
    return true;
}

static Memfd *add_memfd(SendfileCache *cache, uint64_t size)
{
    int fd = memfd_create("gcscache-sendfile", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)size) < 0) {
        log_once(LOG_INFO, "sending by copy: cannot make a memfd: %s", strerror(errno));
        closep(&fd);
        return NULL;
    }

    Memfd *memfd = xcalloc(1, sizeof(Memfd) + size / EXTENT_BYTES);
    *memfd = (Memfd){.owner = cache, .references = 1, .last_used = clock_now(), .fd = fd, .size = size};
    LIST_INSERT_HEAD(&cache->open, memfd, link);
    cache->open_count++;
    return memfd;
}

static Item *place_item(SendfileCache *cache, const ContentId *content, uint64_t object_size)
{
    Shard *shard = shard_for(cache, content);
    LOCK_SCOPE(&shard->lock);

    Item *item = find_item(shard, content);
    if (item)
        return item;

    Memfd *memfd = cache->shared_memfd;
    if (object_size > SHARING_OBJECT_SIZE_MAX)
        memfd = add_memfd(cache, ROUND_UP(object_size, EXTENT_BYTES));
    else if (!memfd || memfd->assigned + object_size > memfd->size)
        memfd = cache->shared_memfd = add_memfd(cache, SHARED_MEMFD_BYTES);
    if (!memfd)
        return NULL;

    item = xcalloc(1, sizeof(Item) + DIV_ROUND_UP(object_size, BLOCK_BYTES) * sizeof(SegmentId));
    *item = (Item){.content = *content, .memfd = memfd, .file_offset = memfd->assigned, .next_on_memfd = memfd->items};
    memfd->assigned += ROUND_UP(object_size, IO_ALIGNMENT);
    memfd->items = item;
    TABLE_ADD(shard->table, &item->content, sizeof(*content), hash64(content, sizeof(*content), 0), item);
    return item;
}

/* Backs an extent with a huge page. MADV_COLLAPSE works whatever shmem_enabled says, but needs an aligned mapping with
 * one page present. Before Linux 6.1 the extent stays in small pages. */
static void make_huge(int fd, off_t offset)
{
    uint8_t *area = mmap(NULL, 2 * EXTENT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return;

    void *aligned = (void *)ROUND_UP((uintptr_t)area, EXTENT_BYTES);
    if (pwrite(fd, "", 1, offset) == 1 &&
        mmap(aligned, EXTENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, offset) != MAP_FAILED)
        madvise(aligned, EXTENT_BYTES, MADV_COLLAPSE);
    munmap(area, 2 * EXTENT_BYTES);
}

static bool back_extent(SendfileCache *cache, Memfd *memfd, size_t extent)
{
    if (memfd->has_extent[extent])
        return true;
    if (!pool_lend(cache->pool, EXTENT_BYTES))
        return false;

    cache->charged += EXTENT_BYTES;
    memfd->charged += EXTENT_BYTES;
    metric_add(zero_copy_bytes, EXTENT_BYTES);
    make_huge(memfd->fd, (off_t)(extent * EXTENT_BYTES));
    memfd->has_extent[extent] = true;
    return true;
}

static void copy_block(SendfileCache *cache, const Offer *offer)
{
    const Block *block = offer->block;

    /* Make room for two extents, since a block can straddle them. */
    while (cache->charged + 2 * EXTENT_BYTES > cache->limit || cache->open_count >= MEMFDS_MAX)
        if (!retire_idlest(cache, IDLE_TO_REPLACE))
            return;

    Item *item = place_item(cache, &block->key.content, offer->object_size);
    if (!item || item->segments[block->key.index] != SEGMENT_NONE)
        return;

    Memfd *memfd = item->memfd;
    uint64_t offset = item->file_offset + block->key.index * BLOCK_BYTES;
    memfd->last_used = clock_now();
    if (back_extent(cache, memfd, offset / EXTENT_BYTES) &&
        back_extent(cache, memfd, (offset + block->size - 1) / EXTENT_BYTES) &&
        pwrite(memfd->fd, block->data, block->size, (off_t)offset) == (ssize_t)block->size)
        item->segments[block->key.index] = MAX(block->segment, SEGMENT_PENDING);
}

/* Returns false when it is time to stop. After a quiet spell the offer is empty. */
static bool await_offer(SendfileCache *cache, Offer *ret)
{
    LOCK_SCOPE(&cache->lock);

    if (cache->offer_count == 0 && !cache->stopping)
        condition_wait_for(&cache->changed, &cache->lock, IDLE_TO_REPLACE);
    *ret = cache->offer_count > 0 ? cache->offers[--cache->offer_count] : (Offer){0};
    return ret->block || !cache->stopping;
}

static void *run(void *context)
{
    SendfileCache *cache = context;

    for (Offer offer; await_offer(cache, &offer);) {
        while (retire_idlest(cache, IDLE_TO_RELEASE))
            ;
        if (offer.block) {
            copy_block(cache, &offer);
            block_unref(offer.block);
            pool_share_give(cache->pool, SHARE_WRITES, 1);
        }
    }
    while (retire_idlest(cache, 0))
        ;
    return NULL;
}

SendfileCache *sendfile_cache_new(BlockPool *pool, uint64_t pool_capacity)
{
    if (pool_capacity < POOL_SIZE_MIN)
        return NULL;

    SendfileCache *cache = memset(xaligned_alloc(64, sizeof(SendfileCache)), 0, sizeof(SendfileCache));
    cache->pool = pool;
    cache->limit = pool_capacity / 2;
    cache->thread = thread_start("sendfile", run, cache);
    return cache;
}

void sendfile_cache_free(SendfileCache *cache)
{
    if (!cache)
        return;
    {
        LOCK_SCOPE(&cache->lock);
        cache->stopping = true;
        pthread_cond_signal(&cache->changed);
    }
    pthread_join(cache->thread, NULL);
    assert(cache->charged == 0);
    free(cache);
}

void sendfile_cache_note_sent(SendfileCache *cache, Block *block, uint64_t object_size, uint32_t bytes)
{
    if (block->is_fragment || object_size > OBJECT_SIZE_MAX ||
        atomic_fetch_add(&block->bytes_resent, bytes) + bytes < SENDS_TO_BREAK_EVEN * block->size)
        return;

    LOCK_SCOPE(&cache->lock);
    if (cache->offer_count == OFFERS_MAX || !pool_share_take(cache->pool, SHARE_WRITES, 1))
        return;
    block->bytes_resent = 0;
    cache->offers[cache->offer_count++] = (Offer){block_ref(block), object_size};
    pthread_cond_signal(&cache->changed);
}

bool sendfile_cache_find(SendfileCache *cache, const ContentId *content, uint64_t offset, uint64_t length,
                         FileRange *ret)
{
    Shard *shard = shard_for(cache, content);
    LOCK_SCOPE(&shard->lock);

    Item *item = find_item(shard, content);
    if (!item)
        return false;
    for (uint64_t index = offset / BLOCK_BYTES; index * BLOCK_BYTES < offset + length; index++)
        if (item->segments[index] == SEGMENT_NONE)
            return false;

    Memfd *memfd = item->memfd;
    memfd->references++;
    atomic_store_explicit(&memfd->last_used, clock_now(), memory_order_relaxed);
    *ret = (FileRange){memfd, memfd->fd, item->file_offset + offset, item->segments};
    return true;
}
