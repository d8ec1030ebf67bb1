#include "daemon/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/acceptor.h"
#include "daemon/attach/attachments.h"
#include "daemon/peer/node.h"
#include "daemon/sd_notify.h"
#include "daemon/service/dataset/prefetcher.h"
#include "daemon/service/job_ports.h"
#include "daemon/service/upload/parallel/uploader.h"
#include "daemon/service/upload/session.h"
#include "daemon/service/usage/access_log.h"
#include "daemon/service/warm/warmer.h"
#include "daemon/tls/context.h"
#include "upstream/scheduler/scheduler.h"
#include "upstream/upstream.h"

/* Of the memory setting. cache/cache.c shares out the rest. */
#define BUFFERS_DIVISOR 8

#define HEAP_ALLOCATION_MAX (512 * KIB)
#define ACCOUNT_WAIT_MAX (3 * SECOND)
#define STOP_POLL (2 * MILLISECOND)
#define DISK_PATIENCE (30 * SECOND)

typedef struct Daemon {
    Service service;
    Loop *loop;
    Watch signals;
    unsigned signal_count;
    Acceptor *acceptor;
    Attachments *attachments;
    PeerNode *peers; /* Or NULL. */
    WorkerThread *workers;
    size_t worker_count;
} Daemon;

static void reload(Daemon *daemon)
{
    Service *service = &daemon->service;
    _cleanup_(buffer_clear) Buffer unapplied = {0};
    _cleanup_free_ char *error = NULL;

    access_log_reopen(service->access_log);
    if (settings_reload(service->settings, &unapplied, &error) < 0) {
        log_error("keeping the present rules: %s", error);
        return;
    }
    if (unapplied.size > 0)
        log_warning("a restart is needed to change %s", unapplied.data);
    log_info("reloaded the rules: %zu in force", settings_current(service->settings)->rules.count);
    cache_end_leases(service->cache);
    peer_node_reload(daemon->peers);
    warmer_refill(service->warmer);
}

static void on_signal(Watch *watch, uint32_t events)
{
    Daemon *daemon = CONTAINER_OF(watch, Daemon, signals);
    struct signalfd_siginfo info;

    if (read(watch->fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo != SIGHUP)
        daemon->signal_count++;
    else if (daemon->signal_count == 0)
        reload(daemon);
}

/* Before any thread starts, so that all of them leave the signals to the descriptor. */
static int watch_signals(Daemon *daemon)
{
    sigset_t watched;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* A limit on file sizes is then only a failed write. */
    sigemptyset(&watched);
    sigaddset(&watched, SIGTERM);
    sigaddset(&watched, SIGINT);
    sigaddset(&watched, SIGHUP);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    daemon->signals = (Watch){on_signal, signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK)};

    int r = daemon->signals.fd < 0 ? -errno : loop_watch(daemon->loop, &daemon->signals, EPOLLIN);
    if (r < 0)
        log_error("cannot watch for signals: %s", strerror(-r));
    return r;
}

static void prepare_process(void)
{
    umask(0077);
    raise_descriptor_limit();

    /* Left to itself, malloc raises these with every large buffer that is freed, and then keeps the memory. */
    mallopt(M_MMAP_THRESHOLD, HEAP_ALLOCATION_MAX);
    mallopt(M_TRIM_THRESHOLD, 4 * HEAP_ALLOCATION_MAX);
}

static int open_credentials(Service *service)
{
    const Settings *settings = service->settings;
    _cleanup_free_ char *error = NULL;

    int r = credentials_open(settings->credentials, settings->ca_file, &service->credentials, &error);
    if (r < 0)
        log_error("%s", error);
    return r;
}

static bool may_cache(const void *settings, const char *key)
{
    return settings_policy(settings, key)->cache;
}

static int open_cache(Service *service, const CachePeers *peers)
{
    static const IoEngine engines[] = {
        [ENGINE_AUTO] = IO_ENGINE_ANY, [ENGINE_IO_URING] = IO_ENGINE_URING, [ENGINE_THREADS] = IO_ENGINE_THREADS};
    const Settings *settings = service->settings;
    CacheOptions options = {.directories = settings->cache_dir.items,
                            .directory_count = settings->cache_dir.count,
                            .size = settings->cache_size.bytes,
                            .size_percent = settings->cache_size.percent,
                            .written_percent = settings->written_share,
                            .pinned_percent = settings->pin_share,
                            .memory = settings->memory,
                            .worker_count = settings->workers,
                            .io_engine = engines[settings->io_engine],
                            .disk_timeout = settings->disk_timeout,
                            .zero_copy = settings->zero_copy,
                            .may_cache = may_cache,
                            .context = settings,
                            .peers = peers};

    return cache_open(&options, &service->cache);
}

static void on_account(void *context, const char *account, bool is_first)
{
    Daemon *daemon = context;
    Service *service = &daemon->service;
    _cleanup_free_ char *identity = account ? xasprintf("%s\n%s", service->settings->upstream, account) : NULL;

    cache_set_identity(service->cache, identity);
    peer_node_set_account(daemon->peers, account);
    if (!is_first)
        warmer_refill(service->warmer); /* The new account may read what GCS refused to the last. */
}

/* Waits briefly if an earlier run's trust depends on the account, so that the first reads need no check. */
static void watch_account(Daemon *daemon)
{
    Service *service = &daemon->service;
    nsec_t wait = cache_awaits_identity(service->cache) ? ACCOUNT_WAIT_MAX : 0;

    credentials_watch_account(service->credentials, wait, on_account, daemon);
}

static int prepare(Daemon *daemon)
{
    Service *service = &daemon->service;

    service->upload_sessions = sessions_new(daemon->loop, SESSION_IDLE_MAX);
    service->scheduler = scheduler_new(daemon->loop);
    service->usage = usage_new(daemon->worker_count);
    service->jobs = jobs_new(daemon->loop, daemon->worker_count);
    service->wait_sampler = wait_sampler_new(daemon->loop, service->scheduler, daemon->worker_count);
    int r = watch_signals(daemon);
    if (r == 0)
        r = acceptor_open(daemon->loop, service, &daemon->acceptor);
    if (r == 0)
        r = open_credentials(service);
    if (r == 0 && service->settings->tls)
        r = tls_context_open(service->settings->state_dir, &service->tls);
    if (r == 0 && service->settings->access_log)
        r = access_log_open(service->settings->access_log, daemon->worker_count, &service->access_log);
    if (r == 0)
        r = peer_node_open(daemon->loop, service, &daemon->peers);
    if (r == 0)
        r = open_cache(service, peer_node_cache_hooks(daemon->peers));
    for (size_t i = 0; i < daemon->worker_count && r == 0; i++)
        r = worker_prepare(&daemon->workers[i], service, daemon->peers, i);
    if (r == 0) {
        service->warmer = warmer_new(&daemon->workers[0].worker);
        service->prefetcher = prefetcher_new(&daemon->workers[0].worker);
    }
    return r;
}

static void release(Daemon *daemon)
{
    acceptor_close(daemon->acceptor);
    warmer_free(daemon->service.warmer);
    prefetcher_free(daemon->service.prefetcher);
    peer_node_detach(daemon->peers);
    for (size_t i = 0; i < daemon->worker_count; i++)
        worker_release(&daemon->workers[i]);
    sessions_free(daemon->service.upload_sessions);
    if (daemon->service.cache)
        cache_close(daemon->service.cache);
    peer_node_free(daemon->peers);
    if (daemon->service.credentials)
        credentials_free(daemon->service.credentials);
    access_log_close(daemon->service.access_log);
    job_ports_close(daemon->service.job_ports);
    wait_sampler_free(daemon->service.wait_sampler);
    jobs_free(daemon->service.jobs);
    tls_context_free(daemon->service.tls);
    scheduler_free(daemon->service.scheduler);
    usage_free(daemon->service.usage);
    attachments_free(daemon->attachments);
    closep(&daemon->signals.fd);
    loop_free(daemon->loop);
    free(daemon->workers);
}

static void for_all_workers(Daemon *daemon, void (*act)(WorkerThread *worker))
{
    for (size_t i = 0; i < daemon->worker_count; i++)
        act(&daemon->workers[i]);
}

/* A second signal ends the wait. */
static bool is_drained(const Daemon *daemon)
{
    size_t requests = 0;

    for (size_t i = 0; i < daemon->worker_count; i++)
        requests += worker_count_requests(&daemon->workers[i]);
    return requests == 0 || daemon->signal_count > 1;
}

static bool is_idle(const Daemon *daemon)
{
    for (size_t i = 0; i < daemon->worker_count; i++)
        if (worker_count_connections(&daemon->workers[i]) > 0)
            return false;
    return warmer_is_idle(daemon->service.warmer) && prefetcher_is_idle(daemon->service.prefetcher) &&
           peer_node_is_idle(daemon->peers) && cache_is_idle(daemon->service.cache);
}

static bool wait_until(Daemon *daemon, bool (*holds)(const Daemon *daemon), nsec_t longest)
{
    nsec_t deadline = clock_now() + longest;

    do
        loop_run_once(daemon->loop, STOP_POLL);
    while (!holds(daemon) && clock_now() < deadline);
    return holds(daemon);
}

static void stop(Daemon *daemon)
{
    Service *service = &daemon->service;

    attachments_stop(daemon->attachments);
    acceptor_close(TAKE_PTR(daemon->acceptor));
    peer_node_drain(daemon->peers);
    warmer_drain(service->warmer);
    prefetcher_drain(service->prefetcher);
    cache_drain(service->cache);
    for_all_workers(daemon, worker_drain);
    log_info("stopping");
    if (!wait_until(daemon, is_drained, service->settings->drain_timeout))
        log_warning("cutting the requests that are still under way after drain-timeout");

    credentials_stop(service->credentials);
    uploader_halt(service->uploader);
    for_all_workers(daemon, worker_abandon);
    peer_node_abandon(daemon->peers);
    scheduler_stop(service->scheduler);

    /* The kernel still holds our buffers, so nothing can be freed. The cache survives as it does a kill. */
    if (!wait_until(daemon, is_idle, DISK_PATIENCE)) {
        log_error("a cache disk does not answer: exiting without closing the cache");
        _exit(EXIT_FAILURE);
    }
    for_all_workers(daemon, worker_stop);
    uploader_stop(service->uploader);
}

int daemon_serve(const Settings *settings)
{
    prepare_process();
    upstream_initialize();

    Daemon daemon = {
        .service = {settings, .buffers.limit = settings->memory / BUFFERS_DIVISOR, .started_at = clock_now()},
        .loop = loop_new(),
        .workers = xcalloc(settings->workers, sizeof(WorkerThread)),
        .worker_count = settings->workers};

    int r = prepare(&daemon);
    if (r == 0) {
        watch_account(&daemon);
        daemon.service.uploader = uploader_start(&daemon.service);
        for_all_workers(&daemon, worker_start);
        log_info("gcscache " GCSCACHE_VERSION " serves %s as %s", settings->upstream,
                 credentials_describe(daemon.service.credentials));
        peer_node_start(daemon.peers);
        acceptor_start(daemon.acceptor, daemon.workers, daemon.worker_count);
        SystemdNotifier *notifier = notifier_start(daemon.loop, daemon.workers, daemon.worker_count);
        daemon.attachments = attachments_start(daemon.loop, settings, daemon.service.access_log);
        while (daemon.signal_count == 0 && !attachments_have_ended(daemon.attachments))
            loop_run_once(daemon.loop, FOREVER);
        notifier_stop(notifier);
        stop(&daemon);
        notifier_free(notifier);
    }
    release(&daemon);
    return r == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
