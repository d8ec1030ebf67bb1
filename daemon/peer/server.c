#include "daemon/peer/server.h"

#include "base/log.h"
#include "base/metrics.h"
#include "daemon/peer/served_read.h"
#include "daemon/peer/topics.h"
#include "upstream/peer/members.h"

#define GREETING_PATIENCE (5 * SECOND)
#define IDLE_PATIENCE MINUTE

struct PeerServer {
    Worker *worker;
    PeerSelf *self;
    HotStripes *hot_stripes;
    Signer *signer;
    LIST_HEAD(, Connection) connections;
    _Atomic size_t connection_count;
    bool is_cut;
};

typedef enum Stage {
    STAGE_GREETING,
    STAGE_REFUSED, /* It has been greeted, so that it can tell why, and is about to leave. */
    STAGE_IDLE,
    STAGE_READING,
    STAGE_IN_MESSAGE,
} Stage;

typedef struct Connection {
    PeerServer *server;
    SocketAddress address;
    Link link;
    Stage stage;
    unsigned epoch; /* Of this node's account, when it greeted. */
    Timer timer;
    nsec_t moved_at; /* When a request last came, or the socket took bytes. */
    LIST_ENTRY(Connection) entry;

    /* While it is waiting, the cache or a topic's handler holds the wake. If it is closed meanwhile, that frees it. */
    Task wake;
    bool is_waiting, is_closed;
    ServedRead *read;
    PeerReply reply;
    Buffer reply_body;
} Connection;

static void free_connection(Connection *connection)
{
    PeerServer *server = connection->server;

    served_read_free(connection->read);
    buffer_clear(&connection->reply_body);
    free(connection);
    server->connection_count--;
}

static void close_connection(Connection *connection)
{
    timer_stop(connection->link.loop, &connection->timer);
    link_close(&connection->link);
    LIST_REMOVE(connection, entry);
    connection->is_closed = true;
    if (!connection->is_waiting)
        free_connection(connection);
}

static void on_patience_ended(Timer *timer)
{
    close_connection(CONTAINER_OF(timer, Connection, timer));
}

static void become_idle(Connection *connection)
{
    connection->stage = STAGE_IDLE;
    connection->read = served_read_free(connection->read);
    timer_start(connection->link.loop, &connection->timer, IDLE_PATIENCE, on_patience_ended);
}

/* Shows the asker that a slow answer is not a dead peer, and gives up on an asker that takes nothing. */
static void on_tick(Timer *timer)
{
    Connection *connection = CONTAINER_OF(timer, Connection, timer);
    const ServedRead *read = connection->read;
    Link *link = &connection->link;
    bool is_alive;

    if (connection->is_waiting) {
        if (!link_has_output(link) && (!read || served_read_is_between_frames(read)))
            link_put_frame(link, FRAME_WAITING, (Slice){&(uint8_t){read && served_read_awaits_origin(read)}, 1});
        is_alive = link_send(link, (Slice){0}) >= 0;
    } else
        is_alive = clock_now() - connection->moved_at < IDLE_PATIENCE;

    if (is_alive)
        timer_start(link->loop, timer, WAITING_INTERVAL, on_tick);
    else
        close_connection(connection);
}

static void begin_request(Connection *connection, Stage stage)
{
    connection->stage = stage;
    connection->moved_at = clock_now();
    timer_start(connection->link.loop, &connection->timer, WAITING_INTERVAL, on_tick);
}

static void turn_away(Connection *connection, const char *reason)
{
    _cleanup_free_ char *address = address_format(&connection->address);

    metric_count(peer_connections_refused_total);
    log_warning_limited("refusing %s on the peer port: %s", address, reason);
}

/* The functions that take frames return 1 if they did, 0 if none has come, or an error to close the connection. */

static int take_greeting(Connection *connection)
{
    PeerServer *server = connection->server;
    Greeting greeting;

    int r = link_take_greeting(&connection->link, &greeting);
    if (r == -EACCES || r == -EBADMSG)
        turn_away(connection, r == -EACCES
                                  ? "it signs with a secret that is not in peer-secret-file"
                                  : "it does not speak the peer protocol; clients belong on the port of listen");
    if (r <= 0)
        return r;

    connection->epoch = peer_self_epoch(server->self);
    Verdict verdict = peer_self_judge(server->self, &greeting);
    if (verdict == VERDICT_ACCEPTED)
        members_note_visitor(server->worker->service->members, greeting.name);
    link_put_greeting(&connection->link, server->self);
    if (verdict == VERDICT_ACCEPTED || verdict == VERDICT_MYSELF) {
        become_idle(connection);
    } else {
        metric_count(peer_connections_refused_total);
        connection->stage = STAGE_REFUSED;
    }
    return 1;
}

static void send_reply(PeerReply *reply, Slice body)
{
    Connection *connection = CONTAINER_OF(reply, Connection, reply);

    buffer_append(&connection->reply_body, body.data, body.size);
    task_post(&connection->wake);
}

static void decline(Connection *connection)
{
    link_put_frame(&connection->link, FRAME_REFUSAL, (Slice){&(uint8_t){REFUSAL_DECLINED}, 1});
}

static int take_message(Connection *connection, Slice head)
{
    Message message;

    if (!message_decode(head, &message))
        return -EBADMSG;

    TopicHandler handler = topic_find(message.topic);
    if (!handler) {
        decline(connection);
        return 1;
    }
    begin_request(connection, STAGE_IN_MESSAGE);
    connection->is_waiting = true;
    handler(connection->server->worker, message.body, &connection->reply);
    return 1;
}

/* What this release does not understand may come from a later one, and is only declined. */
static int take_request(Connection *connection, const Frame *frame)
{
    PeerServer *server = connection->server;
    PeerQuestion question;

    if (connection->stage != STAGE_IDLE || link_has_output(&connection->link) ||
        connection->epoch != peer_self_epoch(server->self))
        return -EPROTO;
    if (frame->kind == FRAME_MESSAGE)
        return take_message(connection, frame->head);

    if (frame->kind == FRAME_READ && question_decode(frame->head, &question)) {
        begin_request(connection, STAGE_READING);
        connection->read = served_read_new(server->worker, server->hot_stripes, &question);
    } else
        decline(connection);
    return 1;
}

static int take_frame(Connection *connection)
{
    Frame frame;

    if (connection->stage == STAGE_GREETING)
        return take_greeting(connection);

    int r = link_take_frame(&connection->link, &frame);
    if (r <= 0)
        return r;
    if (frame.kind != FRAME_PROMOTE)
        return take_request(connection, &frame);

    /* It may have crossed the end of its read. */
    if (connection->read)
        served_read_promote(connection->read);
    return 1;
}

/* Returns false to close the connection. */
static bool send_more(Connection *connection)
{
    Link *link = &connection->link;

    if (connection->stage == STAGE_IN_MESSAGE && !connection->is_waiting) {
        link_put_frame(link, FRAME_REPLY, (Slice){connection->reply_body.data, connection->reply_body.size});
        buffer_clear(&connection->reply_body);
        become_idle(connection);
    } else if (connection->stage == STAGE_READING && !connection->is_waiting) {
        ServeResult result = served_read_step(connection->read, link, &connection->wake);

        connection->moved_at = clock_now();
        connection->is_waiting = result == SERVE_AWAITS_CACHE || result == SERVE_HAS_MORE;
        if (result == SERVE_BROKEN || result == SERVE_AWAITS_LINK)
            return result == SERVE_AWAITS_LINK;
        if (result == SERVE_HAS_MORE)
            task_post(&connection->wake);
        if (result == SERVE_ENDED)
            become_idle(connection);

        /* An answer goes in one packet with its first bytes, unless those are far away. */
        if (result == SERVE_AWAITS_CACHE && !served_read_awaits_origin(connection->read))
            return true;
    }
    return link_send(link, (Slice){0}) >= 0;
}

static void on_ready(Watch *watch, uint32_t events)
{
    Connection *connection = CONTAINER_OF(watch, Connection, link.watch);
    int r;

    connection->link.may_receive = (events & ~EPOLLOUT) != 0;
    while ((r = take_frame(connection)) > 0)
        ;
    if (r < 0 || !send_more(connection))
        close_connection(connection);
}

static void on_wake(Task *task)
{
    Connection *connection = CONTAINER_OF(task, Connection, wake);

    connection->is_waiting = false;
    if (connection->is_closed)
        free_connection(connection);
    else if (!send_more(connection))
        close_connection(connection);
}

static void on_adopted(Task *task)
{
    Connection *connection = CONTAINER_OF(task, Connection, wake);
    PeerServer *server = connection->server;

    connection->wake.run = on_wake;
    LIST_INSERT_HEAD(&server->connections, connection, entry);
    timer_start(task->loop, &connection->timer, GREETING_PATIENCE, on_patience_ended);
    if (link_open(&connection->link, task->loop, server->signer, END_SERVING, connection->link.watch.fd, on_ready) <
            0 ||
        server->is_cut)
        close_connection(connection);
}

void peer_server_adopt(PeerServer *server, int fd, const SocketAddress *address)
{
    Connection *connection = xnew(Connection);

    *connection = (Connection){server, *address, .link.watch.fd = fd, .reply.send = send_reply};
    server->connection_count++;
    loop_post(server->worker->loop, &connection->wake, on_adopted);
}

size_t peer_server_connections(const PeerServer *server)
{
    return server->connection_count;
}

void peer_server_cut(PeerServer *server)
{
    server->is_cut = true;
    for (Connection *connection = LIST_FIRST(&server->connections), *next; connection; connection = next) {
        next = LIST_NEXT(connection, entry);
        close_connection(connection);
    }
}

PeerServer *peer_server_new(Worker *worker, PeerSelf *self, HotStripes *hot_stripes)
{
    PeerServer *server = xnew(PeerServer);

    *server = (PeerServer){worker, self, hot_stripes, .signer = signer_new(self)};
    return server;
}

void peer_server_free(PeerServer *server)
{
    assert(server->connection_count == 0);
    signer_free(server->signer);
    free(server);
}
