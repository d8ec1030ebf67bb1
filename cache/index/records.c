#include "cache/index/records.h"

#include <endian.h>
#include <openssl/sha.h>

_Static_assert(__BYTE_ORDER == __LITTLE_ENDIAN, "records are stored as they lie in memory");

enum {
    FLAG_HAS_CRC32C = 1 << 0,
    FLAG_MAY_GROW = 1 << 1,
    FLAG_EXISTS = 1 << 2,
    FLAG_VOLATILE = 1 << 3,
};

/* The project, the two blobs and the location follow. */
typedef struct NameHeader {
    uint64_t generation, metageneration, size;
    ContentId content;
    uint64_t epoch, heard_at, live_at;
    uint32_t crc32c;
    uint32_t media_size, resource_size;
    uint16_t project_size;
    uint16_t flags;
} NameHeader;

_Static_assert(sizeof(NameHeader) == 80, "the header has no padding");

static Slice extend(RecordKey *key, const void *data, size_t size)
{
    memcpy(key->bytes + key->size, data, size);
    key->size += size;
    return (Slice){key->bytes, key->size};
}

Slice record_key_of_kind(RecordKind kind, RecordKey *storage)
{
    storage->size = 0;
    return extend(storage, &(char){(char)kind}, 1);
}

Slice record_key_of_name(const char *name, RecordKey *storage)
{
    size_t length = strlen(name);
    unsigned char digest[SHA256_DIGEST_LENGTH];

    record_key_of_kind(RECORD_NAME, storage);
    if (length <= WHOLE_NAME_MAX)
        return extend(storage, name, length);
    extend(storage, name, WHOLE_NAME_MAX);
    return extend(storage, SHA256((const unsigned char *)name, length, digest), sizeof(digest));
}

Slice record_key_of_block(const BlockKey *block, RecordKey *storage)
{
    const uint64_t in_order[] = {htobe64(block->content.run), htobe64(block->content.serial), htobe64(block->index)};

    record_key_of_kind(RECORD_BLOCK, storage);
    return extend(storage, in_order, sizeof(in_order));
}

Slice record_key_of_segment(SegmentId segment, RecordKey *storage)
{
    uint32_t slot = htobe32(segment_slot(segment));

    record_key_of_kind(RECORD_SEGMENT, storage);
    return extend(storage, &slot, sizeof(slot));
}

Slice record_name_in_key(Slice key)
{
    if (key.size == 0 || record_kind(key) != RECORD_NAME || key.size - 1 > WHOLE_NAME_MAX)
        return (Slice){0};
    return (Slice){(const char *)key.data + 1, key.size - 1};
}

uint64_t record_block_in_key(Slice key)
{
    uint64_t number;

    if (key.size != 1 + sizeof(BlockKey) || record_kind(key) != RECORD_BLOCK)
        return UINT64_MAX;
    memcpy(&number, (const char *)key.data + 1 + sizeof(ContentId), sizeof(number));
    return be64toh(number);
}

bool record_key_is_block_of(Slice key, const ContentId *content)
{
    RecordKey storage;
    Slice first = record_key_of_block(&(BlockKey){*content, 0}, &storage);

    return key.size == first.size && memcmp(key.data, first.data, 1 + sizeof(*content)) == 0;
}

void name_record_encode(const NameRecord *record, Buffer *value)
{
    const ObjectInfo *info = &record->info;
    const Slice tail[] = {record->project, record->media, record->resource, record->location};
    NameHeader header = {
        .generation = info->generation,
        .metageneration = info->metageneration,
        .size = info->size,
        .content = record->content,
        .epoch = record->epoch,
        .heard_at = record->heard_at,
        .live_at = record->live_at,
        .crc32c = info->crc32c,
        .media_size = record->media.size,
        .resource_size = record->resource.size,
        .project_size = record->project.size,
        .flags = (info->has_crc32c ? FLAG_HAS_CRC32C : 0) | (info->may_grow ? FLAG_MAY_GROW : 0) |
                 (record->exists ? FLAG_EXISTS : 0) | (record->is_volatile ? FLAG_VOLATILE : 0),
    };

    assert(record->project.size <= UINT16_MAX);
    buffer_append(value, &header, sizeof(header));
    for (size_t i = 0; i < ELEMENTSOF(tail); i++)
        buffer_append(value, tail[i].data, tail[i].size);
}

static Slice split_off(Slice *rest, size_t size)
{
    Slice front = {rest->data, size};

    *rest = (Slice){(const char *)rest->data + size, rest->size - size};
    return front;
}

bool name_record_decode(Slice value, NameRecord *ret)
{
    NameHeader header;

    if (value.size < sizeof(header))
        return false;
    memcpy(&header, split_off(&value, sizeof(header)).data, sizeof(header));
    if ((uint64_t)header.project_size + header.media_size + header.resource_size > value.size)
        return false;

    NameRecord record = {
        .info = {header.generation, header.metageneration, header.size, header.crc32c,
                 .has_crc32c = header.flags & FLAG_HAS_CRC32C, .may_grow = header.flags & FLAG_MAY_GROW},
        .content = header.content,
        .epoch = header.epoch,
        .heard_at = header.heard_at,
        .live_at = header.live_at,
        .exists = header.flags & FLAG_EXISTS,
        .is_volatile = header.flags & FLAG_VOLATILE,
    };
    record.project = split_off(&value, header.project_size);
    record.media = split_off(&value, header.media_size);
    record.resource = split_off(&value, header.resource_size);
    record.location = value;
    if (value.size > 0 && (header.size > BLOCK_BYTES || value.size != location_size(header.size)))
        return false;
    *ret = record;
    return true;
}

bool location_decode(Slice value, uint64_t block_size, Location *ret)
{
    if (block_size > BLOCK_BYTES || value.size != location_size(block_size))
        return false;
    memcpy(ret, value.data, value.size);
    return true;
}

SegmentId location_segment(Slice value)
{
    SegmentId segment = SEGMENT_NONE;

    if (value.size >= location_size(0))
        memcpy(&segment, value.data, sizeof(segment));
    return segment;
}
