/* What the daemon reads back from its disk: the state file, and the keys and values of the index. */
#include "cache/index/records.h"
#include "cache/store/directory.h"
#include "tests/fuzz/fuzz.h"

static void check_state(const char *text)
{
    DirectoryState state;

    if (!directory_state_parse(text, &state))
        return;
    assert(state.format > 0 && memchr(state.open_in_boot, '\0', sizeof(state.open_in_boot)));
    assert(state.format != CACHE_FORMAT ||
           (state.segment_size >= MIB && state.segment_size <= GIB && !isempty(state.open_in_boot)));
}

static void check_name_record(Slice value)
{
    _cleanup_(buffer_clear) Buffer first = {0}, second = {0};
    NameRecord record, again;
    Location location;

    if (!name_record_decode(value, &record))
        return;
    assert(record.location.size == 0 || location_decode(record.location, record.info.size, &location));

    /* Only unknown flags may be lost. */
    name_record_encode(&record, &first);
    assert(first.size == value.size && name_record_decode((Slice){first.data, first.size}, &again));
    assert(again.info.generation == record.info.generation && slice_equal(again.media, record.media) &&
           slice_equal(again.resource, record.resource) && slice_equal(again.location, record.location));
    name_record_encode(&again, &second);
    assert(slice_equal((Slice){first.data, first.size}, (Slice){second.data, second.size}));
}

static void check_location(Slice value)
{
    SegmentId segment = location_segment(value);
    Location location;

    for (uint64_t size = 0; size <= BLOCK_BYTES + CHUNK_BYTES; size += CHUNK_BYTES)
        assert(!location_decode(value, size, &location) || location.segment == segment);
}

static void check_keys(Slice bytes, const char *name)
{
    RecordKey storage;
    Slice key = record_key_of_name(name, &storage), kept = record_name_in_key(key);

    assert(key.size <= DATABASE_KEY_MAX && record_kind(key) == RECORD_NAME);
    assert(kept.data ? slice_equal(kept, (Slice){name, strlen(name)}) : key.size == DATABASE_KEY_MAX);

    kept = record_name_in_key(bytes);
    assert(!kept.data || kept.size == bytes.size - 1);
    assert(!record_key_is_block_of(bytes, &(ContentId){0}) || record_kind(bytes) == RECORD_BLOCK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_free_ char *text = xstrndup(size > 0 ? (const char *)data : "", size);
    Slice bytes = {data, size};

    check_state(text);
    check_name_record(bytes);
    check_location(bytes);
    check_keys(bytes, text);
    return 0;
}
