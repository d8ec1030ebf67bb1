/* The uploads whose bytes are being kept, for those that take several requests, which any worker may serve.
 *
 * Thread-safe. An upload that is idle for long, or the idlest of too many, is forgotten, which costs only misses. */
#pragma once
#include "base/loop.h"
#include "cache/write/capture.h"

typedef struct UploadSessions UploadSessions;
typedef struct UploadSession UploadSession;

#define SESSION_IDLE_MAX (10 * MINUTE)

/* Both on the thread of that loop, which forgets the idle ones. */
UploadSessions *sessions_new(Loop *loop, nsec_t idle_max);
void sessions_free(UploadSessions *uploads); /* Once no request is under way. Accepts NULL. */

/* Both return a new reference. Without an id the upload is not listed. */
UploadSession *session_open(UploadSessions *uploads, const char *key, const char *id);
UploadSession *session_find(UploadSessions *uploads, const char *key, const char *id); /* Or NULL. */

/* Gives up a reference. The upload is idle from then on. Accepts NULL. */
void session_leave(UploadSession *session);

/* Passes over bytes that it has had already, and those beyond a gap. */
void session_write(UploadSession *session, Lane *lane, uint64_t offset, const void *data, size_t size);

/* Takes over an ended part, in place of any with that number. */
void session_set_part(UploadSession *session, uint32_t number, UploadCapture *part);

/* Ends it. Returns whether the bytes were kept, which they are only if they are those of the committed object. */
bool session_close(UploadSession *session, Lane *lane, const ObjectInfo *committed /* or NULL */);
