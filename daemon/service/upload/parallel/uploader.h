/* The thread that runs all parallel uploads, so that one goes on between its client's requests and after them.
 * It hands their parts to as many senders as there are workers. Unlike a worker it may wait for the state directory. */
#pragma once
#include "daemon/service/service.h"

typedef struct Uploader Uploader;
typedef struct ParallelUpload ParallelUpload;

/* Takes up what an earlier run has left: sessions to resume, and parts to clean up. */
Uploader *uploader_start(Service *service);

/* Has its thread look at the upload. Under the session's lock. */
void uploader_schedule(ParallelUpload *upload);

/* Requests that wait for an upload, and all later ones, are told to try again. */
void uploader_halt(Uploader *uploader);

/* Once no request is left, and before cache_close(). Saves the sessions that are open. */
void uploader_stop(Uploader *uploader);
