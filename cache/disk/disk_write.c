#include "cache/disk/disk_write.h"

#include "base/metrics.h"
#include "cache/disk/locations.h"
#include "cache/disk/pins.h"

#define PACK_BYTES (256 * KIB)
#define PACK_DELAY (50 * MILLISECOND)
#define PAGE_RETRY_DELAY (5 * MILLISECOND)
#define WRITES_MAX 8
#define WAITING_MAX 8192
#define COPY_WAITING_MAX 32

typedef struct Item {
    Version *version;
    uint64_t index;
    uint32_t size;
    uint32_t offset; /* Within its write. */
    bool is_upload, is_copy;
    STAILQ_ENTRY(Item) link;
    uint32_t chunk_crcs[];
} Item;

typedef STAILQ_HEAD(ItemList, Item) ItemList;

/* One write to a disk: a large block, or a pack of small ones. It holds one page of SHARE_WRITES. */
typedef struct Write {
    DiskWriter *writer;
    Block *memory;
    uint32_t size;
    SegmentClass class;
    ItemList items;
    Extent extent;
    IoOperation operation;
} Write;

struct DiskWriter {
    CacheWorker *worker;
    ItemList waiting;
    size_t waiting_count;
    size_t writes_in_flight;
    Write *packs[SEGMENT_CLASS_COUNT]; /* Being filled. */
    Timer pack_timer;
    Task share_wake;
    bool awaits_share;
    Timer page_retry;
};

static void write_waiting(DiskWriter *writer);

DiskWriter *disk_writer_new(CacheWorker *worker)
{
    DiskWriter *writer = xnew(DiskWriter);

    writer->worker = worker;
    STAILQ_INIT(&writer->waiting);
    return writer;
}

void disk_writer_free(DiskWriter *writer)
{
    assert(writer->waiting_count == 0 && writer->writes_in_flight == 0 && !writer->awaits_share);
    timer_stop(writer->worker->loop, &writer->pack_timer);
    timer_stop(writer->worker->loop, &writer->page_retry);
    free(writer);
}

static Block *find_block(DiskWriter *writer, const Item *item)
{
    BlockKey key = version_block_key(item->version, item->index);
    return block_find(writer->worker->cache->pool, &key);
}

/* Records where the block was written, or without an extent that it was skipped, and frees the item. */
static void finish_item(DiskWriter *writer, Item *item, const Extent *extent)
{
    Cache *cache = writer->worker->cache;
    Block *block = find_block(writer, item);

    if (extent) {
        Location location = {extent->segment, extent->offset + item->offset, {0}};

        memcpy(location.chunk_crcs, item->chunk_crcs, chunk_count(item->size) * sizeof(uint32_t));
        location_save(cache, item->version, item->index, item->size, &location);
        if (pins_match(cache->pins, item->version->key))
            pins_hold(cache->pins, extent->segment);
    } else if (!item->is_copy)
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
    DiskWriter *writer = write->writer;

    for (Item *item; (item = pop(&write->items));)
        finish_item(writer, item, is_written ? &write->extent : NULL);
    block_unref(write->memory);
    pool_share_give(writer->worker->cache->pool, SHARE_WRITES, 1);
    free(write);
    writer->worker->operations--;
}

/* Stops counting a late write against WRITES_MAX, so that writes to other disks go on. It keeps its memory until it
 * ends. */
static void on_overdue(IoOperation *operation)
{
    Write *write = CONTAINER_OF(operation, Write, operation);

    metric_count(disk_errors_total);
    store_note_overdue(write->writer->worker->cache->store, write->extent.segment, DISK_WRITE, true);
    write->writer->writes_in_flight--;
    write_waiting(write->writer);
}

static void on_written(IoOperation *operation, int result)
{
    Write *write = CONTAINER_OF(operation, Write, operation);
    DiskWriter *writer = write->writer;
    int error = result < 0 ? result : (uint32_t)result < operation->length ? -ENOSPC : 0;

    if (operation->is_overdue)
        store_note_overdue(writer->worker->cache->store, write->extent.segment, DISK_WRITE, false);
    else
        writer->writes_in_flight--;
    store_end_write(writer->worker->cache->store, write->extent.segment, error);
    if (error == 0)
        metric_add(disk_written_bytes_total, result);
    finish_write(write, error == 0);
    write_waiting(writer);
}

static void submit(Write *write)
{
    DiskWriter *writer = write->writer;
    uint32_t length = ROUND_UP(write->size, IO_ALIGNMENT);

    if (!store_begin_write(writer->worker->cache->store, write->class, length, &write->extent)) {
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
    writer->writes_in_flight++;
    io_submit(writer->worker->io, &write->operation);
}

static void submit_packs(Timer *timer)
{
    DiskWriter *writer = CONTAINER_OF(timer, DiskWriter, pack_timer);

    for (size_t i = 0; i < SEGMENT_CLASS_COUNT; i++)
        if (writer->packs[i])
            submit(TAKE_PTR(writer->packs[i]));
}

static void on_share_free(Task *task)
{
    DiskWriter *writer = CONTAINER_OF(task, DiskWriter, share_wake);

    writer->awaits_share = false;
    write_waiting(writer);
    writer->worker->operations--;
}

static void await_share(DiskWriter *writer)
{
    if (writer->awaits_share)
        return;
    writer->awaits_share = true;
    writer->worker->operations++;
    writer->share_wake = (Task){.run = on_share_free, .loop = writer->worker->loop};
    pool_share_await(writer->worker->cache->pool, SHARE_WRITES, &writer->share_wake);
}

static void on_page_retry(Timer *timer)
{
    write_waiting(CONTAINER_OF(timer, DiskWriter, page_retry));
}

/* Makes the write of that block, or else of a new pack. If it has to wait it returns NULL, and write_waiting() will run
 * again.
 */
static Write *new_write(DiskWriter *writer, SegmentClass class, Block *block)
{
    BlockPool *pool = writer->worker->cache->pool;

    if (writer->writes_in_flight >= WRITES_MAX)
        return NULL;
    if (!pool_share_take(pool, SHARE_WRITES, 1)) {
        await_share(writer);
        return NULL;
    }

    /* A pack finds no memory only while every page is pinned. Unpinning wakes nobody, to keep hits cheap. */
    Block *memory = block ? block_ref(block) : block_new_fragment(pool, &(BlockKey){0}, 0, PACK_BYTES);
    if (!memory) {
        pool_share_give(pool, SHARE_WRITES, 1);
        if (!timer_is_running(&writer->page_retry))
            timer_start(writer->worker->loop, &writer->page_retry, PAGE_RETRY_DELAY, on_page_retry);
        return NULL;
    }

    Write *write = xnew(Write);
    *write = (Write){.writer = writer, .memory = memory, .class = class};
    STAILQ_INIT(&write->items);
    writer->worker->operations++;
    return write;
}

static Write *pack_with_room(DiskWriter *writer, SegmentClass class, uint32_t size)
{
    Write **pack = &writer->packs[class];

    if (*pack && (*pack)->size + size > PACK_BYTES)
        submit(TAKE_PTR(*pack));
    if (!*pack && (*pack = new_write(writer, class, NULL)) && !timer_is_running(&writer->pack_timer))
        timer_start(writer->worker->loop, &writer->pack_timer, PACK_DELAY, submit_packs);
    return *pack;
}

static SegmentClass class_of(const DiskWriter *writer, const Item *item)
{
    if (item->is_copy)
        return SEGMENT_COPIES;
    if (pins_match(writer->worker->cache->pins, item->version->key))
        return SEGMENT_PINNED;
    if (item->is_upload)
        return SEGMENT_WRITTEN;
    return item->size < PACKED_BLOCK_LIMIT ? SEGMENT_PACKED : SEGMENT_ALIGNED;
}

static Item *pop_waiting(DiskWriter *writer)
{
    writer->waiting_count--;
    return pop(&writer->waiting);
}

/* Skips that many of the oldest blocks. Callers skip a long stretch, rather than whichever blocks have just left RAM,
 * so that the next epoch has whole runs to fetch. */
static void skip_oldest(DiskWriter *writer, size_t count)
{
    while (count-- > 0) {
        finish_item(writer, pop_waiting(writer), NULL);
        writer->worker->operations--;
    }
}

/* Writes, packs or skips the oldest item. Returns false if it has to wait. */
static bool take_oldest(DiskWriter *writer)
{
    Item *item = STAILQ_FIRST(&writer->waiting);
    _cleanup_(block_unrefp) Block *block = find_block(writer, item);
    const Content *content = item->version->content;

    if (!block || block->state != BLOCK_READY || content->is_condemned) {
        bool is_alone = content_is_small(content) || content->is_condemned;
        skip_oldest(writer, is_alone ? 1 : DIV_ROUND_UP(writer->waiting_count, 4));
        return true;
    }

    bool is_packed = item->size < PACKED_BLOCK_LIMIT;
    SegmentClass class = class_of(writer, item);
    Write *write = is_packed ? pack_with_room(writer, class, item->size) : new_write(writer, class, block);
    if (!write)
        return false;

    pop_waiting(writer);
    STAILQ_INSERT_TAIL(&write->items, item, link);
    memcpy(item->chunk_crcs, block->chunk_crcs, chunk_count(item->size) * sizeof(uint32_t));
    item->offset = write->size;
    write->size += item->size;
    if (is_packed)
        memcpy(write->memory->data + item->offset, block->data, block->size);
    else
        submit(write);
    writer->worker->operations--;
    return true;
}

static void write_waiting(DiskWriter *writer)
{
    while (writer->waiting_count > 0 && take_oldest(writer))
        ;
}

static void enqueue(DiskWriter *writer, Version *version, Block *block, bool is_upload)
{
    Cache *cache = writer->worker->cache;
    SegmentId segment = block->segment;

    assert(!block->is_fragment);
    if (segment == SEGMENT_PENDING || store_is_live(cache->store, segment) || !cache->index)
        return;

    bool is_copy = !is_upload && !cache_owns(cache, version->key, block->key.index * BLOCK_BYTES);
    if ((is_copy && (writer->waiting_count >= COPY_WAITING_MAX || !store_has_room_for_copies(cache->store))) ||
        !atomic_compare_exchange_strong(&block->segment, &segment, SEGMENT_PENDING))
        return;

    if (writer->waiting_count == WAITING_MAX)
        skip_oldest(writer, WAITING_MAX / 4);

    Item *item = xmalloc(sizeof(Item) + chunk_count(block->size) * sizeof(uint32_t));
    *item = (Item){.version = version_ref(version),
                   .index = block->key.index,
                   .size = block->size,
                   .is_upload = is_upload,
                   .is_copy = is_copy};
    STAILQ_INSERT_TAIL(&writer->waiting, item, link);
    writer->waiting_count++;
    writer->worker->operations++;
    metric_add(disk_write_queue_bytes, block->size);
    write_waiting(writer);
}

void disk_write_block(DiskWriter *writer, Version *version, Block *block)
{
    enqueue(writer, version, block, false);
}

void disk_write_uploaded_block(DiskWriter *writer, Version *version, Block *block)
{
    enqueue(writer, version, block, true);
}
