#include "daemon/service/warm/group.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "daemon/service/broadcast.h"
#include "daemon/service/warm/job.h"
#include "daemon/service/warm/sums.h"

typedef struct GroupOrder {
    Order *asked;
    Order own;
    Buffer body, message;
    Broadcast broadcast;
    json_t *answered; /* The names of the members that did. One may have several addresses. */
    json_t *missing;
} GroupOrder;

/* A message is one of these words, the id, the shared id, the list's size and the user on one line, then the body. */
static const char *const kind_names[] = {
    [ORDER_WARM] = "warm",   [ORDER_PIN] = "pin",   [ORDER_APPEND] = "append", [ORDER_DISCARD] = "discard",
    [ORDER_EVICT] = "evict", [ORDER_SHOW] = "show", [ORDER_CANCEL] = "cancel"};

static bool scan_field(const char **cursor, uint64_t *ret)
{
    return *(*cursor)++ == ' ' && scan_u64(cursor, ret);
}

bool group_decode_order(Slice message, Order *order)
{
    const char *end = memchr(message.data, '\n', message.size);
    size_t length = end ? (size_t)(end - (const char *)message.data) : 0;
    _cleanup_free_ char *line = xstrndup(message.data, length);
    const char *cursor = NULL;

    for (OrderKind kind = 0; kind < ELEMENTSOF(kind_names) && !cursor; kind++)
        if (kind_names[kind] && (cursor = startswith(line, kind_names[kind])))
            order->kind = kind;
    if (!cursor || !scan_field(&cursor, &order->id) || !scan_field(&cursor, &order->shared_id) ||
        !scan_field(&cursor, &order->list_size) || order->shared_id > JOB_ID_MAX ||
        (order->id != 0 && (order->kind == ORDER_PIN || order->kind == ORDER_EVICT)))
        return false;
    if (*cursor == ' ' && job_name_is_valid(cursor + 1))
        snprintf(order->user, sizeof(order->user), "%s", cursor + 1);
    buffer_append(&order->body, (const char *)message.data + length + 1, message.size - length - 1);
    return true;
}

json_t *group_encode_answer(const Order *order)
{
    if (order->refusal)
        return json_pack("{s:o?}", "refusal", json_string(order->refusal));
    return json_pack("{s:O}", "result", order->result);
}

static void finish(GroupOrder *group)
{
    Order *asked = group->asked;

    asked->result = TAKE_PTR(group->own.result);
    asked->status = group->own.status;
    asked->refusal = TAKE_PTR(group->own.refusal);
    order_clear(&group->own);
    buffer_clear(&group->body);
    buffer_clear(&group->message);
    free(group);
    asked->answered.run(&asked->answered);
}

static void on_replied(Broadcast *broadcast, const Member *member, json_t *reply, const char *fault)
{
    GroupOrder *group = CONTAINER_OF(broadcast, GroupOrder, broadcast);
    const char *name = *member->name ? member->name : member->address;
    json_t *result = json_object_get(reply, "result");

    if (json_object_get(group->answered, name))
        return;
    if (json_is_object(result)) {
        sums_add(group->own.result, result);
        json_object_set_new(group->answered, name, json_true());
        json_object_del(group->missing, name);
        return;
    }
    fault = fault ?: json_string_value(json_object_get(reply, "refusal")) ?: "it refuses";
    json_object_set_new(group->missing, name,
                        json_pack("{s:s, s:b}", "reason", fault, "owns_stripes", member->owns_stripes));
}

static void on_all_replied(Broadcast *broadcast)
{
    GroupOrder *group = CONTAINER_OF(broadcast, GroupOrder, broadcast);

    json_object_set_new(group->own.result, "members",
                        json_pack("{s:I, s:o}", "answered", (json_int_t)json_object_size(group->answered) + 1,
                                  "missing", group->missing));
    json_decref(group->answered);
    finish(group);
}

static void on_own_answer(Task *task)
{
    GroupOrder *group = CONTAINER_OF(task, GroupOrder, own.answered);
    Order *own = &group->own;
    bool names_a_job = own->kind == ORDER_SHOW || own->kind == ORDER_CANCEL;

    if (own->refusal || (names_a_job && !json_is_true(json_object_get(own->result, "shared")))) {
        finish(group);
        return;
    }
    buffer_printf(&group->message, "%s %" PRIu64 " %" PRIu64 " %" PRIu64 " %s\n", kind_names[own->kind], own->id,
                  own->shared_id, own->list_size, own->user);
    buffer_append(&group->message, group->body.data, group->body.size);
    buffer_clear(&group->body);
    group->broadcast.body = (Slice){group->message.data, group->message.size};
    group->answered = json_object();
    group->missing = json_object();
    broadcast_start(&group->broadcast);
}

/* Every node of a job may give the same order. Its id comes from what it says, so that they all join one warm. */
static uint64_t choose_shared_id(const Order *order)
{
    if (order->id != 0)
        return MIN(order->id, JOB_ID_MAX);
    if (order->kind == ORDER_APPEND)
        return random_u64() % JOB_ID_MAX + 1;
    return hash64(order->body.data ?: "", order->body.size, order->kind) % JOB_ID_MAX + 1;
}

void group_send_order(Worker *worker, Order *order)
{
    if (!worker->service->members || order->stays_here || order->kind == ORDER_FOLLOW ||
        (order->kind == ORDER_SHOW && order->id == 0)) {
        warmer_send(worker->service->warmer, order);
        return;
    }

    GroupOrder *group = xnew(GroupOrder);
    group->asked = order;
    group->own = (Order){.kind = order->kind,
                         .id = order->id,
                         .answered = {.run = on_own_answer, .loop = worker->loop},
                         .shared_id = choose_shared_id(order)};
    memcpy(group->own.user, order->user, sizeof(order->user));
    buffer_append(&group->own.body, order->body.data, order->body.size);
    group->body = order->body;
    order->body = (Buffer){0};
    group->broadcast = (Broadcast){worker, TOPIC_ORDER, .replied = on_replied, .done = on_all_replied};
    warmer_send(worker->service->warmer, &group->own);
}
