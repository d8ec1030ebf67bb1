#include "daemon/peer/group_topics.h"

#include "daemon/service/policy.h"

typedef struct TakenOrder {
    Order order;
    PeerReply *reply;
} TakenOrder;

typedef struct TakenInquiry {
    Inquiry inquiry;
    PeerReply *reply;
    char text[];
} TakenInquiry;

static void send_json(void *reply, const json_t *value)
{
    _cleanup_free_ char *text = json_dumps(value, JSON_COMPACT);

    peer_reply_send(reply, (Slice){text, strlen(text)});
}

static void on_answered(Task *task)
{
    _cleanup_free_ TakenOrder *taken = CONTAINER_OF(task, TakenOrder, order.answered);
    json_auto_t *answer = group_encode_answer(&taken->order);

    send_json(taken->reply, answer);
    order_clear(&taken->order);
}

void topic_take_order(Worker *worker, Slice body, PeerReply *reply)
{
    _cleanup_free_ TakenOrder *taken = xnew(TakenOrder);

    *taken = (TakenOrder){{.answered = {.run = on_answered, .loop = worker->loop}}, reply};
    if (group_decode_order(body, &taken->order))
        warmer_send(worker->service->warmer, &TAKE_PTR(taken)->order);
    else
        peer_reply_send(reply, (Slice){0});
}

void topic_answer_roll_call(Worker *worker, Slice prefix, PeerReply *reply)
{
    roll_call_answer(worker, prefix.data, send_json, reply);
}

static void on_inquired(Inquiry *inquiry, nsec_t age)
{
    _cleanup_free_ TakenInquiry *taken = CONTAINER_OF(inquiry, TakenInquiry, inquiry);
    _cleanup_(buffer_clear) Buffer out = {0};

    voucher_encode_reply(age, &out);
    peer_reply_send(taken->reply, (Slice){out.data, out.size});
}

static bool may_cache(const Settings *settings, const char *key)
{
    _cleanup_free_ char *bucket = xstrndup(key, strcspn(key, "/"));

    return settings_policy(settings, key)->cache && !policy_check(settings, bucket, INTENT_READ);
}

void topic_give_voucher(Worker *worker, Slice body, PeerReply *reply)
{
    _cleanup_free_ TakenInquiry *taken = xcalloc(1, sizeof(TakenInquiry) + body.size + 1);

    taken->inquiry = (Inquiry){worker->service->lister, worker->loop, worker->origin, .done = on_inquired};
    taken->reply = reply;
    memcpy(taken->text, body.data, body.size);
    if (voucher_decode_inquiry(taken->text, &taken->inquiry) &&
        may_cache(worker->service->settings, taken->inquiry.key))
        lister_inquire(&TAKE_PTR(taken)->inquiry);
    else
        peer_reply_send(reply, (Slice){0});
}
