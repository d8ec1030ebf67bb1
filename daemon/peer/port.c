#include "daemon/peer/port.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/settings/kinds.h"
#include "daemon/sockets.h"

#define ACCEPTS_PER_TURN 64
#define PAUSE (20 * MILLISECOND)

/* Of the limit on open files, so that whoever reaches this port cannot keep the clients out. */
#define DESCRIPTORS_DIVISOR 8

typedef struct Listener {
    PeerPort *port;
    Watch watch;
} Listener;

struct PeerPort {
    Loop *loop;
    ARRAY_OF(PeerServer *) servers;
    size_t most_connections;
    Timer pause;
    size_t listener_count;
    Listener listeners[];
};

static void set_listening(PeerPort *port, bool is_listening)
{
    for (size_t i = 0; i < port->listener_count; i++)
        loop_watch(port->loop, &port->listeners[i].watch, is_listening ? EPOLLIN : 0);
}

static void resume(Timer *timer)
{
    set_listening(CONTAINER_OF(timer, PeerPort, pause), true);
}

/* Returns NULL if the port has all the connections that it may. */
static PeerServer *choose_server(const PeerPort *port)
{
    PeerServer *best = port->servers.items[0];

    for (size_t i = 1; i < port->servers.count; i++)
        if (peer_server_connections(port->servers.items[i]) < peer_server_connections(best))
            best = port->servers.items[i];
    return peer_server_connections(best) * port->servers.count < port->most_connections ? best : NULL;
}

static void on_peers(Watch *watch, uint32_t events)
{
    PeerPort *port = CONTAINER_OF(watch, Listener, watch)->port;

    for (size_t i = 0; i < ACCEPTS_PER_TURN; i++) {
        PeerServer *server = choose_server(port);
        SocketAddress address;

        errno = EMFILE;
        int fd =
            server ? accept4(watch->fd, &address.any, &(socklen_t){sizeof(address)}, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
        if (fd >= 0) {
            peer_server_adopt(server, fd, &address);
            continue;
        }
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            log_warning_limited("peers have to wait: %s; raise the limit on open files", strerror(errno));
            set_listening(port, false);
            timer_start(port->loop, &port->pause, PAUSE, resume);
        }
        return;
    }
}

int peer_port_open(Loop *loop, const Settings *settings, PeerPort **ret)
{
    struct rlimit files = {0};
    SocketList sockets;

    int r = sockets_open_for_peers(settings, &sockets);
    if (r < 0)
        return r;

    PeerPort *port = xcalloc(1, sizeof(PeerPort) + sockets.count * sizeof(Listener));
    getrlimit(RLIMIT_NOFILE, &files);
    port->loop = loop;
    port->most_connections = files.rlim_cur / DESCRIPTORS_DIVISOR;
    port->listener_count = sockets.count;
    for (size_t i = 0; i < sockets.count; i++)
        port->listeners[i] = (Listener){port, {on_peers, sockets.items[i]}};
    free(sockets.items);
    *ret = port;
    return 0;
}

void peer_port_add_server(PeerPort *port, PeerServer *server)
{
    ARRAY_APPEND(&port->servers, server);
}

void peer_port_start(PeerPort *port)
{
    set_listening(port, true);
    for (size_t i = 0; i < port->listener_count; i++) {
        SocketAddress address = {0};

        getsockname(port->listeners[i].watch.fd, &address.any, &(socklen_t){sizeof(address)});
        _cleanup_free_ char *text = address_format(&address);
        log_info("listening for peers on %s", text);
    }
}

void peer_port_close(PeerPort *port)
{
    if (!port)
        return;
    timer_stop(port->loop, &port->pause);
    for (size_t i = 0; i < port->listener_count; i++) {
        loop_unwatch(port->loop, &port->listeners[i].watch);
        close(port->listeners[i].watch.fd);
    }
    free(port->servers.items);
    free(port);
}
