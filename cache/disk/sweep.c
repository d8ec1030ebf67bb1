#include "cache/disk/sweep.h"

#include "cache/index/records.h"

typedef struct BlockSearch {
    ContentId content;
    bool is_found;
} BlockSearch;

static bool look_at_first(Slice key, Slice value, void *context)
{
    BlockSearch *search = context;

    search->is_found = record_key_is_block_of(key, &search->content);
    return false;
}

/* Whether any block of the content is in the index. Blocks sort before names, so this sweep has just removed the dead
 * ones. */
static bool has_blocks(Index *index, ContentId content)
{
    BlockSearch search = {.content = content};
    RecordKey storage;

    index_peek(index, record_key_of_block(&(BlockKey){content, 0}, &storage), look_at_first, &search);
    return search.is_found;
}

/* A name is dead once its bytes are gone. One that never had bytes on disk still answers stats, and stays while there
 * is room. That of an upload which nobody has read answers nothing, and goes with its bytes. */
static bool name_is_dead(const Store *store, Index *index, Slice value, bool is_short_of_space)
{
    NameRecord record;

    if (!name_record_decode(value, &record))
        return true;
    if (record.location.size > 0)
        return !store_is_live(store, location_segment(record.location));
    if (record.info.size > BLOCK_BYTES && (record.media.size > 0 || record.resource.size == 0))
        return !has_blocks(index, record.content);
    return is_short_of_space;
}

bool sweep_is_dead(const Store *store, Index *index, Slice key, Slice value, bool is_short_of_space)
{
    switch (record_kind(key)) {
    case RECORD_BLOCK:
        return !store_is_live(store, location_segment(value));
    case RECORD_NAME:
        return name_is_dead(store, index, value, is_short_of_space);
    default:
        return false;
    }
}
