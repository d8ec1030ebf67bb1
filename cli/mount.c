/* `mount`: shows a bucket as a directory, until it is told to stop. */
#include "cli/mount.h"

#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "daemon/service/usage/process.h"
#include "protocol/request.h"
#include "protocol/text.h"

#define DEFAULT_PATIENCE MINUTE

typedef struct Options {
    char *daemon, *root;
    nsec_t wait, patience;
    bool allow_other;
    Arguments arguments;
} Options;

static void options_clear(Options *options)
{
    free(options->daemon);
    free(options->root);
    arguments_clear(&options->arguments);
}

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache mount [FLAG...] [gs://BUCKET[/PREFIX]] DIR\n\n"
                            "Shows the objects as read-only files in DIR, through the daemon's cache. Without\n"
                            "a URL, DIR has every bucket by its name. Stays in the foreground until SIGTERM,\n"
                            "or until DIR is unmounted.\n\n"
                            "  --allow-other     Let every user read the files, with the daemon's identity\n"
                            "  --patience DURATION\n"
                            "                    How long a read waits for the daemon or GCS. Default: 60s\n"
                            "  --wait DURATION   Wait this long for the daemon to come up, such as 60s\n");
    buffer_append_text(out, DAEMON_FLAG_HELP);
}

MountOptions mount_options(const char *daemon, const char *root, const char *directory)
{
    return (MountOptions){daemon, root, directory, .patience = DEFAULT_PATIENCE, .describe_reader = process_describe};
}

const char *mount_root_parse(const char *url, char **ret)
{
    const char *text = startswith_no_case(url, "gs://");

    if (!text)
        return "it does not begin with gs://";

    size_t length = strlen(text);
    _cleanup_free_ char *root = xstrndup(text, length - (length > 0 && text[length - 1] == '/'));
    _cleanup_free_ char *bucket = xstrndup(root, strcspn(root, "/"));
    const char *slash = strchr(root, '/');
    if (!bucket_name_is_valid(bucket))
        return "the bucket's name is not valid";
    if (slash && !object_name_is_valid(slash + 1))
        return "no folder can have that name";
    *ret = TAKE_PTR(root);
    return NULL;
}

const char *mount_daemon_of(const char *url)
{
    const char *authority = startswith(url, "http://");

    if (!authority)
        log_error("a mount does not speak TLS to the daemon; write http:// in %s", url);
    return authority;
}

static int parse(char **arguments, Options *options)
{
    const TextList *words = &options->arguments.words;
    const CommandFlag flags[] = {
        {"--allow-other", &kind_boolean, &options->allow_other},
        {"--patience", &kind_wait, &options->patience},
        {"--wait", &kind_wait, &options->wait},
        {"--daemon", &kind_text, &options->daemon},
        {0},
    };
    int status = command_parse(&command_mount, flags, arguments, &options->arguments);
    const char *problem;

    if (status != PROCEED)
        return status;
    if (words->count == 0 || startswith_no_case(words->items[words->count - 1], "gs://"))
        log_error("the directory is missing: write gcscache mount gs://BUCKET DIR");
    else if (words->count > 2)
        log_error("unexpected argument \"%.200s\"; a mount has one URL and one directory", words->items[2]);
    else if (words->count == 2 && (problem = mount_root_parse(words->items[0], &options->root)))
        log_error("\"%.200s\": %s; write gs://BUCKET or gs://BUCKET/PREFIX", words->items[0], problem);
    else
        return PROCEED;
    return EXIT_USAGE;
}

static int serve_mount(const MountOptions *options)
{
    _cleanup_(mount_closep) Mount *mount = NULL;
    sigset_t endings = mount_ending_signals();

    if (mount_open(options, &mount) < 0)
        return EXIT_FAILURE;
    log_info("mounted %s%s on %s", *options->root ? "gs://" : "every bucket", options->root, options->directory);
    sd_notify(0, "READY=1");
    sigwait(&endings, &(int){0});
    return EXIT_SUCCESS;
}

static int run_mount(char **arguments)
{
    _cleanup_(options_clear) Options options = {.patience = DEFAULT_PATIENCE};
    _cleanup_free_ char *url = NULL, *reason = NULL;
    const TextList *words = &options.arguments.words;

    int status = parse(arguments, &options);
    if (status != PROCEED)
        return status;
    url = remote_find(options.daemon);

    const char *daemon = url ? mount_daemon_of(url) : NULL;
    if (!daemon)
        return EXIT_USAGE;
    if (remote_wait(url, options.wait, false, &reason) != REMOTE_UP) {
        log_error("%s" REMOTE_ADVICE, reason);
        return EXIT_FAILURE;
    }

    /* fusermount3 follows no symbolic link, and "." would go on meaning what is under the mount. */
    const char *directory = words->items[words->count - 1];
    _cleanup_free_ char *path = realpath(directory, NULL);
    MountOptions wanted = mount_options(daemon, options.root ?: "", path ?: directory);
    wanted.allow_other = options.allow_other;
    wanted.patience = options.patience;
    return serve_mount(&wanted);
}

const Command command_mount = {"mount", "Show a bucket as a read-only directory", describe, run_mount};
