/* A call to the daemon, repeated through its restarts and through outages of GCS. */
#pragma once
#include "mount/connection.h"

typedef struct DaemonCall {
    const char *method;
    const char *target;
    bool wants_lease, reads_all, may_pipe;
    uint64_t offset, length; /* A range, unless the length is 0. */
} DaemonCall;

/* Returns 0 with a response that it is no use repeating the call for. Fails with -EIO when the mount's patience has run
 * out, or with what requester_check() returns. */
int call_daemon(const Operation *operation, const DaemonCall *call, Response *ret);

/* Whether the daemon says that the object's bytes did not match GCS's checksum. */
bool response_reports_damage(const Response *response);
