#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/log.h"
#include "mount/dead_mount.h"
#include "mount/guesses.h"
#include "mount/handshake.h"
#include "mount/nodes.h"
#include "mount/operations.h"
#include "mount/requester.h"
#include "mount/threads.h"

#define READ_AHEAD_KIB 1024

/* Kept until the process exits. fuse_session_destroy() would leak an interrupt that came after its request's reply. */
static struct fuse_session *volatile ended_session;

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    fuse_reply_statfs(request, &(struct statvfs){.f_bsize = 4096, .f_frsize = 4096, .f_namemax = NAME_MAX});
}

_printf_(2, 0) static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
    char line[1024];

    vsnprintf(line, sizeof(line), format, arguments);
    log_line((int)level, "%.*s", (int)strcspn(line, "\n"), line);
}

static int check_directory(const char *directory)
{
    _cleanup_free_ char *inside = xasprintf("%s/.", directory);
    struct statfs file_system;

    dead_mount_remove(directory);
    if (statfs(inside, &file_system) < 0)
        log_error("cannot mount on %s: %s", directory, strerror(errno));
    else if (file_system.f_type == FUSE_SUPER_MAGIC)
        log_error("cannot mount on %s: it is in a FUSE mount already", directory);
    else
        return 0;
    return -EINVAL;
}

/* Without patience, so that a mistake is reported at once. An outage of GCS is none. */
static int check_source(Mount *mount, const char *root)
{
    Operation operation = {mount, .started_at = clock_now()};

    int r = leases_catch_up(&operation);
    if (r < 0) {
        log_error("the daemon cannot serve a mount; restart it if it has been upgraded");
        return r;
    }

    _cleanup_free_ char *bucket = xstrndup(root, strcspn(root, "/"));
    r = *root ? folder_find(&operation, root, &(Lease){0}) : 0;
    if (r == -EACCES)
        log_error("cannot mount gs://%s: the daemon may not list it; gcscache doctor gs://%s says why", root, root);
    else if (r == -ENOENT && folder_find(&operation, bucket, &(Lease){0}) == -ENOENT)
        log_error("cannot mount gs://%s: there is no such bucket", root);
    else
        return 0;
    return r;
}

static struct fuse_session *new_session(Mount *mount, const MountOptions *options)
{
    static const struct fuse_lowlevel_ops operations = {.init = on_init,
                                                        .lookup = on_lookup,
                                                        .forget = on_forget,
                                                        .getattr = on_getattr,
                                                        .open = on_open,
                                                        .read = on_read,
                                                        .release = on_release,
                                                        .opendir = on_opendir,
                                                        .readdir = on_readdir,
                                                        .releasedir = on_releasedir,
                                                        .statfs = on_statfs};
    _cleanup_free_ char *source = xasprintf("fsname=gs://%s", options->root), *list = NULL;

    fuse_opt_add_opt(&list, "ro,nosuid,nodev,default_permissions,subtype=gcscache");
    fuse_opt_add_opt_escaped(&list, source);
    if (options->allow_other)
        fuse_opt_add_opt(&list, "allow_other");

    struct fuse_args arguments = FUSE_ARGS_INIT(3, ((char *[]){"gcscache", "-o", list, NULL}));
    struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof(operations), mount);
    fuse_opt_free_args(&arguments);
    return session;
}

/* Only root may. For others the kernel reads 128 KiB at a time. */
static void enlarge_read_ahead(dev_t device)
{
    _cleanup_free_ char *path = xasprintf("/sys/class/bdi/%u:%u/read_ahead_kb", major(device), minor(device));
    FILE *file = fopen(path, "we");

    if (file) {
        fprintf(file, "%d\n", READ_AHEAD_KIB);
        fclose(file);
    }
}

sigset_t mount_ending_signals(void)
{
    struct sigaction hangup;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);

    /* A blocked signal arrives even if it is ignored, as under nohup. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&signals, SIGHUP);
    return signals;
}

int mount_open(const MountOptions *options, Mount **ret)
{
    _cleanup_(mount_closep) Mount *mount = xnew(Mount);
    sigset_t endings = mount_ending_signals();
    struct stat root;

    *mount = (Mount){.connections = connections_new(options->daemon),
                     .guesses = guesses_new(),
                     .leases = leases_new(),
                     .nodes = nodes_new(options->root),
                     .requesters = requesters_new(options),
                     .started_at = time(NULL),
                     .owner = getuid(),
                     .group = getgid()};
    if (check_directory(options->directory) < 0 || check_source(mount, options->root) < 0)
        return -EINVAL;

    mount->patience = options->patience;
    raise_descriptor_limit(); /* Each read under way takes a socket and a pipe. */
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    mount->watcher = dead_mount_watch(options->directory);
    fuse_set_log_func(log_for_libfuse);
    mount->session = new_session(mount, options);
    if (!mount->session || fuse_session_mount(mount->session, options->directory) < 0 ||
        handshake(mount->session) < 0) {
        log_error("cannot mount on %s. That needs fusermount3 from the package fuse3, access to /dev/fuse, and the "
                  "right to write to the directory",
                  options->directory);
        return -EIO;
    }
    mount->threads = threads_start(mount);
    if (stat(options->directory, &root) == 0)
        enlarge_read_ahead(root.st_dev);
    *ret = TAKE_PTR(mount);
    return 0;
}

void mount_close(Mount *mount)
{
    if (!mount)
        return;
    threads_stop(mount->threads);
    if (mount->session) {
        fuse_session_unmount(mount->session);
        ended_session = mount->session;
    }
    dead_mount_unwatch(mount->watcher);
    nodes_free(mount->nodes);
    requesters_free(mount->requesters);
    free(mount->leases);
    free(mount->guesses);
    connections_free(mount->connections);
    free(mount);
}
