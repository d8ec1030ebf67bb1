#include "cli/warm/ask.h"

#include "base/log.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "upstream/probe.h"

/* Pinning and evicting scan the index, which takes a while for many millions of objects. */
#define CHANGE_TIMEOUT (30 * MINUTE)
#define QUESTION_TIMEOUT (30 * SECOND)

int ask_find_daemon(const char *flag, nsec_t wait, char **ret_url)
{
    _cleanup_free_ char *url = remote_find(flag);
    _cleanup_free_ char *reason = NULL;

    if (!url)
        return EXIT_USAGE;
    if (remote_wait(url, wait, false, &reason) != REMOTE_UP) {
        log_error("%s" REMOTE_ADVICE, reason);
        return EXIT_FAILURE;
    }
    *ret_url = TAKE_PTR(url);
    return PROCEED;
}

json_t *ask(const char *url, const char *method, const char *route, const Buffer *body)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_free_ char *target = xasprintf("%s/_gcscache/%s", url, route);

    if ((body ? probe_post(target, body, CHANGE_TIMEOUT, &reply)
              : probe_call(method, target, QUESTION_TIMEOUT, &reply)) < 0) {
        log_error("the daemon does not answer at %s (%s)", url, reply.failure);
        return NULL;
    }

    json_auto_t *answer = json_loadb(reply.body.data ?: "", reply.body.size, 0, NULL);
    if (reply.status == 200 && json_is_object(answer))
        return TAKE_PTR(answer);

    const char *message = text_in(json_object_get(answer, "error"), "message");
    if (*message)
        log_error("%s", message);
    else
        log_error("the daemon at %s answers HTTP %ld", url, reply.status);
    return NULL;
}
