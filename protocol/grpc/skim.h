/* A Skimmer follows a stream of messages that passes in pieces, and keeps an outline of the present one: the message
 * without the field that carries an object's data. So a relay knows what it carries, and never holds a large message.
 */
#pragma once
#include "protocol/grpc/wire.h"

typedef enum SkimEvent {
    SKIM_MORE,    /* The input is used up. */
    SKIM_CONTENT, /* Some bytes of field 1 within the data field. The outline has the fields before that. */
    SKIM_OUTLINE, /* The outline is whole, until the next call. */
    SKIM_COMPRESSED,
    SKIM_TOO_LARGE, /* The outline would pass LIMIT_METADATA_BYTES. */
    SKIM_MALFORMED,
} SkimEvent;

/* The rest starts zeroed. Whoever is done with it clears the outline. */
typedef struct Skimmer {
    uint32_t data_field; /* Or 0. */
    bool is_list;        /* Each field gets an outline of its own. */

    Buffer outline;
    bool is_outline_whole;
    bool is_in_message;
    uint8_t head[16]; /* A message's prefix, or a field's tag and varint, as far as it has come. */
    size_t head_size;
    uint64_t message_left, data_left, value_left;
    bool value_is_content;
} Skimmer;

/* Moves the input past what it has used. Nothing may follow one of the last three events. */
SkimEvent skim_next(Skimmer *skimmer, Slice *input, Slice *ret_content);

static inline bool skimmer_is_between_messages(const Skimmer *skimmer)
{
    return !skimmer->is_in_message && skimmer->head_size == 0;
}
