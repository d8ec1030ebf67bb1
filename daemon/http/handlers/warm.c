#include "daemon/http/handlers/warm.h"

#include <stdio.h>

#include "daemon/service/warm/group.h"

typedef enum Stage {
    RECEIVING,
    TOO_LARGE,
    SENT,
    ANSWERED,
} Stage;

typedef struct WarmRequest {
    Exchange *exchange; /* NULL once the client has left. */
    Budget *buffers;
    Stage stage;
    uint64_t charge;
    Order order;
} WarmRequest;

static size_t take(Exchange *exchange, const char *data, size_t size)
{
    WarmRequest *asked = exchange->state;
    Budget *buffers = asked->buffers;

    if (asked->stage == RECEIVING && asked->charge + size <= buffers->limit / LIST_BUDGET_DIVISOR &&
        budget_take(buffers, size)) {
        asked->charge += size;
        buffer_append(&asked->order.body, data, size);
    } else
        asked->stage = TOO_LARGE;
    return size;
}

static void warm_request_free(WarmRequest *asked)
{
    budget_give(asked->buffers, asked->charge);
    order_clear(&asked->order);
    free(asked);
}

static void on_answered(Task *task)
{
    WarmRequest *asked = CONTAINER_OF(task, WarmRequest, order.answered);

    asked->stage = ANSWERED;
    if (asked->exchange)
        exchange_wake(asked->exchange);
    else
        warm_request_free(asked);
}

static void send_answer(Exchange *exchange, const Order *order)
{
    if (order->refusal) {
        exchange_send_error(exchange, order->status, order->refusal);
        return;
    }

    _cleanup_free_ char *text = json_dumps(order->result, JSON_INDENT(2));
    Reply reply = {.status = 200};
    headers_add(&reply.headers, "Content-Type", "application/json");
    buffer_printf(&reply.body, "%s\n", text);
    exchange_send_reply(exchange, &reply);
}

static void respond(Exchange *exchange)
{
    WarmRequest *asked = exchange->state;

    if (asked->stage == TOO_LARGE)
        exchange_send_error(exchange, 413, "The list is too long for the daemon's memory setting. Send it in parts.");
    else if (asked->stage == ANSWERED)
        send_answer(exchange, &asked->order);
    else if (asked->stage == RECEIVING) {
        asked->stage = SENT;
        group_send_order(exchange->worker, &asked->order);
    }
}

static void finish(Exchange *exchange)
{
    WarmRequest *asked = exchange->state;

    if (asked->stage == SENT)
        asked->exchange = NULL;
    else
        warm_request_free(asked);
}

/* A # in the pattern stands for an id, which is not 0. */
static bool path_matches(const char *path, const char *pattern, uint64_t *ret_id)
{
    *ret_id = 0;
    for (; *pattern; pattern++)
        if (*pattern == '#' ? !scan_u64(&path, ret_id) || *ret_id == 0 : *path++ != *pattern)
            return false;
    return !*path;
}

static bool find_order(const Request *request, Order *order)
{
    static const struct {
        const char *method, *path;
        OrderKind kind;
    } routes[] = {
        {"POST", "warm", ORDER_WARM},
        {"POST", "follow", ORDER_FOLLOW},
        {"POST", "pin", ORDER_PIN},
        {"POST", "evict", ORDER_EVICT},
        {"GET", "warm", ORDER_SHOW},
        {"GET", "warm/0", ORDER_SHOW},
        {"GET", "warm/#", ORDER_SHOW},
        {"DELETE", "warm/#", ORDER_CANCEL},
        {"POST", "list", ORDER_APPEND},
        {"POST", "list/#", ORDER_APPEND},
        {"DELETE", "list/#", ORDER_DISCARD},
        {"POST", "list/#/warm", ORDER_WARM},
        {"POST", "list/#/follow", ORDER_FOLLOW},
    };

    for (size_t i = 0; i < ELEMENTSOF(routes); i++)
        if (streq(request->method, routes[i].method) && path_matches(request->own_path, routes[i].path, &order->id)) {
            order->kind = routes[i].kind;
            order->stays_here = request_query(request, "local");
            return true;
        }
    return false;
}

/* A client in another network namespace has no user, but its job has its address or a name. */
static void name_user(const Requester *requester, Order *order)
{
    const char *name = requester->user == USER_UNKNOWN ? requester->job->name : requester->job->user_name;

    snprintf(order->user, sizeof(order->user), "%s", job_name_is_valid(name) ? name : "");
}

bool warm_start(Exchange *exchange)
{
    static const Handler handler = {.take = take, .respond = respond, .finish = finish};
    Order order = {.answered = {.run = on_answered, .loop = exchange->worker->loop}};

    if (!find_order(exchange->request, &order))
        return false;
    name_user(&exchange_account(exchange)->requester, &order);

    WarmRequest *asked = xnew(WarmRequest);
    *asked = (WarmRequest){.exchange = exchange, .buffers = &exchange->worker->service->buffers, .order = order};
    exchange_hand_over(exchange, &handler, asked);
    return true;
}
