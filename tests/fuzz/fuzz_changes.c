/* The bodies of writes: uploads, compose, forms, multi-delete and batches. */
#include "protocol/changes.h"
#include "protocol/links.h"
#include "protocol/upload.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/message.h"

static bool covers(const Changes *changes, const Change *change)
{
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].is_prefix ? startswith(change->key, changes->items[i].key) != NULL
                                        : streq(change->key, changes->items[i].key))
            return true;
    return false;
}

static void assert_covers_all(const Changes *changes, const Changes *others)
{
    for (size_t i = 0; i < others->count; i++)
        assert(covers(changes, &others->items[i]));
}

/* Otherwise a write could get past allow-bucket. */
static void assert_buckets_are_listed(const Changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        const char *rest = NULL;

        for (size_t j = 0; j < changes->bucket_count && !(rest && *rest == '/'); j++)
            rest = startswith(changes->items[i].key, changes->buckets[j]);
        assert(rest && *rest == '/' && !changes->only_reads);
    }
}

/* However the body is cut on its way in, no name is lost. */
static void check_beginning(const Request *request, const Message *message, size_t size, const Changes *whole)
{
    _cleanup_(changes_clear) Changes early = {0};
    _cleanup_free_ char *copy = memcpy(xmalloc(MAX(size, 1)), message->body, size);

    if (changes_find(request, copy, size, false, &early) == CHANGES_KNOWN)
        assert_covers_all(&early, whole);
}

static void check_rewritten_batch(const Request *request, const Message *message, const Changes *as_sent)
{
    _cleanup_(changes_clear) Changes forwarded = {0};
    _cleanup_(buffer_clear) Buffer body = {0};

    links_rewrite_batch_request(request_header(request, "Content-Type"), message->body, message->body_size, &body);
    if (changes_find(request, body.data, body.size, true, &forwarded) == CHANGES_KNOWN)
        assert_covers_all(as_sent, &forwarded);
}

static void gather(void *bytes, uint64_t offset, const void *data, size_t size)
{
    buffer_append(bytes, data, size);
}

static bool read_payload(const Request *request, const Message *message, size_t piece, Buffer *bytes)
{
    _cleanup_(payload_clear) Payload payload;
    Upload upload = upload_describe(request);

    payload_begin(&payload, request, &upload, gather, bytes);
    for (size_t done = 0; done < message->body_size; done += piece)
        payload_add(&payload, message->body + done, MIN(piece, message->body_size - done));

    bool is_sound = payload_end(&payload);
    assert(payload.offset == upload.offset + bytes->size);
    return is_sound;
}

/* The payload does not depend on how the body is cut. */
static void check_payload(const Request *request, const Message *message)
{
    _cleanup_(buffer_clear) Buffer at_once = {0}, in_pieces = {0};

    assert(read_payload(request, message, message->body_size, &at_once) ==
           read_payload(request, message, 1 + message->body_size % 61, &in_pieces));
    assert(slice_equal((Slice){at_once.data, at_once.size}, (Slice){in_pieces.data, in_pieces.size}));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(message_clear) Message message = message_read(data, size);
    _cleanup_(request_freep) Request *request =
        request_parse(message.first_word, message.rest_of_line, message.headers.items, message.headers.count);
    _cleanup_(changes_clear) Changes changes = {0};
    ChangesResult result = changes_find(request, message.body, message.body_size, true, &changes);

    assert(result != CHANGES_NEED_BODY);
    if (result == CHANGES_REFUSED) {
        assert(changes.refusal.status >= 400 && changes.refusal.message);
        return 0;
    }
    assert_buckets_are_listed(&changes);
    check_payload(request, &message);
    for (size_t quarters = 0; quarters <= 4; quarters++)
        check_beginning(request, &message, message.body_size * quarters / 4, &changes);
    if (request->route == ROUTE_BATCH)
        check_rewritten_batch(request, &message, &changes);
    return 0;
}
