#include "upstream/peer/wire.h"

#include <endian.h>

#include "protocol/text.h"

#define KEY_BYTES_MAX (2 * KIB)
#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

/* Reading past the end yields zeros, and is noticed once at the end. */
typedef struct Cursor {
    const uint8_t *at;
    size_t left;
    bool has_failed;
} Cursor;

static void put_number(Buffer *head, uint64_t value, size_t size)
{
    uint64_t little = htole64(value);

    buffer_append(head, &little, size);
}

static void put_slice(Buffer *head, Slice slice)
{
    put_number(head, slice.size, 4);
    buffer_append(head, slice.data ?: "", slice.size);
    buffer_append_char(head, '\0');
}

static void put_text(Buffer *head, const char *text)
{
    put_slice(head, (Slice){text, strlen(text)});
}

static const uint8_t *take(Cursor *cursor, size_t size)
{
    cursor->has_failed |= size > cursor->left;
    if (cursor->has_failed)
        return NULL;
    cursor->at += size;
    cursor->left -= size;
    return cursor->at - size;
}

static uint64_t take_number(Cursor *cursor, size_t size)
{
    const uint8_t *bytes = take(cursor, size);
    uint64_t little = 0;

    if (bytes)
        memcpy(&little, bytes, size);
    return le64toh(little);
}

static Slice take_slice(Cursor *cursor)
{
    size_t size = take_number(cursor, 4);
    const uint8_t *bytes = take(cursor, size + 1);

    cursor->has_failed |= !bytes || bytes[size] != '\0';
    return cursor->has_failed ? (Slice){"", 0} : (Slice){bytes, size};
}

static const char *take_text(Cursor *cursor)
{
    Slice text = take_slice(cursor);

    cursor->has_failed |= strlen(text.data) != text.size;
    return text.data;
}

static Cursor cursor_at(Slice head)
{
    return (Cursor){head.data, head.size, false};
}

void frame_prefix_encode(FrameKind kind, size_t head_size, uint8_t ret[FRAME_PREFIX_BYTES])
{
    uint32_t little = htole32((uint32_t)head_size);

    assert(head_size <= HEAD_BYTES_MAX);
    memcpy(ret, (uint8_t[]){'g', 'p', kind, 0}, 4);
    memcpy(ret + 4, &little, 4);
}

bool frame_prefix_decode(const uint8_t prefix[FRAME_PREFIX_BYTES], FrameKind *ret_kind, size_t *ret_head_size)
{
    *ret_kind = prefix[2];
    *ret_head_size = take_number(&(Cursor){prefix + 4, 4, false}, 4);
    return prefix[0] == 'g' && prefix[1] == 'p' && *ret_head_size <= HEAD_BYTES_MAX;
}

void greeting_encode(const Greeting *greeting, Buffer *head)
{
    put_number(head, greeting->oldest_version, 2);
    put_number(head, greeting->newest_version, 2);
    put_number(head, greeting->nonce, 8);
    put_number(head, greeting->instance, 8);
    put_text(head, greeting->name);
    put_text(head, greeting->upstream);
    put_text(head, greeting->account);
    put_text(head, greeting->zone);
}

bool greeting_decode(Slice head, Greeting *ret)
{
    Cursor cursor = cursor_at(head);

    ret->oldest_version = take_number(&cursor, 2);
    ret->newest_version = take_number(&cursor, 2);
    ret->nonce = take_number(&cursor, 8);
    ret->instance = take_number(&cursor, 8);
    ret->name = take_text(&cursor);
    ret->upstream = take_text(&cursor);
    ret->account = take_text(&cursor);
    ret->zone = take_text(&cursor);
    return !cursor.has_failed && *ret->name && !has_control_bytes(ret->name) && utf8_is_valid(ret->name) &&
           !has_control_bytes(ret->zone) && utf8_is_valid(ret->zone);
}

bool peer_key_is_valid(const char *key)
{
    size_t bucket_length = strspn(key, BUCKET_CHARACTERS);

    return bucket_length > 0 && key[bucket_length] == '/' && key[bucket_length + 1] != '\0' && !strpbrk(key, "\r\n") &&
           strlen(key) <= KEY_BYTES_MAX;
}

/* The protocol's own numbers, so that the enums may change. */
static const CallKind call_kinds[] = {CALL_HEAD, CALL_BYTES, CALL_RESOURCE};
static const Priority priorities[] = {PRIORITY_DEMAND, PRIORITY_AHEAD, PRIORITY_GUESS, PRIORITY_BACKGROUND};

#define INDEX_IN(array, value)                                           \
    ({                                                                   \
        size_t index_ = 0;                                               \
        while (index_ < ELEMENTSOF(array) && (array)[index_] != (value)) \
            index_++;                                                    \
        index_;                                                          \
    })

void question_encode(const PeerQuestion *question, Buffer *head)
{
    const AgeLimit *limit = &question->age_limit;
    const uint64_t numbers[] = {question->generation,        question->offset,    question->length,
                                question->lead_bytes,        limit->max_age,      limit->known_generation,
                                limit->known_metageneration, limit->known_max_age};

    put_number(head, INDEX_IN(call_kinds, question->kind), 1);
    put_number(head, question->role, 1);
    put_number(head, INDEX_IN(priorities, question->priority), 1);
    put_number(head, question->is_stat | question->full_projection << 1 | question->needs_no_check << 2, 1);
    for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
        put_number(head, numbers[i], 8);
    put_text(head, question->key);
}

static bool has_valid_range(const PeerQuestion *question)
{
    if (question->kind != CALL_BYTES)
        return question->offset == 0 && question->length == 0;
    return question->offset <= INT64_MAX && question->length > 0 &&
           question->length <= STRIPE_BYTES - question->offset % STRIPE_BYTES;
}

bool question_decode(Slice head, PeerQuestion *ret)
{
    Cursor cursor = cursor_at(head);
    uint64_t kind = take_number(&cursor, 1), role = take_number(&cursor, 1), priority = take_number(&cursor, 1);
    uint64_t flags = take_number(&cursor, 1);
    AgeLimit *limit = &ret->age_limit;
    uint64_t *numbers[] = {&ret->generation,
                           &ret->offset,
                           &ret->length,
                           &ret->lead_bytes,
                           &limit->max_age,
                           &limit->known_generation,
                           &limit->known_metageneration,
                           &limit->known_max_age};

    if (kind >= ELEMENTSOF(call_kinds) || role >= ROLE_COUNT || priority >= ELEMENTSOF(priorities))
        return false;
    *ret = (PeerQuestion){
        call_kinds[kind],           role, priorities[priority], .is_stat = flags & 1, .full_projection = flags & 2,
        .needs_no_check = flags & 4};
    for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
        *numbers[i] = take_number(&cursor, 8);
    ret->key = take_text(&cursor);
    return !cursor.has_failed && peer_key_is_valid(ret->key) && has_valid_range(ret) && ret->generation <= INT64_MAX &&
           ret->lead_bytes <= INT64_MAX && (ret->generation != 0 || !ret->needs_no_check);
}

void answer_encode(const Answer *answer, Buffer *head)
{
    const ObjectInfo *info = &answer->info;

    put_number(head, info->has_crc32c | info->may_grow << 1 | answer->is_volatile << 2, 1);
    put_number(head, info->crc32c, 4);
    put_number(head, info->generation, 8);
    put_number(head, info->metageneration, 8);
    put_number(head, info->size, 8);
    put_number(head, answer->age, 8);
    put_slice(head, answer->blob);
}

bool answer_decode(Slice head, Answer *ret)
{
    Cursor cursor = cursor_at(head);
    uint64_t flags = take_number(&cursor, 1);
    ObjectInfo *info = &ret->info;

    *ret = (Answer){.info = {.has_crc32c = flags & 1, .may_grow = flags & 2}, .is_volatile = flags & 4};
    info->crc32c = take_number(&cursor, 4);
    info->generation = take_number(&cursor, 8);
    info->metageneration = take_number(&cursor, 8);
    info->size = take_number(&cursor, 8);
    ret->age = take_number(&cursor, 8);
    ret->blob = take_slice(&cursor);
    return !cursor.has_failed && info->generation != 0 && info->generation <= INT64_MAX && info->size <= INT64_MAX &&
           ret->blob.size > 0;
}

void data_head_encode(const DataHead *data, Buffer *head)
{
    put_number(head, data->size, 4);
    for (size_t i = 0; i < chunk_count(data->size); i++)
        put_number(head, data->chunk_crcs[i], 4);
}

bool data_head_decode(Slice head, DataHead *ret)
{
    Cursor cursor = cursor_at(head);

    ret->size = take_number(&cursor, 4);
    if (ret->size == 0 || ret->size > BLOCK_BYTES)
        return false;
    for (size_t i = 0; i < chunk_count(ret->size); i++)
        ret->chunk_crcs[i] = take_number(&cursor, 4);
    return !cursor.has_failed;
}

void message_encode(const Message *message, Buffer *head)
{
    put_text(head, message->topic);
    put_slice(head, message->body);
}

bool message_decode(Slice head, Message *ret)
{
    Cursor cursor = cursor_at(head);

    ret->topic = take_text(&cursor);
    ret->body = take_slice(&cursor);
    return !cursor.has_failed;
}
