#include "cli/run/shared_daemon.h"

#include <inttypes.h>
#include <poll.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "cli/run/spawn.h"
#include "daemon/attach/socket.h"
#include "daemon/attach/terms.h"
#include "daemon/settings/state_dir.h"

#define BACKLOG 8192
#define RESTARTS_MAX 5
#define RETRY_PAUSE_MS 20

/* For another job's daemon to start, or for the last job's to stop. */
#define JOIN_PATIENCE (120 * SECOND)
#define EXPIRE_PATIENCE (20 * SECOND)

struct SharedDaemon {
    TextList flags; /* For `serve`. The first is --listen, and is owned. */
    char *url;
    char *name;                       /* Of the attach socket. */
    int sockets[ATTACH_GREETING_FDS]; /* -1 until this job has made them or been given them. */
    int attachment;                   /* Negative between daemons. */
    bool is_greeted;
    pid_t child; /* 0 unless this job has started a daemon that it has not waited for. */
    int failure; /* The exit status of the last such daemon. */
    unsigned failures;
};

static void reset(int *fd)
{
    closep(fd);
    *fd = -1;
}

static void release_sockets(SharedDaemon *daemon)
{
    for (size_t i = 0; i < ELEMENTSOF(daemon->sockets); i++)
        reset(&daemon->sockets[i]);
}

static void drop_attachment(SharedDaemon *daemon)
{
    reset(&daemon->attachment);
    daemon->is_greeted = false;
}

static void wait_for_either(int fd, int other_fd, int milliseconds)
{
    poll((struct pollfd[]){{fd, POLLIN, 0}, {other_fd, POLLIN, 0}}, 2, milliseconds);
}

static void set_address(SharedDaemon *daemon, const char *address)
{
    free(daemon->flags.items[0]);
    free(daemon->url);
    daemon->flags.items[0] = xasprintf("--listen=%s", address);
    daemon->url = xasprintf("http://%s", address);
}

/* Those that a daemon of this job would have. Logs why it returns NULL. */
static Settings *load_settings(const SharedDaemon *daemon)
{
    _cleanup_free_ char *error = NULL;
    Settings *settings = NULL;

    if (settings_load(daemon->flags.items, &settings, &error) < 0)
        log_error("%s", error);
    return settings;
}

/* By the directory itself, since a path may be a link, or mean something else in another container. */
static char *name_attach_socket(const char *cache_dir)
{
    struct stat status;

    if (make_directories(cache_dir) < 0 || stat(cache_dir, &status) < 0)
        return NULL;
    return xasprintf(ATTACH_NAME_PREFIX "%ju.%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

/* No other job can guess it. */
static char *name_private_socket(void)
{
    return xasprintf(ATTACH_NAME_PREFIX "%" PRIx64, random_u64());
}

static int open_listener(SharedDaemon *daemon)
{
    int fd = daemon->sockets[ATTACH_LISTENER] = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ListenAddress at;

    listen_address_parse("127.0.0.1:0", &at);
    if (fd < 0 || bind(fd, &at.address.any, at.length) < 0 || listen(fd, BACKLOG) < 0 ||
        getsockname(fd, &at.address.any, &at.length) < 0)
        return -errno;

    _cleanup_free_ char *address = address_format(&at.address);
    set_address(daemon, address);
    return 0;
}

/* Makes the sockets, unless another job has. */
static int make_sockets(SharedDaemon *daemon)
{
    int fd = attach_listen(daemon->name);

    if (fd < 0)
        return fd == -EADDRINUSE ? 0 : fd;
    daemon->sockets[ATTACH_SOCKET] = fd;
    return open_listener(daemon);
}

static bool has_sockets(const SharedDaemon *daemon)
{
    return daemon->sockets[ATTACH_SOCKET] >= 0;
}

void shared_daemon_note_exit(SharedDaemon *daemon, pid_t child, int wait_status)
{
    if (child != daemon->child)
        return;
    daemon->child = 0;
    daemon->failure = exit_status_of(wait_status);
    daemon->failures += daemon->failure != 0;
}

static void start_child(SharedDaemon *daemon)
{
    pid_t child = spawn_daemon(daemon->flags.items, daemon->sockets[ATTACH_LISTENER], daemon->sockets[ATTACH_SOCKET]);

    if (child > 0) {
        daemon->child = child;
        return;
    }
    log_error("cannot start a process: %s", strerror(-child));
    daemon->failure = EXIT_FAILURE;
    daemon->failures++;
}

/* A job attaches before it starts a daemon, so that the daemon stops even if the job is killed meanwhile. */
static void ask_to_attach(SharedDaemon *daemon)
{
    if (daemon->attachment < 0)
        daemon->attachment = attach_connect(daemon->name);
}

static bool needs_start(const SharedDaemon *daemon)
{
    return daemon->attachment >= 0 && has_sockets(daemon) && !daemon->child &&
           !spawn_is_running(daemon->sockets[ATTACH_SOCKET]);
}

/* Returns a new reference to the greeting if it has come. Notices the end of the attachment too. */
static json_t *receive_greeting(SharedDaemon *daemon)
{
    int sockets[ATTACH_GREETING_FDS];
    json_t *greeting = NULL;

    int r = attach_receive(daemon->attachment, &greeting, sockets, ELEMENTSOF(sockets));
    if (r == 0) {
        release_sockets(daemon);
        memcpy(daemon->sockets, sockets, sizeof(sockets));
        daemon->is_greeted = true;
    } else if (r != -EAGAIN) {
        drop_attachment(daemon);
    }
    return greeting;
}

static void lend_streams(const SharedDaemon *daemon)
{
    attach_send(daemon->attachment, NULL, (const int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, ATTACH_STREAMS);
}

/* Any user can take the socket's name, so that alone does not keep this job from a daemon of its own. */
static void avoid_other_user(SharedDaemon *daemon)
{
    uid_t user = attach_user(daemon->attachment);

    if (daemon->attachment < 0 || user == geteuid())
        return;

    const struct passwd *entry = getpwuid(user);
    log_warning("not joining the daemon that has this cache-dir: it belongs to another user, %s (uid %u)",
                entry ? entry->pw_name : "unknown", user);
    drop_attachment(daemon);
    free(daemon->name);
    daemon->name = name_private_socket();
}

/* Returns 0 or an exit status. Only its own daemon gets all the time that it needs. */
static int await_greeting(SharedDaemon *daemon, json_t **ret)
{
    for (nsec_t deadline = clock_now() + JOIN_PATIENCE; daemon->child || clock_now() < deadline;) {
        int wait_status, r = has_sockets(daemon) ? 0 : make_sockets(daemon);

        if (r < 0) {
            log_error("cannot listen for the daemon: %s", strerror(-r));
            return EXIT_FAILURE;
        }
        ask_to_attach(daemon);
        avoid_other_user(daemon);
        if (needs_start(daemon))
            start_child(daemon);

        wait_for_either(daemon->attachment, -1, RETRY_PAUSE_MS);
        if ((*ret = receive_greeting(daemon)))
            return 0;
        if (daemon->child && waitpid(daemon->child, &wait_status, WNOHANG) > 0)
            shared_daemon_note_exit(daemon, daemon->child, wait_status);
        if (daemon->failure)
            return daemon->failure;
    }
    log_warning("the daemon that has this cache-dir does not answer");
    return EXIT_FAILURE;
}

static int join(SharedDaemon *daemon, const json_t *greeting)
{
    _cleanup_(buffer_clear) Buffer conflicts = {0}, unapplied = {0};
    _cleanup_free_ char *reason = NULL;

    set_address(daemon, json_string_value(json_object_get(greeting, "address")) ?: "");
    _cleanup_(settings_freep) Settings *settings = load_settings(daemon);
    if (!settings)
        return EXIT_USAGE;

    if (settings_claim_state_dir(settings) == STATE_NEWLY_OWN)
        settings_disclaim_state_dir(settings);
    terms_compare(json_object_get(greeting, "terms"), settings, &conflicts, &unapplied);
    if (conflicts.size > 0) {
        log_warning("not joining the daemon at %s, which has this cache-dir: it differs from this job in %s. Make "
                    "them the same, or give this job another --cache-dir",
                    daemon->url, conflicts.data);
        return EXIT_FAILURE;
    }

    /* A job sees all that was written before it started. */
    if (remote_wait(daemon->url, EXPIRE_PATIENCE, true, &reason) != REMOTE_UP) {
        log_warning("%s", reason);
        return EXIT_FAILURE;
    }
    log_info("sharing another job's daemon at %s%s%s", daemon->url, unapplied.size ? ", which keeps its own " : "",
             unapplied.data ?: "");
    return 0;
}

int shared_daemon_open(const Arguments *arguments, SharedDaemon **ret)
{
    _cleanup_(shared_daemon_closep) SharedDaemon *daemon = xnew(SharedDaemon);
    json_auto_t *greeting = NULL;

    *daemon = (SharedDaemon){.sockets = {-1, -1}, .attachment = -1};
    ARRAY_APPEND(&daemon->flags, xstrdup("--listen=127.0.0.1:0"));
    for (size_t i = 0; i <= arguments->for_daemon.count; i++)
        ARRAY_APPEND(&daemon->flags, arguments->for_daemon.items[i]);
    spawn_prepare(arguments);

    _cleanup_(settings_freep) Settings *settings = load_settings(daemon);
    if (!settings)
        return EXIT_USAGE;
    daemon->name = name_attach_socket(settings->cache_dir.items[0]) ?: name_private_socket();

    int status = await_greeting(daemon, &greeting);
    if (status == 0 && !daemon->child)
        status = join(daemon, greeting);
    if (status != 0)
        return status;
    lend_streams(daemon);
    *ret = TAKE_PTR(daemon);
    return 0;
}

const char *shared_daemon_url(const SharedDaemon *daemon)
{
    return daemon->url;
}

static void restart(SharedDaemon *daemon)
{
    bool gives_up = daemon->failures > RESTARTS_MAX;
    _cleanup_free_ char *how = daemon->failure ? xasprintf("ended with status %d", daemon->failure) : NULL;

    log_error("the daemon %s; %s", how ?: "has ended", gives_up ? "giving up on it" : "starting it again");
    daemon->failure = 0;
    if (gives_up) {
        /* Clients are then refused instead of waiting for ever, once the other jobs have given up too. */
        release_sockets(daemon);
        drop_attachment(daemon);
    } else {
        start_child(daemon);
    }
}

void shared_daemon_keep(SharedDaemon *daemon, int other_fd)
{
    if (has_sockets(daemon))
        ask_to_attach(daemon);
    if (!daemon->is_greeted && needs_start(daemon))
        restart(daemon);
    wait_for_either(daemon->attachment, other_fd, daemon->is_greeted || !has_sockets(daemon) ? -1 : RETRY_PAUSE_MS);

    json_auto_t *greeting = receive_greeting(daemon);
    if (greeting)
        lend_streams(daemon);
}

/* Returns whether the daemon has ended with it. */
static bool detach(const SharedDaemon *daemon)
{
    shutdown(daemon->attachment, SHUT_WR);
    for (bool was_last = false;; was_last = true) {
        json_auto_t *message = NULL;
        int r;

        while ((r = attach_receive(daemon->attachment, &message, NULL, 0)) == -EAGAIN)
            wait_for_either(daemon->attachment, -1, -1);
        if (r < 0)
            return was_last;
    }
}

void shared_daemon_close(SharedDaemon *daemon)
{
    release_sockets(daemon);
    if (daemon->is_greeted && detach(daemon) && daemon->child)
        waitpid(daemon->child, NULL, 0);
    drop_attachment(daemon);
    free(daemon->flags.items[0]);
    free(daemon->flags.items);
    free(daemon->name);
    free(daemon->url);
    free(daemon);
}
