#include "cache/write/intake.h"

#include "cache/read/locations.h"
#include "cache/read/spill.h"

/* Blocks of parts that are still waiting for the disk have to be copied, on the loop. */
#define MOST_COPIED_BLOCKS 256

struct Intake {
    Cache *cache;
    Version *draft; /* Names the blocks until the object has a generation and a size. */
    bool is_part;
    bool is_published;
    uint64_t size;
    uint32_t crc;

    /* The last block's bytes are in one of these, unless it is being skipped. A tiny upload never takes a page. */
    Buffer beginning;
    Block *staged;
};

static Intake *create(Lane *lane, const char *key, bool is_part)
{
    static const ObjectInfo unknown = {.generation = UINT64_MAX, .size = UINT64_MAX / 2};
    _cleanup_(content_unrefp) Content *content = content_new(names_new_content_id(lane->cache->names), key, &unknown);
    Intake *intake = xnew(Intake);

    content->saved_at = FOREVER / 2; /* It has no name to save. */
    intake->cache = lane->cache;
    intake->draft = version_new(key, &unknown, content, (Slice){0}, (Slice){0}, (Slice){0});
    intake->is_part = is_part;
    return intake;
}

Intake *intake_new(Lane *lane, const char *key)
{
    return create(lane, key, false);
}

Intake *intake_new_part(Lane *lane, const char *key)
{
    return create(lane, key, true);
}

uint64_t intake_size(const Intake *intake)
{
    return intake->size;
}

/* Uploads may stall for long, so together they get only half of read-ahead's share. */
static void stage(Intake *intake, uint64_t index)
{
    Cache *cache = intake->cache;
    BlockKey key = version_block_key(intake->draft, index);

    if (++cache->staged_blocks <= pool_share_limit(cache->pool, SHARE_READ_AHEAD) / 2 &&
        pool_share_take(cache->pool, SHARE_READ_AHEAD, 1)) {
        if (block_acquire(cache->pool, &key, BLOCK_BYTES, SOURCE_RAM, &intake->staged) > 0)
            return;
        pool_share_give(cache->pool, SHARE_READ_AHEAD, 1);
    }
    cache->staged_blocks--;
}

/* Hands over the staged block, if any. Unless it is finished, its key becomes free for a block of the right size. */
static Block *unstage(Intake *intake)
{
    Cache *cache = intake->cache;

    if (!intake->staged)
        return NULL;
    if (intake->staged->state == BLOCK_FILLING)
        block_finish(cache->pool, intake->staged, -EINTR);
    pool_share_give(cache->pool, SHARE_READ_AHEAD, 1);
    cache->staged_blocks--;
    return TAKE_PTR(intake->staged);
}

Intake *intake_free(Intake *intake)
{
    if (!intake)
        return NULL;

    /* Spares the disk what it has not taken yet. */
    intake->draft->content->is_condemned = !intake->is_published;
    block_unref(unstage(intake));
    buffer_clear(&intake->beginning);
    version_unref(intake->draft);
    free(intake);
    return NULL;
}

static void keep(Lane *lane, Version *version, Block *block)
{
    block->crc = chunks_checksum(block->data, block->size, 0, block->chunk_crcs);
    block_finish(lane->cache->pool, block, 0);
    spill_written_block(lane->spill, version, block);
}

static void keep_copy(Lane *lane, Version *version, uint64_t index, const void *data, uint32_t size)
{
    _cleanup_(block_unrefp) Block *block = NULL;
    BlockKey key = version_block_key(version, index);

    if (block_acquire(lane->cache->pool, &key, size, SOURCE_RAM, &block) > 0) {
        memcpy(block->data, data, size);
        keep(lane, version, block);
    }
}

static void keep_last_block(Intake *intake, Lane *lane, Version *version)
{
    _cleanup_(block_unrefp) Block *staged = unstage(intake);
    const void *data = staged ? (void *)staged->data : intake->beginning.data;

    if (data && intake->size > 0) {
        uint64_t index = (intake->size - 1) / BLOCK_BYTES;
        keep_copy(lane, version, index, data, intake->size - index * BLOCK_BYTES);
    }
    buffer_clear(&intake->beginning);
}

static void keep_staged(Intake *intake, Lane *lane)
{
    if (intake->staged)
        keep(lane, intake->draft, intake->staged);
    block_unref(unstage(intake));
}

/* The bytes lie within one block. */
static void append_piece(Intake *intake, Lane *lane, const void *data, size_t size)
{
    uint64_t start = intake->size % BLOCK_BYTES, end = intake->size + size;

    if (end < PACKED_BLOCK_LIMIT) {
        buffer_append(&intake->beginning, data, size);
        return;
    }
    if (start == 0)
        keep_staged(intake, lane);
    if (start == 0 || intake->size < PACKED_BLOCK_LIMIT)
        stage(intake, intake->size / BLOCK_BYTES);
    if (intake->staged && intake->beginning.size > 0)
        memcpy(intake->staged->data, intake->beginning.data, intake->beginning.size);
    buffer_clear(&intake->beginning);
    if (intake->staged)
        memcpy(intake->staged->data + start, data, size);

    /* A full first block waits: if it is the whole object, its place on disk goes into the name's record. */
    if (end % BLOCK_BYTES == 0 && end > BLOCK_BYTES)
        keep_staged(intake, lane);
}

void intake_append(Intake *intake, Lane *lane, const void *data, size_t size)
{
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = MIN(size - done, BLOCK_BYTES - intake->size % BLOCK_BYTES);
        append_piece(intake, lane, (const char *)data + done, piece);
        intake->crc = crc32c(intake->crc, (const char *)data + done, piece);
        intake->size += piece;
    }
}

void intake_end_part(Intake *part, Lane *lane)
{
    assert(part->is_part);
    if (part->size % BLOCK_BYTES == 0)
        keep_staged(part, lane);
    keep_last_block(part, lane, part->draft);
}

/* A CRC alone is not enough: all files that end in their own CRC32C have the same one. */
static bool describes(const ObjectInfo *committed, uint64_t size, uint32_t crc)
{
    return committed->generation != 0 && committed->size == size && committed->has_crc32c && committed->crc32c == crc &&
           !committed->may_grow;
}

bool intake_publish(Intake *intake, Lane *lane, const ObjectInfo *committed)
{
    const Version *draft = intake->draft;

    assert(!intake->is_part);
    if (!describes(committed, intake->size, intake->crc))
        return false;

    _cleanup_(version_unrefp) Version *version =
        names_offer(lane->cache->names, draft->key, committed, draft->content->id);
    intake->is_published = version;
    if (version)
        keep_last_block(intake, lane, version);
    if (version && intake->size > BLOCK_BYTES)
        pins_note_upload(lane->cache->pins, draft->key);
    return version;
}

/* Gives a block of a part a second address, in the whole. Returns whether that took a copy. */
static bool move_block(Lane *lane, const Intake *part, uint64_t index, Version *whole, uint64_t place, bool may_copy)
{
    Cache *cache = lane->cache;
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
    keep_copy(lane, whole, place, block->data, size);
    return true;
}

bool intake_publish_parts(Intake *const *parts, size_t count, Lane *lane, const ObjectInfo *committed)
{
    Names *names = lane->cache->names;
    uint64_t size = 0, copies = 0;
    uint32_t crc = 0;

    for (size_t i = 0; i < count; i++) {
        crc = crc32c_shift(crc, parts[i]->size) ^ parts[i]->crc;
        size += parts[i]->size;
    }
    if (count == 0 || !describes(committed, size, crc))
        return false;

    _cleanup_(version_unrefp) Version *whole =
        names_offer(names, parts[0]->draft->key, committed, names_new_content_id(names));
    for (uint64_t i = 0, offset = 0; whole && i < count; offset += parts[i++]->size)
        for (uint64_t index = 0; offset % BLOCK_BYTES == 0 && index * BLOCK_BYTES < parts[i]->size; index++)
            copies +=
                move_block(lane, parts[i], index, whole, offset / BLOCK_BYTES + index, copies < MOST_COPIED_BLOCKS);
    if (whole)
        pins_note_upload(lane->cache->pins, whole->key);
    return whole;
}
