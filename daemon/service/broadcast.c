#include "daemon/service/broadcast.h"

#include "upstream/peer/message.h"

/* Each message under way holds a connection, and a copy of the body. */
#define MESSAGES_MAX 256
#define COPIES_BYTES_MAX (4 * MIB)

typedef struct Delivery {
    Broadcast *broadcast;
    const Member *member;
} Delivery;

static void send_more(Broadcast *broadcast);

static const char *describe_error(int error)
{
    if (error == -EOPNOTSUPP)
        return "its version of gcscache cannot do that";
    if (error == -ECANCELED)
        return "this daemon is stopping";
    if (error == -ETIMEDOUT)
        return "it does not answer";
    return error < 0 ? strerror(-error) : "its reply makes no sense";
}

static void on_reply(void *context, int error, Slice text)
{
    _cleanup_free_ Delivery *delivery = context;
    Broadcast *broadcast = delivery->broadcast;
    json_auto_t *reply = error == 0 ? json_loadb(text.data, text.size, 0, NULL) : NULL;

    if (json_is_object(reply))
        broadcast->replied(broadcast, delivery->member, reply, NULL);
    else
        broadcast->replied(broadcast, delivery->member, NULL, describe_error(error));
    broadcast->is_stopping |= error == -ECANCELED;
    broadcast->under_way--;
    send_more(broadcast);
}

static void send_to(Broadcast *broadcast, const Member *member)
{
    if (member->state == MEMBER_SELF)
        return;
    if (member->fault || broadcast->is_stopping)
        broadcast->replied(broadcast, member, NULL, member->fault ?: describe_error(-ECANCELED));
    else if (broadcast->body.size > MESSAGE_BYTES_MAX)
        broadcast->replied(broadcast, member, NULL, "the list is too long to pass on in one piece");
    else {
        Delivery *delivery = xnew(Delivery);

        *delivery = (Delivery){broadcast, member};
        broadcast->under_way++;
        peer_message_send(broadcast->worker->peer_client, member, broadcast->topic, broadcast->body, on_reply,
                          delivery);
    }
}

static void send_more(Broadcast *broadcast)
{
    size_t most = CLAMP(COPIES_BYTES_MAX / (broadcast->body.size + 1), 1, MESSAGES_MAX);

    while (broadcast->next < broadcast->count && broadcast->under_way < most)
        send_to(broadcast, &broadcast->members[broadcast->next++]);
    if (broadcast->under_way > 0)
        return;
    free(broadcast->members);
    broadcast->done(broadcast);
}

void broadcast_start(Broadcast *broadcast)
{
    broadcast->members = members_list(broadcast->worker->service->members, &broadcast->count);
    send_more(broadcast);
}
