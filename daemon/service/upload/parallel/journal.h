/* What the state directory keeps of an upload, in a directory of its own that the daemon holds locked:
 *
 *     staged    JSON: what to clean up in GCS, and the session's id. Written before each staged object's first part.
 *     parked    Only while a session is not in memory. A line of JSON, then the parts that GCS does not have.
 *
 * So a session outlives an orderly stop, and after a kill only its clean-up does. No token is kept.
 *
 * On the uploader's thread. Each call but the last needs the session's lock, and lets go of it while it uses the disk,
 * so that a disk that hangs stops no worker. */
#pragma once
#include "daemon/service/upload/parallel/state.h"

int journal_create(ParallelUpload *upload);
int journal_update(ParallelUpload *upload); /* For the next staged object. */
int journal_park(ParallelUpload *upload);
int journal_read_part(ParallelUpload *upload, StagedPart *part); /* The next of those parked. */
void journal_stop_reading(ParallelUpload *upload);
void journal_forget_parked(ParallelUpload *upload);

/* Removes the record, or leaves it for the next start. */
void journal_close(ParallelUpload *upload, bool removes);

/* Fills a new upload from the record of its id, and opens its session. Returns false if the record is not ours to
 * take. Unless the upload is parked then, it can only be cleaned up. */
bool journal_load(ParallelUpload *upload);
