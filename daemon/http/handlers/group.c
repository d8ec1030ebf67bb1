#include "daemon/http/handlers/group.h"

#include "daemon/service/roll_call.h"

typedef struct Calling {
    Exchange *exchange; /* NULL once the client has left. */
    char *members;      /* As JSON, once all have answered. */
} Calling;

static void respond(Exchange *exchange)
{
    const Calling *calling = exchange->state;
    Reply reply = {.status = 200};

    if (!calling->members)
        return;
    headers_add(&reply.headers, "Content-Type", "application/json");
    buffer_printf(&reply.body, "{\"members\": %s}\n", calling->members);
    exchange_send_reply(exchange, &reply);
}

static void finish(Exchange *exchange)
{
    Calling *calling = exchange->state;

    calling->exchange = NULL;
    if (calling->members) {
        free(calling->members);
        free(calling);
    }
}

static void on_called(void *context, const json_t *members)
{
    Calling *calling = context;

    if (!calling->exchange) {
        free(calling);
        return;
    }
    calling->members = json_dumps(members, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    exchange_wake(calling->exchange);
}

void group_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .finish = finish};

    if (!exchange->worker->service->members) {
        exchange_send_error(exchange, 404, "This daemon has no peers setting.");
        return;
    }

    Calling *calling = xnew(Calling);
    calling->exchange = exchange;
    exchange_hand_over(exchange, &handler, calling);
    roll_call_start(exchange->worker, request_query(exchange->request, "prefix") ?: "", on_called, calling);
}
