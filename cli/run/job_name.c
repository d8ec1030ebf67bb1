#include "cli/run/job_name.h"

#include <jansson.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/remote.h"
#include "cli/run/launchers.h"
#include "daemon/service/usage/process.h"
#include "protocol/text.h"
#include "protocol/url.h"
#include "upstream/probe.h"

#define CALL_TIMEOUT (5 * SECOND)

static char *parse_name(Value value, void *field)
{
    if (!job_name_is_valid(value.text))
        return xstrdup("a job's name must be " JOB_NAME_RULE);
    free(*(char **)field);
    *(char **)field = xstrdup(value.text);
    return NULL;
}

const Kind kind_job_name = {.parse = parse_name};

static uint64_t number_from(const char *variable)
{
    uint64_t number;

    return parse_u64(getenv(variable), &number) ? number : 0;
}

/* Slurm's count, or that of torchrun or Open MPI. */
static uint64_t count_nodes(void)
{
    uint64_t ranks = number_from("WORLD_SIZE") ?: number_from("OMPI_COMM_WORLD_SIZE");
    uint64_t local_ranks = number_from("LOCAL_WORLD_SIZE") ?: number_from("OMPI_COMM_WORLD_LOCAL_SIZE");

    return number_from("SLURM_JOB_NUM_NODES") ?: number_from("PET_NNODES") ?: local_ranks ? ranks / local_ranks : 0;
}

bool job_may_span_nodes(char *const *command)
{
    return launcher_spans_nodes(command) || (number_from("SLURM_JOB_NUM_NODES") > 1 && !getenv("SLURM_STEP_ID"));
}

/* NULL unless a scheduler has named the job. */
static char *name_by_scheduler(void)
{
    if (number_from("SLURM_JOB_ID") > 0)
        return xasprintf(SLURM_JOB_PREFIX "%s", getenv("SLURM_JOB_ID"));
    if (getenv("KUBERNETES_SERVICE_HOST") && !isempty(getenv("HOSTNAME")))
        return xstrdup(getenv("HOSTNAME"));
    return NULL;
}

/* Most jobs are `python` or `torchrun`, and their script or module says more. */
static char *name_by_command(char *const *command)
{
    assert(command[0]);
    for (char *const *word = command; *word; word++) {
        const char *extension = strrchr(*word, '.');

        if (**word != '-' && extension && is_one_of(extension, ".py .sh") && !strpbrk(*word, " \n="))
            return xstrdup(basename(*word));
        if (streq(*word, "-m") && word[1] && startswith(basename(command[0]), "python") &&
            !startswith(word[1], "torch.distributed."))
            return xstrdup(word[1]);
    }
    return xstrdup(basename(command[0]));
}

/* Between two characters of UTF-8. */
static void cut_text(char *text, size_t most_bytes)
{
    size_t length = strnlen(text, most_bytes);

    while (length > 0 && ((unsigned char)text[length] & 0xc0) == 0x80)
        length--;
    text[length] = '\0';
}

static void append_registration(Buffer *target, const char *name, char *const *command)
{
    _cleanup_free_ char *chosen = name ? xstrdup(name) : name_by_scheduler();

    /* The ranks of one job share its name, but two runs of one script are two jobs. */
    bool is_unique = !chosen && !getenv("LOCAL_RANK") && !getenv("OMPI_COMM_WORLD_RANK");
    if (!chosen)
        chosen = name_by_command(command);
    cut_text(chosen, JOB_NAME_MAX - (is_unique ? strlen("#99") : 0));
    buffer_printf(target, "?pid=%d&pid_namespace=%ju&nodes=%ju%s&name=", getpid(), (uintmax_t)pid_namespace(),
                  (uintmax_t)count_nodes(), is_unique ? "&unique" : "");
    url_append_encoded(target, job_name_is_valid(chosen) ? chosen : "job");
}

/* Behind a tunnel, for one, the port is not on this machine. */
static char *reachable_url(const char *url, int port)
{
    _cleanup_free_ char *own = xasprintf("http://127.0.0.1:%d", port), *reason = NULL;

    return port > 0 && remote_wait(own, 0, false, &reason) == REMOTE_UP ? TAKE_PTR(own) : xstrdup(url);
}

NamedJob job_name_register(const char *url, const char *name, char *const *command, bool spans_nodes)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_(buffer_clear) Buffer target = {0};
    const char *given, *user;
    int port;

    buffer_printf(&target, "%s/_gcscache/jobs", url);
    if (!spans_nodes)
        append_registration(&target, name, command);
    probe_call("POST", target.data, CALL_TIMEOUT, &reply);

    json_auto_t *answer = json_loadb(reply.body.data ?: "", reply.body.size, 0, NULL);
    if (json_unpack(answer, "{s:s, s:s, s:i}", "name", &given, "user", &user, "port", &port) < 0)
        return (NamedJob){.url = xstrdup(url)};
    if (name && !streq(name, given))
        log_warning("--name has no effect, because %s",
                    spans_nodes ? "the job may start tasks on other nodes; wrap each task instead"
                                : "the daemon cannot tell this job from others; use loopback, or see its log");
    return (NamedJob){xstrdup(given), xstrdup(user), reachable_url(url, port), clock_now()};
}

void named_job_clear(NamedJob *job)
{
    free(job->name);
    free(job->user);
    free(job->url);
}
