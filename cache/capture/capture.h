/* An UploadCapture keeps the bytes of one upload as they pass, so that reading the object back downloads nothing.
 *
 * It never waits and never fails. Short of memory or disk it skips blocks, which a read then fetches as usual. Nothing
 * is served until the origin has described the object to a reader, with the same generation, size and CRC32C.
 *
 * One thread at a time may use it, each passing its own worker. Free every UploadCapture before cache_close(). */
#pragma once
#include "cache/cache.h"

typedef struct UploadCapture UploadCapture;

/* For "bucket/name", or for one part of it whose offset is not known yet. */
UploadCapture *capture_new(CacheWorker *worker, const char *key);
UploadCapture *capture_new_part(CacheWorker *worker, const char *key);

/* Drops the bytes unless they were published. Any thread may call it. Accepts NULL; returns NULL. */
UploadCapture *capture_free(UploadCapture *capture);
DEFINE_CLEANUP(UploadCapture *, capture_free)

/* Takes the bytes that follow those it has. Between calls it may hold one block of RAM. */
void capture_append(UploadCapture *capture, CacheWorker *worker, const void *data, size_t size);

/* The part has all its bytes, and lets go of its RAM. */
void capture_end_part(UploadCapture *part, CacheWorker *worker);

/* The origin has committed the object. Returns false, and keeps nothing, unless it has a generation, and the size and
 * CRC32C of the bytes taken. Call it before cache_write_end(); only capture_free() may follow. */
bool capture_publish(UploadCapture *capture, CacheWorker *worker, const ObjectInfo *committed);

/* The same for ended parts, in order. Only those that begin at a whole number of MiB are kept. */
bool capture_publish_parts(UploadCapture *const *parts, size_t count, CacheWorker *worker, const ObjectInfo *committed);
