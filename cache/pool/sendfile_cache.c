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
#define SHARED_SHELF_BYTES (64 * MIB)
#define SHARING_OBJECT_SIZE_MAX (16 * MIB)
#define OBJECT_SIZE_MAX (64 * GIB)
#define POOL_SIZE_MIN (64 * MIB)
#define SHELVES_MAX 512
#define OFFERS_MAX 256

/* Making a huge page and copying into it costs about as much as this many sends save. */
#define SENDS_TO_BREAK_EVEN 6
#define IDLE_TO_REPLACE (5 * SECOND)
#define IDLE_TO_RELEASE MINUTE

/* An object's place on a shelf, and which of its blocks have arrived there. */
typedef struct Item {
    ContentId content;
    Shelf *shelf;
    uint64_t file_offset;
    struct Item *next_on_shelf;
    UT_hash_handle hh;
    _Atomic SegmentId segments[]; /* SEGMENT_NONE until the block is there. */
} Item;

struct Shelf {
    Shelves *owner;
    _Atomic unsigned references;
    _Atomic nsec_t last_used;
    int fd;
    uint64_t size;
    uint64_t assigned;
    uint64_t charged;
    Item *items;
    LIST_ENTRY(Shelf) link;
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

struct Shelves {
    Shard shards[SHARD_COUNT];
    BlockPool *pool;
    uint64_t limit;
    _Atomic uint64_t charged;

    /* The thread's own. */
    pthread_t thread;
    LIST_HEAD(, Shelf) open;
    size_t open_count;
    Shelf *shared_shelf;

    Lock lock;
    pthread_cond_t changed;
    Offer offers[OFFERS_MAX];
    size_t offer_count;
    bool stopping;
};

static Shard *shard_for(Shelves *shelves, const ContentId *content)
{
    return &shelves->shards[shard_of(hash64(content, sizeof(*content), 0))];
}

static Item *find_item(Shard *shard, const ContentId *content)
{
    Item *item;

    HASH_FIND(hh, shard->table, content, sizeof(*content), item);
    return item;
}

Shelf *shelf_unref(Shelf *shelf)
{
    if (!shelf || --shelf->references > 0)
        return NULL;

    close(shelf->fd);
    pool_take_back(shelf->owner->pool, shelf->charged);
    shelf->owner->charged -= shelf->charged;
    metric_subtract(zero_copy_bytes, shelf->charged);
    while (shelf->items) {
        Item *item = shelf->items;
        shelf->items = item->next_on_shelf;
        free(item);
    }
    free(shelf);
    return NULL;
}

static void retire(Shelves *shelves, Shelf *shelf)
{
    for (Item *item = shelf->items; item; item = item->next_on_shelf) {
        Shard *shard = shard_for(shelves, &item->content);
        LOCK_SCOPE(&shard->lock);
        assert(shard->table);
        HASH_DELETE(hh, shard->table, item);
    }
    if (shelves->shared_shelf == shelf)
        shelves->shared_shelf = NULL;
    LIST_REMOVE(shelf, link);
    shelves->open_count--;
    shelf_unref(shelf);
}

static bool retire_idlest(Shelves *shelves, nsec_t least_idle)
{
    Shelf *idlest = NULL, *shelf;

    LIST_FOREACH (shelf, &shelves->open, link)
        if (!idlest || shelf->last_used < idlest->last_used)
            idlest = shelf;
    if (!idlest || idlest->last_used + least_idle > clock_now())
        return false;
    retire(shelves, idlest);
    return true;
}

static Shelf *add_shelf(Shelves *shelves, uint64_t size)
{
    int fd = memfd_create("gcscache-shelf", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)size) < 0) {
        log_once(LOG_INFO, "sending by copy: cannot make a memfd: %s", strerror(errno));
        closep(&fd);
        return NULL;
    }

    Shelf *shelf = xcalloc(1, sizeof(Shelf) + size / EXTENT_BYTES);
    *shelf = (Shelf){.owner = shelves, .references = 1, .last_used = clock_now(), .fd = fd, .size = size};
    LIST_INSERT_HEAD(&shelves->open, shelf, link);
    shelves->open_count++;
    return shelf;
}

static Item *place_item(Shelves *shelves, const ContentId *content, uint64_t object_size)
{
    Shard *shard = shard_for(shelves, content);
    LOCK_SCOPE(&shard->lock);

    Item *item = find_item(shard, content);
    if (item)
        return item;

    Shelf *shelf = shelves->shared_shelf;
    if (object_size > SHARING_OBJECT_SIZE_MAX)
        shelf = add_shelf(shelves, ROUND_UP(object_size, EXTENT_BYTES));
    else if (!shelf || shelf->assigned + object_size > shelf->size)
        shelf = shelves->shared_shelf = add_shelf(shelves, SHARED_SHELF_BYTES);
    if (!shelf)
        return NULL;

    item = xcalloc(1, sizeof(Item) + DIV_ROUND_UP(object_size, BLOCK_BYTES) * sizeof(SegmentId));
    *item = (Item){.content = *content, .shelf = shelf, .file_offset = shelf->assigned, .next_on_shelf = shelf->items};
    shelf->assigned += ROUND_UP(object_size, IO_ALIGNMENT);
    shelf->items = item;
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

static bool back_extent(Shelves *shelves, Shelf *shelf, size_t extent)
{
    if (shelf->has_extent[extent])
        return true;
    if (!pool_lend(shelves->pool, EXTENT_BYTES))
        return false;

    shelves->charged += EXTENT_BYTES;
    shelf->charged += EXTENT_BYTES;
    metric_add(zero_copy_bytes, EXTENT_BYTES);
    make_huge(shelf->fd, (off_t)(extent * EXTENT_BYTES));
    shelf->has_extent[extent] = true;
    return true;
}

static void shelve(Shelves *shelves, const Offer *offer)
{
    const Block *block = offer->block;

    /* Make room for two extents, since a block can straddle them. */
    while (shelves->charged + 2 * EXTENT_BYTES > shelves->limit || shelves->open_count >= SHELVES_MAX)
        if (!retire_idlest(shelves, IDLE_TO_REPLACE))
            return;

    Item *item = place_item(shelves, &block->key.content, offer->object_size);
    if (!item || item->segments[block->key.index] != SEGMENT_NONE)
        return;

    Shelf *shelf = item->shelf;
    uint64_t offset = item->file_offset + block->key.index * BLOCK_BYTES;
    shelf->last_used = clock_now();
    if (back_extent(shelves, shelf, offset / EXTENT_BYTES) &&
        back_extent(shelves, shelf, (offset + block->size - 1) / EXTENT_BYTES) &&
        pwrite(shelf->fd, block->data, block->size, (off_t)offset) == (ssize_t)block->size)
        item->segments[block->key.index] = MAX(block->segment, SEGMENT_PENDING);
}

/* Returns false when it is time to stop. After a quiet spell the offer is empty. */
static bool await_offer(Shelves *shelves, Offer *ret)
{
    LOCK_SCOPE(&shelves->lock);

    if (shelves->offer_count == 0 && !shelves->stopping)
        condition_wait_for(&shelves->changed, &shelves->lock, IDLE_TO_REPLACE);
    *ret = shelves->offer_count > 0 ? shelves->offers[--shelves->offer_count] : (Offer){0};
    return ret->block || !shelves->stopping;
}

static void *run(void *context)
{
    Shelves *shelves = context;

    for (Offer offer; await_offer(shelves, &offer);) {
        while (retire_idlest(shelves, IDLE_TO_RELEASE))
            ;
        if (offer.block) {
            shelve(shelves, &offer);
            block_unref(offer.block);
            pool_share_give(shelves->pool, SHARE_WRITES, 1);
        }
    }
    while (retire_idlest(shelves, 0))
        ;
    return NULL;
}

Shelves *shelves_new(BlockPool *pool, uint64_t pool_capacity)
{
    if (pool_capacity < POOL_SIZE_MIN)
        return NULL;

    Shelves *shelves = memset(xaligned_alloc(64, sizeof(Shelves)), 0, sizeof(Shelves));
    shelves->pool = pool;
    shelves->limit = pool_capacity / 2;
    shelves->thread = thread_start("shelves", run, shelves);
    return shelves;
}

void shelves_free(Shelves *shelves)
{
    if (!shelves)
        return;
    {
        LOCK_SCOPE(&shelves->lock);
        shelves->stopping = true;
        pthread_cond_signal(&shelves->changed);
    }
    pthread_join(shelves->thread, NULL);
    assert(shelves->charged == 0);
    free(shelves);
}

void shelves_note_sent(Shelves *shelves, Block *block, uint64_t object_size, uint32_t bytes)
{
    if (block->is_fragment || object_size > OBJECT_SIZE_MAX ||
        atomic_fetch_add(&block->bytes_resent, bytes) + bytes < SENDS_TO_BREAK_EVEN * block->size)
        return;

    LOCK_SCOPE(&shelves->lock);
    if (shelves->offer_count == OFFERS_MAX || !pool_share_take(shelves->pool, SHARE_WRITES, 1))
        return;
    block->bytes_resent = 0;
    shelves->offers[shelves->offer_count++] = (Offer){block_ref(block), object_size};
    pthread_cond_signal(&shelves->changed);
}

bool shelves_find(Shelves *shelves, const ContentId *content, uint64_t offset, uint64_t length, ShelvedRange *ret)
{
    Shard *shard = shard_for(shelves, content);
    LOCK_SCOPE(&shard->lock);

    Item *item = find_item(shard, content);
    if (!item)
        return false;
    for (uint64_t index = offset / BLOCK_BYTES; index * BLOCK_BYTES < offset + length; index++)
        if (item->segments[index] == SEGMENT_NONE)
            return false;

    Shelf *shelf = item->shelf;
    shelf->references++;
    atomic_store_explicit(&shelf->last_used, clock_now(), memory_order_relaxed);
    *ret = (ShelvedRange){shelf, shelf->fd, item->file_offset + offset, item->segments};
    return true;
}
