#include "daemon/handlers/warm.h"

#include "daemon/warm/warmer.h"

/* Of the daemon's buffers. The text is copied once on its way, and then kept for as long as its warm runs. */
#define BODY_DIVISOR 3

typedef enum Stage {
    RECEIVING,
    TOO_LARGE,
    SENT,
    ANSWERED,
} Stage;

typedef struct Errand {
    Exchange *exchange;
    Stage stage;
    uint64_t charge;
    Order order;
} Errand;

static size_t take(Exchange *exchange, const char *data, size_t size)
{
    Errand *errand = exchange->state;
    Budget *buffers = &exchange->worker->service->buffers;

    if (errand->stage == RECEIVING && errand->charge + size <= buffers->limit / BODY_DIVISOR &&
        budget_take(buffers, size)) {
        errand->charge += size;
        buffer_append(&errand->order.body, data, size);
    } else
        errand->stage = TOO_LARGE;
    return size;
}

static void on_answered(Task *task)
{
    Errand *errand = CONTAINER_OF(task, Errand, order.answered);

    errand->stage = ANSWERED;
    exchange_wake(errand->exchange);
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
    exchange_send_reply(exchange, &reply, NULL);
}

static void respond(Exchange *exchange)
{
    Errand *errand = exchange->state;

    if (errand->stage == TOO_LARGE)
        exchange_send_error(exchange, 413, "The list is too long for the daemon's memory setting. Warm it in parts.");
    else if (errand->stage == ANSWERED)
        send_answer(exchange, &errand->order);
    else if (errand->stage == RECEIVING) {
        errand->stage = SENT;
        warmer_send(exchange->worker->service->warmer, &errand->order);
    }
}

static void finish(Exchange *exchange)
{
    Errand *errand = exchange->state;

    assert(errand->stage != SENT);
    budget_give(&exchange->worker->service->buffers, errand->charge);
    buffer_clear(&errand->order.body);
    buffer_clear(&errand->order.checked);
    json_decref(errand->order.result);
    free(errand->order.refusal);
    free(errand);
}

static bool find_order(const Request *request, Order *order)
{
    static const struct {
        const char *method, *path;
        OrderKind kind;
    } routes[] = {{"POST", "warm", ORDER_WARM}, {"POST", "pin", ORDER_PIN},   {"POST", "evict", ORDER_EVICT},
                  {"GET", "warm", ORDER_SHOW},  {"GET", "warm/", ORDER_SHOW}, {"DELETE", "warm/", ORDER_CANCEL}};
    const char *id = startswith(request->own_path, "warm/");

    if (id && !parse_u64(id, &order->id))
        return false;
    for (size_t i = 0; i < ELEMENTSOF(routes); i++)
        if (streq(request->method, routes[i].method) && streq(id ? "warm/" : request->own_path, routes[i].path)) {
            order->kind = routes[i].kind;
            return true;
        }
    return false;
}

bool warm_start(Exchange *exchange)
{
    static const Handler handler = {.take = take, .respond = respond, .finish = finish};
    Order order = {.answered = {.run = on_answered, .loop = exchange->worker->loop}};

    if (!find_order(exchange->request, &order))
        return false;

    Errand *errand = xnew(Errand);
    *errand = (Errand){.exchange = exchange, .order = order};
    exchange_hand_over(exchange, &handler, errand);
    return true;
}
