/* Which names a request may change, and which buckets it touches. Told from the request alone, since the reply may
 * be trimmed or never come. When in doubt, the answer is too wide rather than too narrow. */
#pragma once
#include "protocol/limits.h"
#include "protocol/request.h"

typedef struct Change {
    char *key;           /* "bucket/name", or for a prefix "bucket/" or "bucket/folder/". */
    bool is_prefix;      /* Stands for every key that begins so. */
    bool outlasts_reply; /* GCS goes on with it after answering. */
    bool removes;        /* If it succeeds, the name is probably gone. Never for a prefix. */
} Change;

/* A zeroed Changes is empty. */
typedef struct Changes {
    Change *items;
    size_t count;

    char **buckets; /* Each one that is read or written, once. */
    size_t bucket_count;
    bool has_unclear_bucket;    /* It touches one that cannot be told. */
    bool has_call_on_no_bucket; /* It, or a call in its batch, is on a project instead. */
    bool only_reads;            /* As in Request, but true also for a batch of reads. */

    bool opens_session; /* The reply's Location needs links_rewrite_location(). */
    char *session_name; /* What to pass to that, or NULL. */

    Refusal refusal;
} Changes;

typedef enum ChangesResult {
    CHANGES_KNOWN,
    CHANGES_NEED_BODY, /* Call again with more. Never when the body is complete or past a limit. */
    CHANGES_REFUSED,   /* Do not forward it; see refusal. */
} ChangesResult;

/* Works for any request. The body is all that has arrived so far, and may be NULL if that is nothing; a batch always
 * needs all of it. Replaces what changes held. */
ChangesResult changes_find(const Request *request, const char *body, size_t size, bool is_complete, Changes *changes);

/* Frees everything and leaves it empty. Fits _cleanup_(). */
void changes_clear(Changes *changes);
