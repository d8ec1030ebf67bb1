/* An Intake keeps the bytes of one upload as they pass, so that reading the object back downloads nothing.
 *
 * It never waits and never fails. Short of memory or disk it skips blocks, which a read then fetches as usual. Nothing
 * is served until the origin has described the object to a reader, with the same generation, size and CRC32C.
 *
 * One thread at a time may use it, each passing its own lane. Free every Intake before cache_close(). */
#pragma once
#include "cache/cache.h"

typedef struct Intake Intake;

/* For "bucket/name", or for one part of it whose offset is not known yet. */
Intake *intake_new(Lane *lane, const char *key);
Intake *intake_new_part(Lane *lane, const char *key);

/* Drops the bytes unless they were published. Any thread may call it. Accepts NULL; returns NULL. */
Intake *intake_free(Intake *intake);
DEFINE_CLEANUP(Intake *, intake_free)

/* Takes the bytes that follow those it has. Between calls it may hold one block of RAM. */
void intake_append(Intake *intake, Lane *lane, const void *data, size_t size);
uint64_t intake_size(const Intake *intake);

/* The part has all its bytes, and lets go of its RAM. */
void intake_end_part(Intake *part, Lane *lane);

/* The origin has committed the object. Returns false, and keeps nothing, unless it has a generation, and the size and
 * CRC32C of the bytes taken. Call it before cache_write_end(); only intake_free() may follow. */
bool intake_publish(Intake *intake, Lane *lane, const ObjectInfo *committed);

/* The same for ended parts, in order. Only those that begin at a whole number of MiB are kept. */
bool intake_publish_parts(Intake *const *parts, size_t count, Lane *lane, const ObjectInfo *committed);
