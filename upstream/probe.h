/* One blocking HTTP call to the daemon, for the commands. It uses no proxy and no credentials. Not thread-safe. */
#pragma once
#include "base/buffer.h"
#include "base/clock.h"

typedef struct ProbeReply {
    long status;
    Buffer body;
    char failure[256]; /* Why no reply came. */
} ProbeReply;

/* Sends no body. Returns 0 for a reply of any status, and -EIO if none came in time or it was too large.
 * Either way the caller clears *reply, which starts zeroed. */
int probe_call(const char *method, const char *url, nsec_t timeout, ProbeReply *reply);
void probe_reply_clear(ProbeReply *reply); /* Fits _cleanup_(). */

/* The same, for a POST of text. */
int probe_post(const char *url, const Buffer *body, nsec_t timeout, ProbeReply *reply);

/* The same for a path under /computeMetadata/v1/ on the VM's metadata server. */
int probe_metadata(const char *path, nsec_t timeout, ProbeReply *reply);

/* The VM's zone, such as us-central1-a, or NULL. Asks nobody unless this is a VM. The caller frees it. */
char *probe_zone(void);
