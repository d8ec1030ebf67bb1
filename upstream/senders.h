/* Threads that send buffered requests for one loop, so that encrypting their bodies is not limited to one core. Each
 * has its own connections, and starts when it is first needed.
 *
 * All calls are for the thread of that loop. A sender takes none of its caller's locks. */
#pragma once
#include "upstream/buffered_request.h"

typedef struct Senders Senders;
typedef struct Sending Sending;

Senders *senders_new(Loop *loop, size_t thread_count, const UpstreamOptions *options);

/* Once every sending has ended or been cancelled. The loop must not run again. */
void senders_free(Senders *senders);

/* As buffered_request_start(), on the thread that has least to do. The request is empty until its done() runs, on the
 * caller's loop. The result lasts until then. */
Sending *senders_start(Senders *senders, BufferedRequest *call);

/* Returns once the body is no longer read, which takes a pass of the sender's loop. Accepts NULL. */
void sending_cancel(Sending *sending);
