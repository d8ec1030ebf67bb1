#include "upstream/peer/client.h"

#include <netdb.h>
#include <poll.h>

#include "base/log.h"
#include "base/metrics.h"

/* Parts of stall-timeout. By default, 250 ms for a connection and 1.7 s for a byte. */
#define CONNECT_DIVISOR 40
#define SILENCE_DIVISOR 6
#define CONNECT_PATIENCE_MIN (250 * MILLISECOND)
#define SILENCE_PATIENCE_MIN (4 * WAITING_INTERVAL)

#define IDLE_CONNECTIONS_MAX 128
#define IDLE_TIME_MAX (30 * SECOND) /* Less than the other end's, so that this one closes first. */

typedef enum Stage {
    STAGE_CONNECTING,
    STAGE_GREETING,
    STAGE_OPEN,
} Stage;

typedef struct PeerConnection {
    Link link;
    PeerClient *client;
    PeerRequest *request; /* NULL while it is idle. */
    Stage stage;
    unsigned epoch; /* Of this node's account, when it greeted. */
    Member member;
    uint64_t frames_before; /* That had come before this request; 0 for its first. */
    nsec_t idle_since;
    TAILQ_ENTRY(PeerConnection) idle_link;
} PeerConnection;

struct PeerClient {
    Loop *loop;
    PeerClientOptions options;
    Signer *signer;
    bool is_cancelled;
    TAILQ_HEAD(, PeerRequest) requests;
    TAILQ_HEAD(IdleList, PeerConnection) idle; /* The latest first. */
    size_t idle_count;
    Timer sweep;
};

PeerClient *peer_client_new(Loop *loop, const PeerClientOptions *options)
{
    PeerClient *client = xnew(PeerClient);

    *client = (PeerClient){loop, *options, .signer = signer_new(options->self)};
    TAILQ_INIT(&client->requests);
    TAILQ_INIT(&client->idle);
    return client;
}

static void close_connection(PeerConnection *connection)
{
    link_close(&connection->link);
    free(connection);
}

static PeerConnection *take_idle(PeerConnection *connection)
{
    TAILQ_REMOVE(&connection->client->idle, connection, idle_link);
    connection->client->idle_count--;
    return connection;
}

static void close_idle_since(PeerClient *client, nsec_t since)
{
    for (PeerConnection *oldest = TAILQ_LAST(&client->idle, IdleList), *next; oldest; oldest = next) {
        if (oldest->idle_since > since && client->idle_count <= IDLE_CONNECTIONS_MAX)
            return;
        next = TAILQ_PREV(oldest, IdleList, idle_link);
        close_connection(take_idle(oldest));
    }
}

static void on_sweep(Timer *timer)
{
    PeerClient *client = CONTAINER_OF(timer, PeerClient, sweep);

    close_idle_since(client, clock_now() - IDLE_TIME_MAX / 2);
    if (client->idle_count > 0)
        timer_start(client->loop, timer, IDLE_TIME_MAX / 2, on_sweep);
}

static void keep_idle(PeerConnection *connection)
{
    PeerClient *client = connection->client;

    connection->request = NULL;
    connection->idle_since = clock_now();
    TAILQ_INSERT_HEAD(&client->idle, connection, idle_link);
    client->idle_count++;
    close_idle_since(client, 0);
    if (!timer_is_running(&client->sweep))
        timer_start(client->loop, &client->sweep, IDLE_TIME_MAX / 2, on_sweep);
}

static PeerConnection *find_idle(PeerClient *client, const Member *member)
{
    unsigned epoch = peer_self_epoch(client->options.self);
    PeerConnection *connection;

    TAILQ_FOREACH (connection, &client->idle, idle_link)
        if (streq(connection->member.address, member->address) && streq(connection->member.name, member->name) &&
            connection->epoch == epoch)
            return take_idle(connection);
    return NULL;
}

void peer_request_abandon(PeerRequest *request)
{
    PeerClient *client = TAKE_PTR(request->client);

    if (!client)
        return;
    if (request->connection)
        close_connection(TAKE_PTR(request->connection));
    timer_stop(client->loop, &request->timer);
    TAILQ_REMOVE(&client->requests, request, link);
    metric_subtract(peer_requests_active, request->kind != FRAME_GREETING);
}

static const char *describe_error(int error, Stage stage)
{
    switch (error) {
    case -ETIMEDOUT:
        return stage == STAGE_CONNECTING ? "no connection comes about; is the port blocked?" : "it does not answer";
    case -ECONNREFUSED:
        return "nothing listens there";
    case -ECONNRESET:
    case -EPIPE:
        return stage == STAGE_OPEN ? "it closed the connection"
                                   : "it closed the connection without a greeting; does it have this node's secret?";
    case -EACCES:
        return "its signature is wrong; does this node have its secret?";
    case -EBADMSG:
        return stage == STAGE_OPEN ? "it sent damaged data" : "what listens there is no peer port";
    case -ESTALE:
        return "it is no longer the member that it was";
    case -EMFILE:
        return "this node has no descriptor left";
    default:
        return "it cannot be reached";
    }
}

static void connect_anew(PeerRequest *request);

static void finish(PeerRequest *request, int error)
{
    Members *members = request->client->options.members;
    PeerConnection *connection = request->connection;
    const char *fault = describe_error(error, connection ? connection->stage : STAGE_CONNECTING);

    /* The other end may have closed an idle connection just as it was taken. */
    if ((error == -ECONNRESET || error == -EPIPE) && connection && connection->frames_before > 0 &&
        connection->frames_before == connection->link.frame_counts[END_SERVING]) {
        close_connection(TAKE_PTR(request->connection));
        connect_anew(request);
        return;
    }

    if (error < 0 && error != -ECANCELED && request->kind == FRAME_GREETING)
        members_note_silence(members, request->member.address, fault);
    else if (error < 0 && error != -ECANCELED && error != -EMFILE)
        members_note_down(members, request->member.address, fault);
    if (error == 0 && connection && request->kind != FRAME_GREETING && !link_has_input(&connection->link) &&
        !link_has_output(&connection->link))
        keep_idle(TAKE_PTR(request->connection));
    peer_request_abandon(request);
    request->done(request, error);
}

static nsec_t patience_for(const PeerRequest *request)
{
    nsec_t stall_timeout = request->client->options.stall_timeout;

    /* A greeting holds up no client, and so can wait for a lost packet to be sent again. */
    if (request->connection->stage == STAGE_CONNECTING && request->kind != FRAME_GREETING)
        return MAX(stall_timeout / CONNECT_DIVISOR, CONNECT_PATIENCE_MIN);
    return MAX(stall_timeout / SILENCE_DIVISOR, SILENCE_PATIENCE_MIN);
}

/* The silence may be this node's own, if it was paused or its loop was held up. */
static bool has_news(const PeerConnection *connection)
{
    struct pollfd socket = {connection->link.watch.fd, connection->stage == STAGE_CONNECTING ? POLLOUT : POLLIN, 0};

    return poll(&socket, 1, 0) > 0;
}

static void on_timer(Timer *timer)
{
    PeerRequest *request = CONTAINER_OF(timer, PeerRequest, timer);

    if (request->error < 0) {
        finish(request, request->error);
        return;
    }

    nsec_t silence = clock_now() - request->heard_at, patience = patience_for(request);
    if (silence < patience || has_news(request->connection))
        timer_start(request->client->loop, timer, silence < patience ? patience - silence : patience, on_timer);
    else
        finish(request, -ETIMEDOUT);
}

/* Takes the outcome of a step that may not call back. */
static void await_reply(PeerRequest *request, int error)
{
    request->error = error;
    request->heard_at = clock_now();
    timer_start(request->client->loop, &request->timer, error < 0 ? 0 : patience_for(request), on_timer);
}

static int send_frame(PeerConnection *connection, FrameKind kind, const Buffer *head)
{
    link_put_frame(&connection->link, kind, (Slice){head->data, head->size});
    return (int)link_send(&connection->link, (Slice){0});
}

/* Returns as a request's receive() does. */
static int take_greeting(PeerConnection *connection)
{
    PeerRequest *request = connection->request;
    const PeerClientOptions *options = &connection->client->options;
    Greeting greeting;

    int r = link_take_greeting(&connection->link, &greeting);
    if (r <= 0)
        return r;

    Verdict verdict = peer_self_judge(options->self, &greeting);
    if (request->kind == FRAME_GREETING) {
        if (verdict == VERDICT_ACCEPTED && peer_self_is_in_other_zone(options->self, &greeting))
            log_once(LOG_WARNING, "peer %s is in another zone, %s: traffic between zones is charged for", greeting.name,
                     greeting.zone);
        members_note_greeting(options->members, request->member.address, &greeting, verdict);
        return 1;
    }

    /* Under another name it might not outrank this node, and the two could wait for each other. */
    if ((verdict != VERDICT_ACCEPTED && verdict != VERDICT_MYSELF) || !streq(greeting.name, request->member.name))
        return -ESTALE;
    connection->stage = STAGE_OPEN;
    return send_frame(connection, request->kind, &request->head);
}

static int advance(PeerConnection *connection, uint32_t events)
{
    PeerRequest *request = connection->request;

    int r = events & EPOLLOUT ? (int)link_send(&connection->link, (Slice){0}) : 0;
    if (r < 0)
        return r;
    if (connection->stage == STAGE_CONNECTING && !(events & EPOLLERR))
        connection->stage = STAGE_GREETING;
    if (connection->stage != STAGE_OPEN)
        return take_greeting(connection);
    return request->receive(request, &connection->link);
}

static void on_ready(Watch *watch, uint32_t events)
{
    PeerConnection *connection = CONTAINER_OF(watch, PeerConnection, link.watch);
    PeerRequest *request = connection->request;

    if (!request) {
        close_connection(take_idle(connection));
        return;
    }

    connection->link.may_receive = (events & ~EPOLLOUT) != 0;
    request->heard_at = clock_now();
    int r = request->error < 0 ? request->error : advance(connection, events);
    if (r != 0)
        finish(request, MIN(r, 0));
}

/* Returns a socket whose connection is under way. */
static int connect_to(const char *address)
{
    const char *colon = strrchr(address, ':');
    bool has_brackets = *address == '[';
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *found;

    assert(colon);
    _cleanup_free_ char *host = xstrndup(address + has_brackets, (size_t)(colon - address) - 2 * (size_t)has_brackets);
    if (getaddrinfo(host, colon + 1, &hints, &found) != 0)
        return -EHOSTUNREACH;

    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int r = fd >= 0 && (connect(fd, found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS) ? fd : -errno;
    if (r < 0)
        closep(&fd);
    freeaddrinfo(found);
    return r;
}

static void connect_anew(PeerRequest *request)
{
    PeerClient *client = request->client;

    int r = client->is_cancelled ? -ECANCELED : connect_to(request->member.address);
    if (r >= 0) {
        PeerConnection *connection = request->connection = xnew(PeerConnection);

        *connection = (PeerConnection){.client = client,
                                       .request = request,
                                       .epoch = peer_self_epoch(client->options.self),
                                       .member = request->member};
        r = link_open(&connection->link, client->loop, client->signer, END_ASKING, r, on_ready);
        link_put_greeting(&connection->link, client->options.self);
        if (r == 0)
            r = (int)link_send(&connection->link, (Slice){0});
        if (!link_has_output(&connection->link))
            connection->stage = STAGE_GREETING;
    }
    await_reply(request, r);
}

void peer_request_start(PeerRequest *request, PeerClient *client)
{
    bool is_greeting = request->kind == FRAME_GREETING;
    PeerConnection *connection = is_greeting || client->is_cancelled ? NULL : find_idle(client, &request->member);

    assert(!request->client);
    request->client = client;
    request->connection = connection;
    TAILQ_INSERT_TAIL(&client->requests, request, link);
    metric_add(peer_requests_active, !is_greeting);
    if (!connection) {
        connect_anew(request);
        return;
    }
    connection->request = request;
    connection->frames_before = connection->link.frame_counts[END_SERVING];
    await_reply(request, send_frame(connection, request->kind, &request->head));
}

void peer_request_promote(PeerRequest *request)
{
    if (request->error < 0 || request->connection->stage != STAGE_OPEN)
        return;

    int r = send_frame(request->connection, FRAME_PROMOTE, &(Buffer){0});
    if (r < 0)
        await_reply(request, r);
}

void peer_client_cancel(PeerClient *client)
{
    PeerRequest *request;

    client->is_cancelled = true;
    TAILQ_FOREACH (request, &client->requests, link)
        await_reply(request, -ECANCELED);
}

void peer_client_free(PeerClient *client)
{
    if (!client)
        return;

    client->is_cancelled = true;
    while (!TAILQ_EMPTY(&client->requests))
        finish(TAILQ_FIRST(&client->requests), -ECANCELED);
    close_idle_since(client, FOREVER);
    timer_stop(client->loop, &client->sweep);
    signer_free(client->signer);
    free(client);
}
