#include "cli/warm/with_job.h"

#include "base/log.h"
#include "cli/warm/ask.h"
#include "daemon/service/warm/source.h"
#include "upstream/probe.h"

/* The daemon answers before it asks GCS anything. */
#define START_TIMEOUT SECOND

static char *parse_url(Value value, void *field)
{
    _cleanup_(source_clear) WarmSource source = {0};
    const char *problem = source_from_argument(value.text, &source);

    if (problem)
        return xasprintf("\"%.200s\": %s; write gs://BUCKET/PREFIX", value.text, problem);
    source_append_line(field, &source);
    return NULL;
}

const Kind kind_warm_url = {.parse = parse_url};

void warm_with_job(const char *url, const Buffer *sources)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_free_ char *target = xasprintf("%s/_gcscache/warm", url);

    if (sources->size == 0)
        return;
    if (probe_post(target, sources, START_TIMEOUT, &reply) < 0)
        log_warning("--warm: the daemon has not confirmed it (%s); the job starts anyway", reply.failure);
    else if (reply.status != 200) {
        json_auto_t *answer = json_loadb(reply.body.data ?: "", reply.body.size, 0, NULL);

        log_warning("--warm: the daemon refuses (HTTP %ld), and the job starts anyway. %s", reply.status,
                    text_in(json_object_get(answer, "error"), "message"));
    }
}
