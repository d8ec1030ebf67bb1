#include "cache/names/content.h"

#include "base/checksum.h"

#define CURSORS_COST (KIB + KIB / 4)

typedef struct BlockSum {
    uint32_t share; /* Of the whole's CRC. */
    uint32_t crc;
} BlockSum;

typedef struct Tally {
    uint64_t seen_count;
    uint32_t sum;
    bool *is_seen;
    BlockSum blocks[];
} Tally;

static size_t inline_size(uint64_t size)
{
    return size <= BLOCK_BYTES ? location_size(size) : 0;
}

Content *content_new(ContentId id, const char *key, const ObjectInfo *info)
{
    Content *content = xcalloc(1, sizeof(Content) + inline_size(info->size));

    content->references = 1;
    content->id = id;
    content->size = info->size;
    content->crc32c = info->crc32c;
    content->has_crc32c = info->has_crc32c && info->size <= CONTENT_BYTES_MAX;
    content->lasting_hash = hash64(key, strlen(key), info->generation);
    return content;
}

Content *content_ref(Content *content)
{
    content->references++;
    return content;
}

Content *content_unref(Content *content)
{
    if (content && --content->references == 0) {
        free(content->tally);
        free(content->touches);
        free(content->cursors);
        free(content);
    }
    return NULL;
}

static size_t tally_size(const Content *content)
{
    return content->has_crc32c ? sizeof(Tally) + content_block_count(content) * (sizeof(BlockSum) + sizeof(bool)) : 0;
}

size_t content_cost(const Content *content)
{
    return sizeof(Content) + (content_is_small(content) ? inline_size(content->size)
                                                        : CURSORS_COST + tally_size(content) +
                                                              MIN(content->size, CONTENT_BYTES_MAX) / BLOCK_BYTES);
}

bool content_tally(Content *content, uint64_t index, uint32_t crc)
{
    uint64_t count = content_block_count(content);

    if (!content->has_crc32c)
        return true;
    if (count == 1)
        return crc == content->crc32c;

    LOCK_SCOPE(&content->lock);
    if (!content->tally) {
        content->tally = xcalloc(1, tally_size(content));
        content->tally->is_seen = (bool *)&content->tally->blocks[count];
    }

    Tally *tally = content->tally;
    BlockSum *block = &tally->blocks[index];
    if (!tally->is_seen[index] || block->crc != crc) {
        uint32_t share = crc32c_shift(crc, content->size - index * BLOCK_BYTES - content_block_size(content, index));

        tally->sum ^= block->share ^ share;
        tally->seen_count += !tally->is_seen[index];
        tally->is_seen[index] = true;
        *block = (BlockSum){share, crc};
    }
    return tally->seen_count < count || tally->sum == content->crc32c;
}
