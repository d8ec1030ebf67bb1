/* The peer protocol's frames, as bytes. Pure, and fuzzed.
 *
 *     "gp" | kind | 0 | size of the head | head | signature        and after a FRAME_DATA, its bytes
 *
 * Numbers are little-endian, and a text is its length, its bytes and a NUL. A head may be longer than its reader
 * expects, so a release can add fields without a new version. The greeting keeps its layout in every version.
 *
 * A connection opens with a greeting each way, and then carries one request at a time:
 *
 *     READ    -->  ANSWER, then DATA for each block; or REFUSAL, at any point
 *     MESSAGE -->  REPLY or REFUSAL
 *
 * Until its last frame, the asker may send PROMOTE, and the other end sends WAITING to show that it is alive. */
#pragma once
#include "base/buffer.h"
#include "cache/key.h"
#include "cache/origin.h"

/* A release speaks the version of the release before it too. */
#define PEER_VERSION_OLDEST 1
#define PEER_VERSION_NEWEST 1

#define FRAME_PREFIX_BYTES 8
#define SIGNATURE_BYTES 32
#define GREETING_BYTES_MAX (4 * KIB)
#define HEAD_BYTES_MAX (8 * MIB)
#define WAITING_INTERVAL (200 * MILLISECOND)

typedef enum FrameKind {
    FRAME_GREETING = 1,
    FRAME_READ,
    FRAME_PROMOTE,
    FRAME_ANSWER,
    FRAME_DATA,
    FRAME_REFUSAL,
    FRAME_WAITING,
    FRAME_MESSAGE,
    FRAME_REPLY, /* Its head is the reply's body. */
} FrameKind;

typedef struct Frame {
    FrameKind kind;
    Slice head;
} Frame;

/* The texts and slices of what is decoded point into the head. */

typedef struct Greeting {
    uint16_t oldest_version, newest_version;
    uint64_t nonce;    /* Of this connection. */
    uint64_t instance; /* Of this run of the daemon. */
    const char *name, *upstream;
    const char *account, *zone; /* Empty while they are not known. */
} Greeting;

typedef enum ReadRole {
    ROLE_OWNER,       /* Fetch what is missing from GCS. */
    ROLE_HOT_OWNER,   /* The same, however hot the stripe is: the asker has no relay to turn to. */
    ROLE_RELAY,       /* Fetch it as for a client. */
    ROLE_CACHED_ONLY, /* Fetch no bytes. */
    ROLE_COUNT,
} ReadRole;

/* As in a Call. The range lies within one stripe. */
typedef struct PeerQuestion {
    CallKind kind;
    ReadRole role;
    Priority priority;
    bool is_stat, full_projection, needs_no_check;
    const char *key;
    uint64_t generation, offset, length, lead_bytes;
    AgeLimit age_limit;
} PeerQuestion;

/* Announces bytes within one block. Each CRC32C runs on from the one before, as in a Location. */
typedef struct DataHead {
    uint32_t size;
    uint32_t chunk_crcs[CHUNKS_PER_BLOCK];
} DataHead;

typedef enum PeerRefusal {
    REFUSAL_DECLINED, /* For any reason but these two: the asker finds out from GCS. */
    REFUSAL_BUSY,
    REFUSAL_HOT,
} PeerRefusal;

typedef struct Message {
    const char *topic;
    Slice body;
} Message;

void frame_prefix_encode(FrameKind kind, size_t head_size, uint8_t ret[FRAME_PREFIX_BYTES]);
/* The kind may be one that this release does not know. */
bool frame_prefix_decode(const uint8_t prefix[FRAME_PREFIX_BYTES], FrameKind *ret_kind, size_t *ret_head_size);

/* Decoding fails for a head that is too short, or that says something impossible. */
void greeting_encode(const Greeting *greeting, Buffer *head);
bool greeting_decode(Slice head, Greeting *ret);
void question_encode(const PeerQuestion *question, Buffer *head);
bool question_decode(Slice head, PeerQuestion *ret);
void answer_encode(const Answer *answer, Buffer *head);
bool answer_decode(Slice head, Answer *ret);
void data_head_encode(const DataHead *data, Buffer *head);
bool data_head_decode(Slice head, DataHead *ret);
void message_encode(const Message *message, Buffer *head);
bool message_decode(Slice head, Message *ret);

/* The head of a REFUSAL is a PeerRefusal. That of a WAITING is 1 if the wait is for GCS. */
static inline uint8_t head_first_byte(Slice head)
{
    return head.size > 0 ? *(const uint8_t *)head.data : 0;
}

/* "bucket/name", with neither part empty, and no line break, which GCS allows in no name. */
bool peer_key_is_valid(const char *key);
