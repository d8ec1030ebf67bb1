/* What server.c and response.c share. */
#pragma once
#include <microhttpd.h>

#include "base/loop.h"
#include "daemon/http/server.h"
#include "daemon/service/usage/account.h"
#include "protocol/date.h"

typedef struct Server Server;

typedef struct Connection {
    Exchange exchange;
    Server *server;
    struct MHD_Connection *handle;
    LIST_ENTRY(Connection) link;
    Buffer target;
    Header *headers; /* Lent to the request. */
    bool is_http_1_0;
    bool is_waiting;
    bool is_suspended;      /* Only while it waits. */
    unsigned linger_passes; /* That are left before a wait suspends it. */
    bool goes_first;
    Watch hangup;
    Timer hangup_repeat; /* From the client's FIN on. */
    Account account;

    /* The response. */
    struct MHD_Response *response;
    uint64_t fixed_size; /* Of a body that is not streamed. */
    bool has_responded;
    bool has_failed;
    bool is_corked, follows_client;
    bool ends_by_closing; /* The body has neither a length nor chunks, so only a reset can say that it was cut. */
    uint64_t buffer_charge;

    void (*release_pages)(void *pages);
    void *pages;
} Connection;

struct Server {
    FrontEnd front_end;
    Worker *worker;
    Router router;
    struct MHD_Daemon *daemon;
    Watch events;
    time_t date_seconds;
    char date[HTTP_DATE_SIZE];
    bool has_work;
    bool is_draining;
    bool is_cut;
    LIST_HEAD(, Connection) connections;
    LIST_HEAD(, Arrival) arrivals; /* Given to libmicrohttpd, which has not announced them yet. */
};

static inline Connection *connection_of(Exchange *exchange)
{
    return CONTAINER_OF(exchange, Connection, exchange);
}

static inline int connection_socket(const Connection *connection)
{
    return MHD_get_connection_info(connection->handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

void connection_wait(Connection *connection);
void connection_set_corked(Connection *connection, bool is_corked);
void connection_set_follows_client(Connection *connection, bool follows_client);
void connection_set_reset_on_close(Connection *connection, bool resets);
