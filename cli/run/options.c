#include "cli/run/options.h"

#include "base/log.h"

void job_options_clear(JobOptions *options)
{
    free(options->daemon);
    arguments_clear(&options->arguments);
}

int job_find_daemon(const JobOptions *options, bool expire, char **ret_url, Variables *changes)
{
    _cleanup_free_ char *url = remote_configured(options->daemon);
    _cleanup_free_ char *reason = NULL;

    if (!url)
        return EXIT_USAGE;

    RemoteState state = remote_wait(url, options->wait, expire, &reason);
    if (state == REMOTE_UP) {
        *ret_url = TAKE_PTR(url);
    } else if (options->require) {
        log_error("%s" REMOTE_ADVICE, reason);
        return EXIT_FAILURE;
    } else if (state == REMOTE_DOWN) {
        log_warning("%s; clients will use GCS directly, without the cache (gcscache run --serve needs no daemon)",
                    reason);
        variables_plan(url, LIBRARIES_ALL, changes);
    } else {
        /* A job that was meant for an emulator must not be turned loose on GCS. */
        log_warning("%s; no variable is changed", reason);
    }
    return PROCEED;
}

void job_plan_variables(const JobOptions *options, const char *url, bool may_use_tls, Variables *changes)
{
    variables_plan(url, options->except, changes);
    if (may_use_tls)
        variables_plan_tls(url, options->except, changes);
    if (options->grpc)
        variables_plan_grpc(url, changes);
}
