#include <sys/resource.h>
#include <unistd.h>

#include "protocol/url.h"
#include "upstream/internal.h"

#define IDLE_CONNECTIONS_MAX 128
#define DESCRIPTORS_PER_IDLE_CONNECTION 10
#define FIRST_CURL_WITH_CA_CACHE 0x075700

typedef struct Socket {
    Watch watch;
    Upstream *upstream;
    LIST_ENTRY(Socket) link;
    const CURL *easy; /* Only compared, since it may be gone. */
    uint32_t events;  /* That libcurl asks for. */
    bool is_paused;
} Socket;

static _Atomic size_t upstream_count;

static void drive(Upstream *upstream, curl_socket_t fd, int events)
{
    int count;

    curl_multi_socket_action(upstream->multi, fd, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(upstream->multi, &count));) {
        char *transfer;

        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        if (transfer)
            transfer_conclude((Transfer *)transfer, message->data.result);
        else
            dial_conclude(upstream, message->easy_handle, message->data.result);
    }
}

static void on_socket_ready(Watch *watch, uint32_t events)
{
    /* An error is left for the next read or write to find, so that a reply which came before it is not lost. */
    bool is_broken = events & (EPOLLERR | EPOLLHUP);

    drive(CONTAINER_OF(watch, Socket, watch)->upstream, watch->fd,
          (is_broken || events & EPOLLIN ? CURL_CSELECT_IN : 0) |
              (is_broken || events & EPOLLOUT ? CURL_CSELECT_OUT : 0));
}

/* If this fails, one transfer stalls and is replaced. Telling libcurl would end them all. */
static void update_watch(Socket *socket)
{
    uint32_t events = socket->is_paused ? socket->events & ~EPOLLIN : socket->events;

    if (events)
        loop_watch(socket->upstream->loop, &socket->watch, events);
    else
        loop_unwatch(socket->upstream->loop, &socket->watch);
}

static int watch_socket(CURL *easy, curl_socket_t fd, int what, void *context, void *socket_context)
{
    Upstream *upstream = context;
    Socket *socket = socket_context;
    char *transfer = NULL; /* libcurl's own handles have none. */

    if (what == CURL_POLL_REMOVE) {
        if (socket) {
            loop_unwatch(upstream->loop, &socket->watch);
            LIST_REMOVE(socket, link);
        }
        free(socket);
        return 0;
    }
    if (!socket) {
        socket = xnew(Socket);
        *socket = (Socket){.watch = {.ready = on_socket_ready, .fd = fd}, .upstream = upstream};
        LIST_INSERT_HEAD(&upstream->sockets, socket, link);
        curl_multi_assign(upstream->multi, fd, socket);
    }
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &transfer);
    socket->is_paused = transfer && transfer_is_paused((const Transfer *)transfer);
    socket->easy = easy;
    socket->events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
    update_watch(socket);
    return 0;
}

/* libcurl 8.5.0 goes on asking for a paused transfer's input, and keeps all that it reads in memory. */
void upstream_set_paused(Upstream *upstream, const CURL *easy, bool is_paused)
{
    Socket *socket;

    LIST_FOREACH (socket, &upstream->sockets, link)
        if (socket->easy == easy && socket->is_paused != is_paused) {
            socket->is_paused = is_paused;
            update_watch(socket);
        }
}

static void on_curl_timer(Timer *timer)
{
    drive(CONTAINER_OF(timer, Upstream, curl_timer), CURL_SOCKET_TIMEOUT, 0);
}

static int set_curl_timer(CURLM *multi, long milliseconds, void *context)
{
    Upstream *upstream = context;

    if (milliseconds < 0)
        timer_stop(upstream->loop, &upstream->curl_timer);
    else
        timer_start(upstream->loop, &upstream->curl_timer, (nsec_t)milliseconds * MILLISECOND, on_curl_timer);
    return 0;
}

void upstream_initialize(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

Upstream *upstream_new(Loop *loop, const UpstreamOptions *options)
{
    Upstream *upstream = xnew(Upstream);
    struct rlimit descriptors = {0};

    getrlimit(RLIMIT_NOFILE, &descriptors);
    upstream->descriptor_limit = descriptors.rlim_cur;
    upstream_count++;

    upstream->loop = loop;
    upstream->options = *options;
    upstream->path_prefix = url_skip_origin(options->url);
    TAILQ_INIT(&upstream->transfers);

    upstream->hangups = epoll_create1(EPOLL_CLOEXEC);
    upstream->multi = curl_multi_init();
    upstream->tls_sessions = curl_share_init();
    assert(upstream->multi && upstream->tls_sessions);
    curl_share_setopt(upstream->tls_sessions, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
    curl_multi_setopt(upstream->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(upstream->multi, CURLMOPT_SOCKETDATA, upstream);
    curl_multi_setopt(upstream->multi, CURLMOPT_TIMERFUNCTION, set_curl_timer);
    curl_multi_setopt(upstream->multi, CURLMOPT_TIMERDATA, upstream);
    curl_multi_setopt(upstream->multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
    return upstream;
}

void upstream_cancel(Upstream *upstream)
{
    upstream->is_cancelled = true;
    transfers_cancel(upstream);
}

void upstream_free(Upstream *upstream)
{
    if (!upstream)
        return;
    transfers_free(upstream);
    if (upstream->awaits_token)
        credentials_stop(upstream->options.credentials);
    while (upstream->awaits_token)
        loop_run_once(upstream->loop, 0);

    curl_multi_cleanup(upstream->multi);
    curl_share_cleanup(upstream->tls_sessions);
    timer_stop(upstream->loop, &upstream->curl_timer);
    close(upstream->hangups);
    free(upstream);
    upstream_count--;
}

/* Parsing the system's bundle blocks the loop for tens of milliseconds, and libcurl does it for every connection
 * unless it has a bundle and no directory. One too old to keep the bundle gets the directory, which is read lazily. */
static void choose_authorities(CURL *easy, const char *ca_file)
{
    const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);

    if (ca_file)
        curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file);
    if (ca_file || (curl->cainfo && curl->version_num >= FIRST_CURL_WITH_CA_CACHE))
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    else if (curl->capath)
        curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
}

static int on_new_socket(void *context, curl_socket_t fd, curlsocktype purpose)
{
    epoll_ctl(((Upstream *)context)->hangups, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLRDHUP});
    return CURL_SOCKOPT_OK;
}

CURL *upstream_make_handle(Upstream *upstream)
{
    CURL *easy = curl_easy_init();

    assert(easy);
    curl_easy_setopt(easy, CURLOPT_URL, upstream->options.url);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "gcscache/" GCSCACHE_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_new_socket);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, upstream);
    curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    /* HTTP/2 would put all the transfers on one connection, and so cap their total rate. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* Or ending a transfer would wait for a stuck DNS look-up. */
#endif

    if (startswith(upstream->options.url, "http:")) {
        curl_easy_setopt(easy, CURLOPT_PROXY, ""); /* It would see the token. */
    } else {
        curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
        curl_easy_setopt(easy, CURLOPT_SHARE, upstream->tls_sessions);
        choose_authorities(easy, upstream->options.ca_file);
    }
    return easy;
}

/* Idle connections of all upstreams together get a tenth of the descriptors: the rest is for clients and for busy ones.
 * libcurl's limit counts busy connections too. */
static void limit_connections(Upstream *upstream)
{
    size_t share = upstream->descriptor_limit / DESCRIPTORS_PER_IDLE_CONNECTION / upstream_count;

    curl_multi_setopt(upstream->multi, CURLMOPT_MAXCONNECTS,
                      (long)(CLAMP(share, 1, IDLE_CONNECTIONS_MAX) + upstream->running_count));
}

void upstream_add_handle(Upstream *upstream, CURL *easy)
{
    limit_connections(upstream);
    upstream->running_count++;
    curl_multi_add_handle(upstream->multi, easy);
}

void upstream_remove_handle(Upstream *upstream, CURL *easy)
{
    curl_multi_remove_handle(upstream->multi, easy);
    upstream->running_count--;
    limit_connections(upstream);
}

/* libcurl 7.88 takes a connection for a live one if TLS's close_notify waits on it. */
bool upstream_may_reuse_closed_connection(Upstream *upstream)
{
    return epoll_wait(upstream->hangups, &(struct epoll_event){0}, 1, 0) > 0;
}
