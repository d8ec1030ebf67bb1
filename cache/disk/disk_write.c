#include "cache/disk/disk_write.h"

#include "base/metrics.h"
#include "cache/disk/locations.h"
#include "cache/disk/pins.h"

#define PACK_BYTES (256 * KIB)
#define PACK_DELAY (50 * MILLISECOND)
#define PAGE_RETRY_DELAY (5 * MILLISECOND)
#define WRITES_MAX 8
#define WAITING_MAX 8192

typedef struct Item {
    Version *version;
    uint64_t index;
    uint32_t size;
    uint32_t offset; /* Within its write. */
    bool is_upload;
    STAILQ_ENTRY(Item) link;
    uint32_t chunk_crcs[];
} Item;

typedef STAILQ_HEAD(ItemList, Item) ItemList;

/* One write to a disk: a large block, or a pack of small ones. It holds one page of SHARE_WRITES. */
typedef struct Write {
    Spill *spill;
    Block *memory;
    uint32_t size;
    SegmentClass class;
    ItemList items;
    Extent extent;
    IoOperation operation;
} Write;

struct Spill {
    Lane *lane;
    ItemList waiting;
    size_t waiting_count;
    size_t writes_in_flight;
    Write *packs[SEGMENT_CLASS_COUNT]; /* Being filled. */
    Timer pack_timer;
    Task share_wake;
    bool awaits_share;
    Timer page_retry;
};

static void write_waiting(Spill *spill);

Spill *spill_new(Lane *lane)
{
    Spill *spill = xnew(Spill);

    spill->lane = lane;
    STAILQ_INIT(&spill->waiting);
    return spill;
}

void spill_free(Spill *spill)
{
    assert(spill->waiting_count == 0 && spill->writes_in_flight == 0 && !spill->awaits_share);
    timer_stop(spill->lane->loop, &spill->pack_timer);
    timer_stop(spill->lane->loop, &spill->page_retry);
    free(spill);
}

static Block *find_block(Spill *spill, const Item *item)
{
    BlockKey key = version_block_key(item->version, item->index);
    return block_find(spill->lane->cache->pool, &key);
}

/* Records where the block was written, or without an extent that it was skipped, and frees the item. */
static void finish_item(Spill *spill, Item *item, const Extent *extent)
{
    Cache *cache = spill->lane->cache;
    Block *block = find_block(spill, item);

    if (extent) {
        Location location = {extent->segment, extent->offset + item->offset, {0}};

        memcpy(location.chunk_crcs, item->chunk_crcs, chunk_count(item->size) * sizeof(uint32_t));
        location_save(cache, item->version, item->index, item->size, &location);
        if (pins_match(cache->pins, item->version->key))
            pins_hold(cache->pins, extent->segment);
    } else
        metric_add(disk_skipped_bytes_total, item->size);
    if (block)
        block->segment = extent ? extent->segment : SEGMENT_NONE;
    block_unref(block);

    metric_subtract(disk_write_queue_bytes, item->size);
    version_unref(item->version);
    free(item);
}

static Item *pop(ItemList *list)
{
    Item *item = STAILQ_FIRST(list);

    if (item)
        STAILQ_REMOVE_HEAD(list, link);
    return item;
}

static void finish_write(Write *write, bool is_written)
{
    Spill *spill = write->spill;

    for (Item *item; (item = pop(&write->items));)
        finish_item(spill, item, is_written ? &write->extent : NULL);
    block_unref(write->memory);
    pool_share_give(spill->lane->cache->pool, SHARE_WRITES, 1);
    free(write);
    spill->lane->operations--;
}

/* Stops counting a late write against WRITES_MAX, so that writes to other disks go on. It keeps its memory until it
 * ends. */
static void on_overdue(IoOperation *operation)
{
    Write *write = CONTAINER_OF(operation, Write, operation);

    metric_count(disk_errors_total);
    store_note_overdue(write->spill->lane->cache->store, write->extent.segment, DISK_WRITE, true);
    write->spill->writes_in_flight--;
    write_waiting(write->spill);
}

static void on_written(IoOperation *operation, int result)
{
    Write *write = CONTAINER_OF(operation, Write, operation);
    Spill *spill = write->spill;
    int error = result < 0 ? result : (uint32_t)result < operation->length ? -ENOSPC : 0;

    if (operation->is_overdue)
        store_note_overdue(spill->lane->cache->store, write->extent.segment, DISK_WRITE, false);
    else
        spill->writes_in_flight--;
    store_end_write(spill->lane->cache->store, write->extent.segment, error);
    if (error == 0)
        metric_add(disk_written_bytes_total, result);
    finish_write(write, error == 0);
    write_waiting(spill);
}

static void submit(Write *write)
{
    Spill *spill = write->spill;
    uint32_t length = ROUND_UP(write->size, IO_ALIGNMENT);

    if (!store_begin_write(spill->lane->cache->store, write->class, length, &write->extent)) {
        finish_write(write, false);
        return;
    }

    /* Zero the padding: the pool's memory holds whatever was there before, which may be another object's bytes. */
    memset(write->memory->data + write->size, 0, length - write->size);
    write->operation = (IoOperation){.is_write = true,
                                     .fd = write->extent.fd,
                                     .buffer = write->memory->data,
                                     .length = length,
                                     .offset = write->extent.file_offset,
                                     .done = on_written,
                                     .overdue = on_overdue};
    spill->writes_in_flight++;
    io_submit(spill->lane->io, &write->operation);
}

static void submit_packs(Timer *timer)
{
    Spill *spill = CONTAINER_OF(timer, Spill, pack_timer);

    for (size_t i = 0; i < SEGMENT_CLASS_COUNT; i++)
        if (spill->packs[i])
            submit(TAKE_PTR(spill->packs[i]));
}

static void on_share_free(Task *task)
{
    Spill *spill = CONTAINER_OF(task, Spill, share_wake);

    spill->awaits_share = false;
    write_waiting(spill);
    spill->lane->operations--;
}

static void await_share(Spill *spill)
{
    if (spill->awaits_share)
        return;
    spill->awaits_share = true;
    spill->lane->operations++;
    spill->share_wake = (Task){.run = on_share_free, .loop = spill->lane->loop};
    pool_share_await(spill->lane->cache->pool, SHARE_WRITES, &spill->share_wake);
}

static void on_page_retry(Timer *timer)
{
    write_waiting(CONTAINER_OF(timer, Spill, page_retry));
}

/* Makes the write of that block, or else of a new pack. If it has to wait it returns NULL, and write_waiting() will run
 * again.
 */
static Write *new_write(Spill *spill, SegmentClass class, Block *block)
{
    BlockPool *pool = spill->lane->cache->pool;

    if (spill->writes_in_flight >= WRITES_MAX)
        return NULL;
    if (!pool_share_take(pool, SHARE_WRITES, 1)) {
        await_share(spill);
        return NULL;
    }

    /* A pack finds no memory only while every page is pinned. Unpinning wakes nobody, to keep hits cheap. */
    Block *memory = block ? block_ref(block) : block_new_fragment(pool, &(BlockKey){0}, 0, PACK_BYTES);
    if (!memory) {
        pool_share_give(pool, SHARE_WRITES, 1);
        if (!timer_is_running(&spill->page_retry))
            timer_start(spill->lane->loop, &spill->page_retry, PAGE_RETRY_DELAY, on_page_retry);
        return NULL;
    }

    Write *write = xnew(Write);
    *write = (Write){.spill = spill, .memory = memory, .class = class};
    STAILQ_INIT(&write->items);
    spill->lane->operations++;
    return write;
}

static Write *pack_with_room(Spill *spill, SegmentClass class, uint32_t size)
{
    Write **pack = &spill->packs[class];

    if (*pack && (*pack)->size + size > PACK_BYTES)
        submit(TAKE_PTR(*pack));
    if (!*pack && (*pack = new_write(spill, class, NULL)) && !timer_is_running(&spill->pack_timer))
        timer_start(spill->lane->loop, &spill->pack_timer, PACK_DELAY, submit_packs);
    return *pack;
}

static SegmentClass class_of(const Spill *spill, const Item *item)
{
    if (pins_match(spill->lane->cache->pins, item->version->key))
        return SEGMENT_PINNED;
    if (item->is_upload)
        return SEGMENT_WRITTEN;
    return item->size < PACKED_BLOCK_LIMIT ? SEGMENT_PACKED : SEGMENT_ALIGNED;
}

static Item *pop_waiting(Spill *spill)
{
    spill->waiting_count--;
    return pop(&spill->waiting);
}

/* Skips that many of the oldest blocks. Callers skip a long stretch, rather than whichever blocks have just left RAM,
 * so that the next epoch has whole runs to fetch. */
static void skip_oldest(Spill *spill, size_t count)
{
    while (count-- > 0) {
        finish_item(spill, pop_waiting(spill), NULL);
        spill->lane->operations--;
    }
}

/* Writes, packs or skips the oldest item. Returns false if it has to wait. */
static bool take_oldest(Spill *spill)
{
    Item *item = STAILQ_FIRST(&spill->waiting);
    _cleanup_(block_unrefp) Block *block = find_block(spill, item);
    const Content *content = item->version->content;

    if (!block || block->state != BLOCK_READY || content->is_condemned) {
        bool is_alone = content_is_small(content) || content->is_condemned;
        skip_oldest(spill, is_alone ? 1 : DIV_ROUND_UP(spill->waiting_count, 4));
        return true;
    }

    bool is_packed = item->size < PACKED_BLOCK_LIMIT;
    SegmentClass class = class_of(spill, item);
    Write *write = is_packed ? pack_with_room(spill, class, item->size) : new_write(spill, class, block);
    if (!write)
        return false;

    pop_waiting(spill);
    STAILQ_INSERT_TAIL(&write->items, item, link);
    memcpy(item->chunk_crcs, block->chunk_crcs, chunk_count(item->size) * sizeof(uint32_t));
    item->offset = write->size;
    write->size += item->size;
    if (is_packed)
        memcpy(write->memory->data + item->offset, block->data, block->size);
    else
        submit(write);
    spill->lane->operations--;
    return true;
}

static void write_waiting(Spill *spill)
{
    while (spill->waiting_count > 0 && take_oldest(spill))
        ;
}

static void enqueue(Spill *spill, Version *version, Block *block, bool is_upload)
{
    Cache *cache = spill->lane->cache;
    SegmentId segment = block->segment;

    assert(!block->is_fragment);
    if (segment == SEGMENT_PENDING || store_is_live(cache->store, segment) || !cache->index ||
        !atomic_compare_exchange_strong(&block->segment, &segment, SEGMENT_PENDING))
        return;

    if (spill->waiting_count == WAITING_MAX)
        skip_oldest(spill, WAITING_MAX / 4);

    Item *item = xmalloc(sizeof(Item) + chunk_count(block->size) * sizeof(uint32_t));
    *item =
        (Item){.version = version_ref(version), .index = block->key.index, .size = block->size, .is_upload = is_upload};
    STAILQ_INSERT_TAIL(&spill->waiting, item, link);
    spill->waiting_count++;
    spill->lane->operations++;
    metric_add(disk_write_queue_bytes, block->size);
    write_waiting(spill);
}

void spill_block(Spill *spill, Version *version, Block *block)
{
    enqueue(spill, version, block, false);
}

void spill_written_block(Spill *spill, Version *version, Block *block)
{
    enqueue(spill, version, block, true);
}
