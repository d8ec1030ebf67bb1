#include "cache/capture/capture.h"

#include "cache/disk/disk_write.h"
#include "cache/disk/locations.h"
#include "cache/disk/pins.h"

/* Blocks of parts that are still waiting for the disk have to be copied, on the loop. */
#define COPIED_BLOCKS_MAX 256

struct UploadCapture {
    Cache *cache;
    Version *draft; /* Names the blocks until the object has a generation and a size. */
    bool is_part;
    bool is_published;
    uint64_t size;
    uint32_t crc_before_block, block_crc;
    uint32_t chunk_crcs[CHUNKS_PER_BLOCK]; /* Of the last block. */

    /* The last block's bytes are in one of these, unless it is being skipped. A tiny upload never takes a page. */
    Buffer beginning;
    Block *staged;
};

static UploadCapture *create(CacheWorker *worker, const char *key, bool is_part)
{
    /* Until the upload ends it may grow to any size. */
    static const ObjectInfo unknown = {.size = INT64_MAX};
    _cleanup_(content_unrefp) Content *content = content_new(names_new_content_id(worker->cache->names), key, &unknown);
    UploadCapture *capture = xnew(UploadCapture);

    content->is_nameless = true;
    capture->cache = worker->cache;
    capture->draft = version_new(key, &unknown, content, (Slice){0}, (Slice){0}, (Slice){0});
    capture->is_part = is_part;
    return capture;
}

UploadCapture *capture_new(CacheWorker *worker, const char *key)
{
    return create(worker, key, false);
}

UploadCapture *capture_new_part(CacheWorker *worker, const char *key)
{
    return create(worker, key, true);
}

/* Uploads may stall for long, so together they get only half of read-ahead's share. */
static void stage(UploadCapture *capture, uint64_t index)
{
    Cache *cache = capture->cache;
    BlockKey key = version_block_key(capture->draft, index);

    if (++cache->staged_blocks <= pool_share_limit(cache->pool, SHARE_READ_AHEAD) / 2 &&
        pool_share_take(cache->pool, SHARE_READ_AHEAD, 1)) {
        if (block_acquire(cache->pool, &key, BLOCK_BYTES, SOURCE_RAM, &capture->staged) > 0)
            return;
        pool_share_give(cache->pool, SHARE_READ_AHEAD, 1);
    }
    cache->staged_blocks--;
}

/* Hands over the staged block, if any. Unless it is finished, its key becomes free for a block of the right size. */
static Block *unstage(UploadCapture *capture)
{
    Cache *cache = capture->cache;

    if (!capture->staged)
        return NULL;
    if (capture->staged->state == BLOCK_FILLING)
        block_finish(cache->pool, capture->staged, ERROR_ABANDONED);
    pool_share_give(cache->pool, SHARE_READ_AHEAD, 1);
    cache->staged_blocks--;
    return TAKE_PTR(capture->staged);
}

UploadCapture *capture_free(UploadCapture *capture)
{
    if (!capture)
        return NULL;

    /* Spares the disk what it has not taken yet. */
    capture->draft->content->is_condemned = !capture->is_published;
    block_unref(unstage(capture));
    buffer_clear(&capture->beginning);
    version_unref(capture->draft);
    free(capture);
    return NULL;
}

static void keep(CacheWorker *worker, Version *version, Block *block)
{
    block_finish(worker->cache->pool, block, 0);
    disk_write_uploaded_block(worker->disk_writer, version, block);
}

static void keep_copy(CacheWorker *worker, Version *version, uint64_t index, const void *data, uint32_t size)
{
    _cleanup_(block_unrefp) Block *block = NULL;
    BlockKey key = version_block_key(version, index);

    if (block_acquire(worker->cache->pool, &key, size, SOURCE_RAM, &block) > 0) {
        memcpy(block->data, data, size);
        block->crc = chunks_checksum(data, size, 0, block->chunk_crcs);
        keep(worker, version, block);
    }
}

static void keep_last_block(UploadCapture *capture, CacheWorker *worker, Version *version)
{
    _cleanup_(block_unrefp) Block *staged = unstage(capture);
    const void *data = staged ? (void *)staged->data : capture->beginning.data;

    if (data && capture->size > 0) {
        uint64_t index = (capture->size - 1) / BLOCK_BYTES;
        keep_copy(worker, version, index, data, capture->size - index * BLOCK_BYTES);
    }
    buffer_clear(&capture->beginning);
}

static void keep_staged(UploadCapture *capture, CacheWorker *worker)
{
    Block *block = capture->staged;

    if (block) {
        memcpy(block->chunk_crcs, capture->chunk_crcs, sizeof(capture->chunk_crcs));
        block->crc = capture->block_crc;
        keep(worker, capture->draft, block);
    }
    block_unref(unstage(capture));
}

static uint32_t crc_of(const UploadCapture *capture)
{
    uint64_t in_last_block = capture->size > 0 ? (capture->size - 1) % BLOCK_BYTES + 1 : 0;

    return crc32c_shift(capture->crc_before_block, in_last_block) ^ capture->block_crc;
}

/* The bytes lie within one block. */
static void append_piece(UploadCapture *capture, CacheWorker *worker, const void *data, size_t size)
{
    uint64_t start = capture->size % BLOCK_BYTES, end = capture->size + size;

    if (start == 0) {
        keep_staged(capture, worker);
        capture->crc_before_block = crc_of(capture);
    }
    capture->block_crc = chunks_extend(data, size, start, capture->chunk_crcs);
    if (end < PACKED_BLOCK_LIMIT) {
        buffer_append(&capture->beginning, data, size);
        return;
    }
    if (start == 0 || capture->size < PACKED_BLOCK_LIMIT)
        stage(capture, capture->size / BLOCK_BYTES);
    if (capture->staged && capture->beginning.size > 0)
        memcpy(capture->staged->data, capture->beginning.data, capture->beginning.size);
    buffer_clear(&capture->beginning);
    if (capture->staged)
        memcpy(capture->staged->data + start, data, size);

    /* A full first block waits: if it is the whole object, its place on disk goes into the name's record. */
    if (end % BLOCK_BYTES == 0 && end > BLOCK_BYTES)
        keep_staged(capture, worker);
}

void capture_append(UploadCapture *capture, CacheWorker *worker, const void *data, size_t size)
{
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(size - done, BLOCK_BYTES - capture->size % BLOCK_BYTES);
        append_piece(capture, worker, (const char *)data + done, piece);
        capture->size += piece;
    }
}

void capture_end_part(UploadCapture *part, CacheWorker *worker)
{
    assert(part->is_part);
    if (part->size % BLOCK_BYTES == 0)
        keep_staged(part, worker);
    keep_last_block(part, worker, part->draft);
}

/* A CRC alone is not enough: all files that end in their own CRC32C have the same one. */
static bool describes(const ObjectInfo *committed, uint64_t size, uint32_t crc)
{
    return committed->generation != 0 && committed->size == size && committed->has_crc32c && committed->crc32c == crc &&
           !committed->may_grow;
}

bool capture_publish(UploadCapture *capture, CacheWorker *worker, const ObjectInfo *committed)
{
    const Version *draft = capture->draft;

    assert(!capture->is_part);
    if (!describes(committed, capture->size, crc_of(capture)))
        return false;

    _cleanup_(version_unrefp) Version *version =
        names_offer(worker->cache->names, draft->key, committed, draft->content->id);
    capture->is_published = version;
    if (version)
        keep_last_block(capture, worker, version);
    if (version && capture->size > BLOCK_BYTES)
        pins_note_upload(worker->cache->pins, draft->key);
    return version;
}

/* Gives a block of a part a second address, in the whole. Returns whether that took a copy. */
static bool move_block(CacheWorker *worker, const UploadCapture *part, uint64_t index, Version *whole, uint64_t place,
                       bool may_copy)
{
    Cache *cache = worker->cache;
    BlockKey key = version_block_key(part->draft, index);
    uint32_t size = MIN(BLOCK_BYTES, part->size - index * BLOCK_BYTES);
    Location location;

    if (size != content_block_size(whole->content, place))
        return false;
    if (location_of_block(cache, &key, size, &location)) {
        location_save(cache, whole, place, size, &location);
        return false;
    }

    _cleanup_(block_unrefp) Block *block = may_copy ? block_find(cache->pool, &key) : NULL;
    if (!block || block->state != BLOCK_READY)
        return false;
    keep_copy(worker, whole, place, block->data, size);
    return true;
}

bool capture_publish_parts(UploadCapture *const *parts, size_t count, CacheWorker *worker, const ObjectInfo *committed)
{
    Names *names = worker->cache->names;
    uint64_t size = 0, copies = 0;
    uint32_t crc = 0;

    for (size_t i = 0; i < count; i++) {
        crc = crc32c_shift(crc, parts[i]->size) ^ crc_of(parts[i]);
        size += parts[i]->size;
    }
    if (count == 0 || !describes(committed, size, crc))
        return false;

    _cleanup_(version_unrefp) Version *whole =
        names_offer(names, parts[0]->draft->key, committed, names_new_content_id(names));
    for (uint64_t i = 0, offset = 0; whole && i < count; offset += parts[i++]->size)
        for (uint64_t index = 0; offset % BLOCK_BYTES == 0 && index * BLOCK_BYTES < parts[i]->size; index++)
            copies +=
                move_block(worker, parts[i], index, whole, offset / BLOCK_BYTES + index, copies < COPIED_BLOCKS_MAX);
    if (whole)
        pins_note_upload(worker->cache->pins, whole->key);
    return whole;
}
