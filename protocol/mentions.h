/* Mentions: what any reply to a read tells its client about objects' versions, however little that is.
 *
 * A client that has learnt of a new version, say its size from an XML listing, must not then get the old one's bytes.
 * So the replies that the cache cannot keep are still searched for mentions on their way through. */
#pragma once

#include "protocol/changes.h"

#define MENTION_SIZE_UNKNOWN UINT64_MAX

/* Lasts only for the call. */
typedef struct Mention {
    const char *key;                     /* "bucket/name" */
    uint64_t generation, metageneration; /* 0 if not told. */
    uint64_t size;
    bool is_vague; /* It has no generation, but tells something else that cannot be compared, such as a time. */
} Mention;

typedef void (*MentionVisitor)(void *context, const Mention *mention);
typedef struct MentionScanner MentionScanner;

/* Whether the body of the reply lists or describes objects. */
bool mentions_may_be_in_body(const Request *request);

/* Visits what the status and the headers tell. Returns NULL if the body can tell nothing more.
 * The request must outlive the scanner, and so must the changes, which only a batch needs. */
MentionScanner *mention_scanner_new(const Request *request, const Changes *changes, int status, const Headers *headers,
                                    MentionVisitor visit, void *context);
/* Takes the body in pieces, and visits each object once its description is whole. Both accept NULL. */
void mention_scan(MentionScanner *scanner, const char *body, size_t size);
void mention_scanner_free(MentionScanner *scanner);
