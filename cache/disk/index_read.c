#include "cache/disk/index_read.h"

#include <unistd.h>

#include "cache/index/records.h"

/* More than a tree's depth. Beyond that, the kernel is dropping pages as fast as they come. */
#define PAGES_MAX 8

typedef struct IndexRead {
    CacheWorker *worker;
    Task *waiter;
    RecordKey key;
    unsigned pages;
    char byte;
    IoOperation operation;
} IndexRead;

static void on_page(IoOperation *operation, int result);

static void read_page(IndexRead *read, AbsentPage page)
{
    read->pages++;
    read->operation =
        (IoOperation){.fd = page.fd, .buffer = &read->byte, .length = 1, .offset = page.offset, .done = on_page};
    io_submit(read->worker->io, &read->operation);
}

static void on_page(IoOperation *operation, int result)
{
    IndexRead *read = CONTAINER_OF(operation, IndexRead, operation);
    CacheWorker *worker = read->worker;
    AbsentPage next;

    close(operation->fd);
    if (result > 0 && read->pages < PAGES_MAX &&
        index_find_absent_page(worker->cache->index, (Slice){read->key.bytes, read->key.size}, &next)) {
        read_page(read, next);
        return;
    }
    if (read->waiter)
        task_post(read->waiter);
    free(read);
    worker->operations--;
}

static bool has_record_at_hand(CacheWorker *worker, Slice key, Task *waiter)
{
    AbsentPage page;

    if (!worker->cache->index || !index_find_absent_page(worker->cache->index, key, &page))
        return true;

    IndexRead *read = xmalloc(sizeof(IndexRead));
    *read = (IndexRead){worker, waiter, .key.size = key.size};
    memcpy(read->key.bytes, key.data, key.size);
    worker->operations++;
    read_page(read, page);
    return false;
}

bool index_has_name_at_hand(CacheWorker *worker, const char *key, Task *waiter)
{
    RecordKey storage;

    return names_has_in_ram(worker->cache->names, key) ||
           has_record_at_hand(worker, record_key_of_name(key, &storage), waiter);
}

bool index_has_block_at_hand(CacheWorker *worker, const Content *content, uint64_t index, Task *waiter)
{
    BlockKey key = {content->id, index};
    RecordKey storage;

    if (content_is_small(content))
        return true;

    _cleanup_(block_unrefp) Block *block = block_find(worker->cache->pool, &key);
    return block || has_record_at_hand(worker, record_key_of_block(&key, &storage), waiter);
}
