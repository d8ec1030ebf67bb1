#include "cli/run/mounts.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/log.h"
#include "cli/mount.h"
#include "cli/run/mount_keeper.h"
#include "daemon/attach/socket.h"
#include "protocol/json.h"
#include "protocol/text.h"

typedef struct JobMount {
    char *root, *directory;
    int attachment;
} JobMount;

/* The last "=" ends the URL, since folders such as year=2026 are common in buckets. */
static char *parse_mount(Value value, void *field)
{
    bool has_url = strstr(value.text, "://");
    const char *equals = has_url ? strrchr(value.text, '=') : NULL;
    _cleanup_free_ char *url = equals ? xstrndup(value.text, (size_t)(equals - value.text)) : NULL;
    _cleanup_free_ char *root = NULL, *directory = NULL;
    const char *problem = NULL;

    if (has_url && (!equals || !equals[1]))
        problem = "the directory is missing";
    else if (has_url)
        problem = mount_root_parse(url, &root);
    if (problem)
        return xasprintf("\"%.200s\": %s; write gs://BUCKET/PREFIX=DIR", value.text, problem);

    char *fault = kind_read(&kind_directory, (Value){.text = equals ? equals + 1 : value.text}, &directory);
    if (fault)
        return fault;

    JobMount mount = {TAKE_PTR(root) ?: xstrdup(""), TAKE_PTR(directory), -1};
    ARRAY_APPEND((JobMounts *)field, mount);
    return NULL;
}

const Kind kind_job_mount = {.parse = parse_mount};

/* A path means one directory within a mount namespace. */
static char *name_socket(const char *path)
{
    struct stat namespace = {0};

    stat("/proc/self/ns/mnt", &namespace);
    return xasprintf(ATTACH_NAME_PREFIX "mount/%u/%jx", geteuid(),
                     (uintmax_t)hash64(path, strlen(path), namespace.st_ino));
}

/* NULL if the keeper has closed the connection instead. */
static json_t *await_message(int attachment)
{
    json_t *message = NULL;

    while (attach_receive(attachment, &message, NULL, 0) == -EAGAIN)
        poll(&(struct pollfd){attachment, POLLIN, 0}, 1, -1);
    return message;
}

static int check_greeting(const json_t *greeting, const MountOptions *options)
{
    const char *root = json_member_text(greeting, "root") ?: "", *daemon = json_member_text(greeting, "daemon") ?: "";

    if (streq(root, options->root) && streq(daemon, options->daemon))
        return 0;
    log_error("cannot mount on %s: gcscache run has gs://%s there already, from the daemon at %s", options->directory,
              root, daemon);
    return -EBUSY;
}

/* Returns -EAGAIN if it came upon a keeper that was ending. */
static int attach(JobMount *mount, const char *name, const MountOptions *options)
{
    _cleanup_(closep) int listener = attach_listen(name), attachment = attach_connect(name);
    bool is_first = listener >= 0;

    if (attachment == -ECONNREFUSED && listener == -EADDRINUSE)
        return -EAGAIN;

    int r = attachment < 0 ? attachment : attach_user(attachment) != geteuid() ? -EADDRINUSE : 0;
    if (r == 0 && is_first)
        r = mount_keeper_start(options, listener);
    if (r < 0) {
        log_error("cannot mount on %s: %s", options->directory, strerror(-r));
        return -EIO;
    }
    closep(&listener);

    json_auto_t *greeting = await_message(attachment);
    if (!greeting)
        return is_first ? -EIO : -EAGAIN;
    mount->attachment = attachment;
    attachment = -1;
    return check_greeting(greeting, options);
}

static int open_mount(JobMount *mount, const char *daemon)
{
    _cleanup_free_ char *path = realpath(mount->directory, NULL), *name = path ? name_socket(path) : NULL;
    const MountOptions options = mount_options(daemon, mount->root, path);
    int r;

    if (!path) {
        log_error("cannot mount on %s: %s", mount->directory, strerror(errno));
        return -ENOENT;
    }
    while ((r = attach(mount, name, &options)) == -EAGAIN)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return r;
}

int job_mounts_open(JobMounts *mounts, const char *url)
{
    if (mounts->count == 0)
        return 0;
    if (!url) {
        log_error("--mount needs the daemon, so the job has not been started");
        return -ENOTCONN;
    }

    const char *daemon = mount_daemon_of(url);
    int r = daemon ? 0 : -EINVAL;
    for (size_t i = 0; i < mounts->count && r == 0; i++)
        r = open_mount(&mounts->items[i], daemon);
    return r;
}

void job_mounts_clear(JobMounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        JobMount *mount = &mounts->items[i];

        if (mount->attachment >= 0 && shutdown(mount->attachment, SHUT_WR) == 0)
            json_decref(await_message(mount->attachment));
        closep(&mount->attachment);
        free(mount->root);
        free(mount->directory);
    }
    free(mounts->items);
    *mounts = (JobMounts){0};
}
