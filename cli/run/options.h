/* What `run` and `env` share: their flags, and finding a daemon that is already there. */
#pragma once
#include "cli/command.h"
#include "cli/remote.h"
#include "cli/variables.h"

#define JOB_FLAGS_HELP                                                                                     \
    DAEMON_FLAG_HELP "  --wait DURATION   Wait this long for the daemon to come up, such as 60s\n"         \
                     "  --require         Fail if the daemon is down, instead of leaving the job on GCS\n" \
                     "  --except LIBRARY  Leave one library on GCS: google-cloud-storage (Python, Go\n"    \
                     "                    and Node), gcsfs, pyarrow, tensorstore, object_store, gcloud,\n" \
                     "                    rclone, webdataset or gsutil. May be repeated\n"                 \
                     "  --grpc            Also redirect the gRPC clients of Go and C++, which then use\n"  \
                     "                    the daemon's credentials instead of their own\n"

/* The rows of a command's table of flags that fill its JobOptions. */
// clang-format off
#define JOB_FLAGS(options)                                \
    {"--daemon", &kind_text, &(options)->daemon},         \
    {"--wait", &kind_wait, &(options)->wait},             \
    {"--require", &kind_boolean, &(options)->require},    \
    {"--grpc", &kind_boolean, &(options)->grpc},          \
    {"--except", &kind_libraries, &(options)->except}
// clang-format on

typedef struct JobOptions {
    char *daemon;
    nsec_t wait;
    bool require;
    bool grpc;
    Libraries except;
    Arguments arguments;
} JobOptions;

void job_options_clear(JobOptions *options); /* Fits _cleanup_(). */

/* Waits for the daemon as the options say; see remote_wait() for expire. If it is up, sets *ret_url, which the caller
 * frees. If not, logs that, and plans the changes that leave the job on GCS. Returns PROCEED or an exit status. */
int job_find_daemon(const JobOptions *options, bool expire, char **ret_url, Variables *changes);

/* All that sends a job to the daemon at url. may_use_tls says that it runs on this machine, and sees this user's files.
 */
void job_plan_variables(const JobOptions *options, const char *url, bool may_use_tls, Variables *changes);
