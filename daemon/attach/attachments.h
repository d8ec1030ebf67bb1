/* The daemon's side of the attach socket: a daemon of `run --serve` greets its jobs, logs to the oldest one's standard
 * streams, and stops once the last has ended. On the main thread only. */
#pragma once
#include "base/loop.h"
#include "daemon/service/usage/access_log.h"
#include "daemon/settings/settings.h"

typedef struct Attachments Attachments;

/* Returns NULL for a daemon that `run --serve` did not start. The other functions accept that. */
Attachments *attachments_start(Loop *loop, const Settings *settings, AccessLog *access_log);

bool attachments_have_ended(const Attachments *attachments);

/* Greets no more jobs: those that come wait for the next daemon. Call it before the clients' listener is closed. */
void attachments_stop(Attachments *attachments);

/* Tells the jobs that this daemon is gone. Call it once the cache is closed. */
void attachments_free(Attachments *attachments);
