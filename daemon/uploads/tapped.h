/* The uploads whose bytes are being kept, for those that take several requests, which any worker may serve.
 *
 * Thread-safe. An upload that is idle for long, or the idlest of too many, is forgotten, which costs only misses. */
#pragma once
#include "base/loop.h"
#include "cache/write/intake.h"

typedef struct TappedUploads TappedUploads;
typedef struct Tapped Tapped;

#define TAPPED_LONGEST_IDLE (10 * MINUTE)

/* Both on the thread of that loop, which forgets the idle ones. */
TappedUploads *tapped_uploads_new(Loop *loop, nsec_t longest_idle);
void tapped_uploads_free(TappedUploads *uploads); /* Once no request is under way. Accepts NULL. */

/* Both return a new reference. Without an id the upload is not listed. */
Tapped *tapped_open(TappedUploads *uploads, const char *key, const char *id);
Tapped *tapped_find(TappedUploads *uploads, const char *key, const char *id); /* Or NULL. */

/* Gives up a reference. The upload is idle from then on. Accepts NULL. */
void tapped_leave(Tapped *tapped);

/* Passes over bytes that it has had already, and those beyond a gap. */
void tapped_write(Tapped *tapped, Lane *lane, uint64_t offset, const void *data, size_t size);

/* Takes over an ended part, in place of any with that number. */
void tapped_set_part(Tapped *tapped, uint32_t number, Intake *part);

/* Ends it. Returns whether the bytes were kept, which they are only if they are those of the committed object. */
bool tapped_close(Tapped *tapped, Lane *lane, const ObjectInfo *committed /* or NULL */);
