/* The keys and values in the index, as docs/format.md describes them. Pure. Decoding accepts any bytes. */
#pragma once
#include "cache/index/database.h"
#include "cache/key.h"
#include "cache/origin.h"

/* A longer name is cut, and followed by its SHA-256. */
#define WHOLE_NAME_MAX (DATABASE_KEY_MAX - 1 - 32)

/* The name of an older generation's record has this between name and generation. No object's name can hold it. */
#define GENERATION_SEPARATOR '\n'

/* The first byte of a key. */
typedef enum RecordKind {
    RECORD_BLOCK = 'b',
    RECORD_NAME = 'n',
    RECORD_SEGMENT = 's',
    RECORD_TRUST = 't',
} RecordKind;

typedef struct RecordKey {
    size_t size;
    char bytes[DATABASE_KEY_MAX + 1];
} RecordKey;

/* Decoded slices point into the value. */
typedef struct NameRecord {
    ObjectInfo info;
    ContentId content;
    uint64_t epoch; /* The tickets mean nothing in any other. */
    uint64_t heard_at;
    uint64_t live_at;
    bool exists;
    bool is_volatile;
    Slice project, media, resource;
    Slice location; /* Of an object that is one block long, once it is written. */
} NameRecord;

/* Present only between a clean close and the next start. */
typedef struct TrustRecord {
    uint64_t epoch;
    uint64_t closed_at;
    uint64_t forever_floor;
    uint64_t identity;
} TrustRecord;

Slice record_key_of_name(const char *name, RecordKey *storage);
Slice record_key_of_block(const BlockKey *block, RecordKey *storage);
Slice record_key_of_segment(SegmentId segment, RecordKey *storage);
Slice record_key_of_kind(RecordKind kind, RecordKey *storage);

static inline RecordKind record_kind(Slice key)
{
    return *(const unsigned char *)key.data;
}

/* Has no data if the key is of another kind, or if the name had to be cut. */
Slice record_name_in_key(Slice key);
uint64_t record_block_in_key(Slice key); /* UINT64_MAX if the key is of another kind. */
bool record_key_is_block_of(Slice key, const ContentId *content);

void name_record_encode(const NameRecord *record, Buffer *value);
bool name_record_decode(Slice value, NameRecord *ret);

bool location_decode(Slice value, uint64_t block_size, Location *ret);

/* SEGMENT_NONE if the value is too short to be a location. */
SegmentId location_segment(Slice value);
