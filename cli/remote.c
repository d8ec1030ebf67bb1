#include "cli/remote.h"

#include "base/log.h"
#include "daemon/attach/search.h"
#include "daemon/settings/kinds.h"
#include "protocol/text.h"
#include "upstream/probe.h"

#define CALL_TIMEOUT (5 * SECOND)
#define RETRY_PAUSE (100 * MILLISECOND)

char *remote_url_parse(const char *text)
{
    const char *secure = startswith_no_case(text, "https://");
    const char *authority = secure ?: startswith_no_case(text, "http://") ?: text;
    size_t host_length;
    const char *end = authority_scan(authority, &host_length);
    uint64_t port;

    if (parse_u64(text, &port))
        return port <= UINT16_MAX ? xasprintf("http://127.0.0.1:%s", text) : NULL;
    if (!end || end[strspn(end, "/")])
        return NULL;
    return xasprintf("%s://%.*s", secure ? "https" : "http", (int)(end - authority), authority);
}

/* Returns NULL if neither the flag nor the variable names one. */
static const char *named_address(const char *flag)
{
    const char *variable = getenv("STORAGE_EMULATOR_HOST");

    return flag ?: isempty(variable) || streq(variable, "default") ? NULL : variable;
}

char *remote_configured(const char *flag)
{
    const char *text = named_address(flag) ?: DEFAULT_PORT;
    char *url = remote_url_parse(text);

    if (!url)
        log_error("%s: \"%.200s\" is not the daemon's address; write one like http://127.0.0.1:" DEFAULT_PORT,
                  flag ? "--daemon" : "STORAGE_EMULATOR_HOST", text);
    return url;
}

bool remote_is_local(const char *url)
{
    ListenAddress at;

    return listen_address_parse(strstr(url, "://") + strlen("://"), &at) && address_is_loopback(&at.address);
}

static RemoteState call(const char *url, const char *method, const char *route, long wanted, char **ret_reason)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_free_ char *target = xasprintf("%s/_gcscache/%s", url, route);

    if (probe_call(method, target, CALL_TIMEOUT, &reply) < 0) {
        *ret_reason = xasprintf("the daemon does not answer at %s (%s)", url, reply.failure);
        return REMOTE_DOWN;
    }
    if (reply.status == wanted && streq(reply.body.data ?: "", wanted == 204 ? "" : "ok\n"))
        return REMOTE_UP;
    if (reply.status == 403 && strstr(reply.body.data ?: "", "allow-host")) {
        *ret_reason = xasprintf("the daemon at %s does not go by that name (see its allow-host setting)", url);
        return REMOTE_DOWN;
    }
    if (reply.status == 503) {
        *ret_reason = xasprintf("the daemon at %s is not ready (HTTP 503)", url);
        return REMOTE_DOWN;
    }
    *ret_reason = xasprintf("the server at %s is not gcscache (HTTP %ld for /_gcscache/%s)", url, reply.status, route);
    return REMOTE_FOREIGN;
}

RemoteState remote_wait(const char *url, nsec_t patience, bool expire, char **ret_reason)
{
    nsec_t deadline = clock_now() + patience;

    for (bool first = true;; first = false) {
        _cleanup_free_ char *reason = NULL;
        RemoteState state = call(url, "GET", "healthz", 200, &reason);

        if (state == REMOTE_UP && expire)
            state = call(url, "POST", "expire", 204, &reason);
        if (state != REMOTE_DOWN || clock_now() >= deadline) {
            *ret_reason = TAKE_PTR(reason);
            return state;
        }
        if (first)
            log_info("waiting for the daemon at %s", url);
        nanosleep(&(struct timespec){.tv_nsec = RETRY_PAUSE}, NULL);
    }
}

char *remote_find(const char *flag)
{
    _cleanup_(buffer_clear) Buffer shared = {0};
    _cleanup_free_ char *url = remote_configured(flag), *reason = NULL;
    size_t count = named_address(flag) ? 0 : attach_find_daemons(&shared);

    if (count == 0 || remote_wait(url, 0, false, &reason) != REMOTE_DOWN)
        return TAKE_PTR(url);
    if (count == 1)
        return remote_url_parse(shared.data);
    log_error("your jobs have daemons at %s; choose one with --daemon", shared.data);
    return NULL;
}
