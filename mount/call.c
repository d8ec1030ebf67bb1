#include "mount/call.h"

#include <inttypes.h>

#include "base/log.h"
#include "mount/requester.h"
#include "protocol/lease.h"

#define FIRST_PAUSE (10 * MILLISECOND)
#define PAUSE_MAX (500 * MILLISECOND)

static void format_request(const Operation *operation, const DaemonCall *call, Buffer *out)
{
    /* With gzip accepted, GCS sends an object as it is stored, which is the only form that has a size and ranges. */
    buffer_printf(out, "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: gcscache-mount\r\nAccept-Encoding: gzip\r\n",
                  call->method, call->target, connections_authority(operation->mount->connections));
    requester_append_header(operation, out);
    if (call->wants_lease)
        buffer_append_text(out, LEASE_HEADER ": yes\r\n");
    if (call->reads_all)
        buffer_append_text(out, READS_ALL_HEADER ": yes\r\n");
    if (call->length > 0)
        buffer_printf(out, "Range: bytes=%" PRIu64 "-%" PRIu64 "\r\n", call->offset, call->offset + call->length - 1);
    buffer_append_text(out, "\r\n");
}

bool response_reports_damage(const Response *response)
{
    return (response->status == 409 || response->status == 502) && strstr(response->body.data, "CRC32C");
}

static bool is_final(const Response *response)
{
    return (response->status < 500 && response->status != 408 && response->status != 429) ||
           response_reports_damage(response);
}

int call_daemon(const Operation *operation, const DaemonCall *call, Response *ret)
{
    _cleanup_(buffer_clear) Buffer request = {0};

    format_request(operation, call, &request);
    for (nsec_t pause = FIRST_PAUSE;; pause = MIN(2 * pause, PAUSE_MAX)) {
        int r = connections_exchange(operation, &request, call->may_pipe, ret);
        if (r == 0 ? is_final(ret) : r != -EIO)
            return r;

        _cleanup_free_ char *cause =
            r < 0 ? xasprintf("the daemon does not answer (%m)") : xasprintf("the daemon answers HTTP %d", ret->status);
        response_clear(ret);
        if (clock_now() - operation->started_at >= operation->mount->patience) {
            log_warning_limited("giving up on %s: %s", call->target, cause);
            return -EIO;
        }
        log_warning_limited("%s; readers wait", cause);
        nanosleep(&(struct timespec){.tv_nsec = (long)pause}, NULL);
        r = requester_check(operation);
        if (r < 0)
            return r;
    }
}
