#include "cache/index/walk.h"

#define STEP_RECORDS 64

typedef bool (*RecordVisitor)(Slice key, Slice value, void *context);

typedef struct Step {
    Slice prefix;
    size_t count;
    size_t key_sizes[STEP_RECORDS];
    size_t value_sizes[STEP_RECORDS];
    Buffer bytes;
} Step;

static bool collect(Slice key, Slice value, void *context)
{
    Step *step = context;

    if (key.size < step->prefix.size || memcmp(key.data, step->prefix.data, step->prefix.size) != 0)
        return false;
    buffer_append(&step->bytes, key.data, key.size);
    buffer_append(&step->bytes, value.data, value.size);
    step->key_sizes[step->count] = key.size;
    step->value_sizes[step->count] = value.size;
    return ++step->count < STEP_RECORDS;
}

static void walk(Index *index, Slice prefix, RecordVisitor visit, void *context)
{
    RecordKey from = {.size = prefix.size};
    bool goes_on = true;

    memcpy(from.bytes, prefix.data, prefix.size);
    while (goes_on) {
        Step step = {.prefix = prefix};

        index_scan(index, (Slice){from.bytes, from.size}, false, collect, &step);
        const char *next = step.bytes.data;
        for (size_t i = 0; i < step.count && goes_on; i++) {
            Slice key = {next, step.key_sizes[i]}, value = {next + key.size, step.value_sizes[i]};

            goes_on = visit(key, value, context);
            next += key.size + value.size;

            /* The least key after this one. */
            *(char *)mempcpy(from.bytes, key.data, key.size) = '\0';
            from.size = key.size + 1;
        }
        goes_on = goes_on && step.count == STEP_RECORDS;
        buffer_clear(&step.bytes);
    }
}

typedef struct NameWalk {
    NameVisitor visit;
    void *context;
} NameWalk;

static bool visit_name(Slice key, Slice value, void *context)
{
    const NameWalk *names = context;
    NameRecord record;

    return !name_record_decode(value, &record) || names->visit(key, &record, names->context);
}

void walk_names(Index *index, const char *name, bool is_prefix, NameVisitor visit, void *context)
{
    _cleanup_free_ char *older = xasprintf("%s%c", name, GENERATION_SEPARATOR);
    _cleanup_(buffer_clear) Buffer value = {0};
    NameWalk names = {visit, context};
    RecordKey storage;

    if (!is_prefix) {
        Slice key = record_key_of_name(name, &storage);

        if (index_get(index, key, &value) && !visit_name(key, (Slice){value.data, value.size}, &names))
            return;
        if (strlen(older) > WHOLE_NAME_MAX)
            return;
    }

    Slice prefix = record_key_of_name(is_prefix ? name : older, &storage);
    prefix.size = MIN(prefix.size, 1 + WHOLE_NAME_MAX);
    walk(index, prefix, visit_name, &names);
}

typedef struct BlockWalk {
    uint64_t object_size;
    BlockVisitor visit;
    void *context;
} BlockWalk;

static bool visit_block(Slice key, Slice value, void *context)
{
    const BlockWalk *blocks = context;
    uint64_t number = record_block_in_key(key);

    if (number < DIV_ROUND_UP(blocks->object_size, BLOCK_BYTES))
        blocks->visit(number, location_segment(value), MIN(BLOCK_BYTES, blocks->object_size - number * BLOCK_BYTES),
                      blocks->context);
    return true;
}

void walk_blocks(Index *index, const NameRecord *record, BlockVisitor visit, void *context)
{
    RecordKey storage;
    Slice prefix = record_key_of_block(&(BlockKey){record->content, 0}, &storage);

    prefix.size -= sizeof(uint64_t);
    if (record->info.size > BLOCK_BYTES)
        walk(index, prefix, visit_block, &(BlockWalk){record->info.size, visit, context});
    else if (record->location.size > 0)
        visit(0, location_segment(record->location), record->info.size, context);
}
