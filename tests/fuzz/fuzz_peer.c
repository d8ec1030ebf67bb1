/* What arrives on the peer port, and what a peer replies to a read. */
#include "tests/fuzz/fuzz.h"
#include "upstream/peer/read.h"

#define READ_START (BLOCK_BYTES - 8)
#define READ_BYTES 200

static Slice slice_of(const Buffer *buffer)
{
    return (Slice){buffer->data, buffer->size};
}

/* What is decoded is encoded to a head that means the same. */
#define CHECK_ROUND_TRIP(Type, name, head)                                            \
    do {                                                                              \
        _cleanup_(buffer_clear) Buffer first = {0}, second = {0};                     \
        Type value;                                                                   \
        if (!name##_decode(head, &value))                                             \
            break;                                                                    \
        name##_encode(&value, &first);                                                \
        assert(first.size <= (head).size && name##_decode(slice_of(&first), &value)); \
        name##_encode(&value, &second);                                               \
        assert(slice_equal(slice_of(&first), slice_of(&second)));                     \
    } while (0)

static void check_heads(Slice head)
{
    PeerQuestion question;

    CHECK_ROUND_TRIP(Greeting, greeting, head);
    CHECK_ROUND_TRIP(PeerQuestion, question, head);
    CHECK_ROUND_TRIP(Answer, answer, head);
    CHECK_ROUND_TRIP(DataHead, data_head, head);
    CHECK_ROUND_TRIP(Message, message, head);
    if (question_decode(head, &question) && question.length > 0)
        assert(stripe_at(question.offset) == stripe_at(question.offset + question.length - 1));
}

/* A stranger's bytes never make a frame. */
static void check_unsigned(Signer *signer, Slice bytes)
{
    Link link = {.signer = signer, .end = END_SERVING};
    Greeting greeting;

    buffer_append(&link.input, bytes.data, bytes.size);
    assert(link_take_greeting(&link, &greeting) <= 0);
    buffer_clear(&link.input);
}

/* A read across the end of a block. Each block is an allocation of its own, so that ASan sees an overrun. */
typedef struct Asker {
    Call call;
    uint8_t *blocks[2];
    uint64_t offset, end;
} Asker;

static uint64_t on_answer(Call *call, const Answer *answer)
{
    Asker *asker = CONTAINER_OF(call, Asker, call);

    assert(asker->end == 0 && answer->offset == READ_START && answer->length <= READ_BYTES);
    asker->end = answer->offset + answer->length;
    return answer->length;
}

static void *find_place(Call *call)
{
    Asker *asker = CONTAINER_OF(call, Asker, call);

    assert(asker->offset < asker->end);
    return asker->offset < BLOCK_BYTES ? asker->blocks[0] + (asker->offset - READ_START)
                                       : asker->blocks[1] + (asker->offset - BLOCK_BYTES);
}

static void on_data(Call *call, const void *data, size_t size)
{
    Asker *asker = CONTAINER_OF(call, Asker, call);

    assert(data == find_place(call) && size <= asker->end - asker->offset);
    asker->offset += size;
}

/* The script is a series of a kind, a size and that many bytes. Kind 0 is bytes outside any frame. */
static Buffer sign_script(Signer *signer, Slice script)
{
    Link link = {.signer = signer, .end = END_SERVING};

    for (const uint8_t *at = script.data, *end = at + script.size; end - at >= 2;) {
        Slice head = {at + 2, MIN(at[1], end - at - 2)};

        if (at[0] == 0)
            buffer_append(&link.output, head.data, head.size);
        else
            link_put_frame(&link, at[0], head);
        at += 2 + head.size;
    }
    return link.output;
}

static void check_reply(PeerClient *client, Signer *signer, Slice script)
{
    _cleanup_free_ uint8_t *first = xmalloc(BLOCK_BYTES - READ_START);
    _cleanup_free_ uint8_t *second = xmalloc(READ_START + READ_BYTES - BLOCK_BYTES);
    Asker asker = {{.kind = CALL_BYTES,
                    .key = "bucket/name",
                    .offset = READ_START,
                    .length = READ_BYTES,
                    .answered = on_answer,
                    .received = on_data,
                    .place = find_place},
                   {first, second},
                   .offset = READ_START};
    Link link = {.signer = signer, .end = END_ASKING, .input = sign_script(signer, script)};
    PeerRead read;

    peer_read_start(&read, client, &(Member){0}, ROLE_OWNER, &asker.call, NULL);
    read.request.receive(&read.request, &link);
    assert(read.outcome != PEER_COMPLETE || asker.offset == asker.end);
    peer_read_abandon(&read);
    buffer_clear(&link.input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Signer *signer;
    static PeerClient *client;
    Slice bytes = {size > 0 ? (const void *)data : "", size};

    if (!signer) {
        PeerSelf *self = peer_self_new("node", "upstream");

        peer_self_set_secrets(self, &(PeerSecrets){{"a secret that no input knows"}, 1});
        signer = signer_new(self);
        client = peer_client_new(loop_new(), &(PeerClientOptions){.self = self});
        peer_client_cancel(client); /* So that it connects to nothing. */
    }
    check_heads(bytes);
    check_unsigned(signer, bytes);
    check_reply(client, signer, bytes);
    return 0;
}
