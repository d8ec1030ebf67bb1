/* One worker's way to GCS: a pool of connections, driven by the worker's loop. Everything runs on that loop.
 *
 * transfer.h sends one request; fetch.h repeats and hedges a read; download.h and buffered_get.h are its two kinds.
 * buffered_request.h repeats a write where that is safe, and senders.h runs it on another thread. */
#pragma once
#include "upstream/credentials.h"

typedef struct Upstream Upstream;

typedef struct UpstreamOptions {
    const char *url, *ca_file; /* The URL has no final slash; ca_file may be NULL. Both must outlive the Upstream. */
    Credentials *credentials;
    nsec_t stall_timeout;
    bool hedge;
    struct Scheduler *scheduler; /* Needed for fetch.h. */
} UpstreamOptions;

/* Once, before any thread starts. */
void upstream_initialize(void);

/* SIGPIPE must be ignored. */
Upstream *upstream_new(Loop *loop, const UpstreamOptions *options);

/* Everything under way, and everything started later, ends with -ECANCELED as the loop runs on. */
void upstream_cancel(Upstream *upstream);

/* Once every caller has had its end. If a token is still awaited, stops the credentials and runs the loop until they
 * let go. Accepts NULL. */
void upstream_free(Upstream *upstream);
