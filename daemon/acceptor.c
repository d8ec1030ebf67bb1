#include "daemon/acceptor.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "base/metrics.h"
#include "daemon/service/access.h"
#include "daemon/service/identify.h"
#include "daemon/sockets.h"

#define TLS_HANDSHAKE 0x16
#define HTTP2_START "PRI "
#define ACCEPTS_PER_TURN 64
#define PAUSE (20 * MILLISECOND)
#define SILENCE_MAX (10 * SECOND)
#define DESCRIPTORS_PER_WORKER 8

typedef struct Listener {
    Acceptor *acceptor;
    Watch watch;
} Listener;

/* Accepted, and waiting for the first bytes, which tell its protocol. */
typedef struct Newcomer {
    Acceptor *acceptor;
    Requester requester;
    Watch watch;
    char start[sizeof(HTTP2_START)];
    bool awaits_more;
    Timer silence;
    LIST_ENTRY(Newcomer) link;
} Newcomer;

struct Acceptor {
    Loop *loop;
    const Settings *settings;
    WorkerThread *workers;
    size_t worker_count;
    size_t most_connections;
    LIST_HEAD(, Newcomer) newcomers;
    size_t newcomer_count;
    Timer pause;
    Identifier *identifier;
    JobPorts *job_ports;
    Watch job_clients;
    size_t listener_count;
    Listener listeners[];
};

/* Each protocol is spread by itself, since one gRPC connection carries as much as many of HTTP. */
static FrontEnd *least_loaded(const Acceptor *acceptor, Protocol protocol)
{
    FrontEnd *best = acceptor->workers[0].front_ends[protocol];

    for (size_t i = 1; i < acceptor->worker_count; i++)
        if (acceptor->workers[i].front_ends[protocol]->connections < best->connections)
            best = acceptor->workers[i].front_ends[protocol];
    return best;
}

static void set_awaited_bytes(Newcomer *newcomer, int count)
{
    setsockopt(newcomer->watch.fd, SOL_SOCKET, SO_RCVLOWAT, &count, sizeof(count));
    newcomer->awaits_more = count > 1;
}

static void peek(Newcomer *newcomer)
{
    recv(newcomer->watch.fd, newcomer->start, strlen(HTTP2_START), MSG_PEEK);
}

static Protocol find_protocol(const Newcomer *newcomer)
{
    if (newcomer->start[0] == TLS_HANDSHAKE)
        return PROTOCOL_TLS;
    return streq(newcomer->start, HTTP2_START) ? PROTOCOL_GRPC : PROTOCOL_HTTP;
}

static void pass_on(Newcomer *newcomer)
{
    Acceptor *acceptor = newcomer->acceptor;
    Protocol protocol = find_protocol(newcomer);
    int fd = newcomer->watch.fd;

    loop_unwatch(acceptor->loop, &newcomer->watch);
    timer_stop(acceptor->loop, &newcomer->silence);
    if (newcomer->awaits_more)
        set_awaited_bytes(newcomer, 1);
    if (protocol == PROTOCOL_TLS && !acceptor->settings->tls) {
        metric_count(connections_tls_total);
        log_once(LOG_WARNING, "a client spoke TLS to this plain HTTP port. If it is gcsfs, every call will stall: set "
                              "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT=false, as `gcscache run` and `gcscache env` do. "
                              "Otherwise begin the address with http://, or set tls = yes");
        close(fd);
        requester_clear(&newcomer->requester);
    } else {
        FrontEnd *front_end = least_loaded(acceptor, protocol);

        front_end->methods->adopt(front_end, fd, &newcomer->requester);
    }
    LIST_REMOVE(newcomer, link);
    acceptor->newcomer_count--;
    free(newcomer);
}

/* "P" may begin a POST or HTTP/2's preface. */
static void on_first_bytes(Watch *watch, uint32_t events)
{
    Newcomer *newcomer = CONTAINER_OF(watch, Newcomer, watch);

    peek(newcomer);
    if (!newcomer->awaits_more && newcomer->start[0] && !isempty(startswith(HTTP2_START, newcomer->start)))
        set_awaited_bytes(newcomer, strlen(HTTP2_START));
    else
        pass_on(newcomer);
}

static void on_silence(Timer *timer)
{
    pass_on(CONTAINER_OF(timer, Newcomer, silence));
}

static void admit(Acceptor *acceptor, int fd, const SocketAddress *peer)
{
    _cleanup_free_ char *reason = NULL;

    if (!access_allows_connection(acceptor->settings,
                                  credentials_are_personal(acceptor->workers->worker.service->credentials), fd,
                                  &reason)) {
        metric_count(connections_refused_total);
        log_warning_limited("%s", reason);
        close(fd);
        return;
    }

    Newcomer *newcomer = xnew(Newcomer);
    *newcomer = (Newcomer){acceptor, identify(acceptor->identifier, fd, peer), .watch = {on_first_bytes, fd}};
    LIST_INSERT_HEAD(&acceptor->newcomers, newcomer, link);
    acceptor->newcomer_count++;
    timer_start(acceptor->loop, &newcomer->silence, SILENCE_MAX, on_silence);
    if (loop_watch(acceptor->loop, &newcomer->watch, EPOLLIN) < 0)
        pass_on(newcomer);
}

static void set_listening(Acceptor *acceptor, bool is_listening)
{
    for (size_t i = 0; i < acceptor->listener_count; i++)
        loop_watch(acceptor->loop, &acceptor->listeners[i].watch, is_listening ? EPOLLIN : 0);
    loop_watch(acceptor->loop, &acceptor->job_clients, is_listening ? EPOLLIN : 0);
}

static void resume(Timer *timer)
{
    set_listening(CONTAINER_OF(timer, Acceptor, pause), true);
}

static bool is_full(const Acceptor *acceptor)
{
    size_t count = acceptor->newcomer_count;

    for (size_t i = 0; i < acceptor->worker_count; i++)
        count += worker_count_connections(&acceptor->workers[i]);
    return count >= acceptor->most_connections;
}

static void accept_clients(Acceptor *acceptor, int listener)
{
    for (size_t i = 0; i < ACCEPTS_PER_TURN; i++) {
        SocketAddress peer;
        socklen_t length = sizeof(peer);

        errno = EMFILE;
        int fd = is_full(acceptor) ? -1 : accept4(listener, &peer.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            admit(acceptor, fd, &peer);
            continue;
        }
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            log_warning_limited("new clients have to wait: %s; raise the limit on open files", strerror(errno));
            set_listening(acceptor, false);
            timer_start(acceptor->loop, &acceptor->pause, PAUSE, resume);
        }
        return;
    }
}

static void on_clients(Watch *watch, uint32_t events)
{
    accept_clients(CONTAINER_OF(watch, Listener, watch)->acceptor, watch->fd);
}

static void on_job_clients(Watch *watch, uint32_t events)
{
    Acceptor *acceptor = CONTAINER_OF(watch, Acceptor, job_clients);
    int listener = job_ports_next_ready(acceptor->job_ports);

    if (listener >= 0)
        accept_clients(acceptor, listener);
}

int acceptor_open(Loop *loop, Service *service, Acceptor **ret)
{
    const Settings *settings = service->settings;
    SocketList sockets;

    int r = sockets_open(settings, &sockets);
    if (r < 0)
        return r;

    Acceptor *acceptor = xcalloc(1, sizeof(Acceptor) + sockets.count * sizeof(Listener));
    acceptor->loop = loop;
    acceptor->settings = settings;
    acceptor->listener_count = sockets.count;
    for (size_t i = 0; i < sockets.count; i++)
        acceptor->listeners[i] = (Listener){acceptor, {on_clients, sockets.items[i]}};
    acceptor->job_ports = job_ports_open(settings->state_dir, service->jobs, sockets.items, sockets.count);
    acceptor->job_clients = (Watch){on_job_clients, job_ports_descriptor(acceptor->job_ports)};
    acceptor->identifier = identifier_new(service->jobs, acceptor->job_ports);
    service->job_ports = acceptor->job_ports;
    free(sockets.items);
    *ret = acceptor;
    return 0;
}

/* A quarter of the descriptors stay for fetches, so that the clients that are let in can be served. */
static size_t count_most_connections(size_t worker_count)
{
    struct rlimit limit = {0};
    size_t fixed = DESCRIPTORS_PER_WORKER * (worker_count + 2);

    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur > fixed + 4 ? (limit.rlim_cur - fixed) / 4 * 3 : 1;
}

void acceptor_start(Acceptor *acceptor, WorkerThread *workers, size_t worker_count)
{
    acceptor->workers = workers;
    acceptor->worker_count = worker_count;
    acceptor->most_connections = count_most_connections(worker_count);
    set_listening(acceptor, true);

    for (size_t i = 0; i < acceptor->listener_count; i++) {
        SocketAddress address = address_of_socket(acceptor->listeners[i].watch.fd);
        _cleanup_free_ char *text = address_format(&address);

        log_info("listening on http://%s", text);
    }
}

void acceptor_close(Acceptor *acceptor)
{
    if (!acceptor)
        return;

    timer_stop(acceptor->loop, &acceptor->pause);
    loop_unwatch(acceptor->loop, &acceptor->job_clients);
    for (size_t i = 0; i < acceptor->listener_count; i++) {
        loop_unwatch(acceptor->loop, &acceptor->listeners[i].watch);
        close(acceptor->listeners[i].watch.fd);
    }
    for (Newcomer *newcomer = LIST_FIRST(&acceptor->newcomers), *next; newcomer; newcomer = next) {
        next = LIST_NEXT(newcomer, link);
        peek(newcomer);
        pass_on(newcomer);
    }
    identifier_free(acceptor->identifier);
    free(acceptor);
}
