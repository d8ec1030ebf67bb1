#include "upstream/peer/message.h"

struct PeerMessage {
    PeerRequest request;
    ReplyHandler handler;
    void *context;
    Buffer reply;
    bool is_refused;
};

PeerMessage *peer_message_cancel(PeerMessage *message)
{
    if (message) {
        peer_request_abandon(&message->request);
        buffer_clear(&message->request.head);
        buffer_clear(&message->reply);
        free(message);
    }
    return NULL;
}

static int receive(PeerRequest *request, Link *link)
{
    PeerMessage *message = CONTAINER_OF(request, PeerMessage, request);
    Frame frame;
    int r;

    while ((r = link_take_frame(link, &frame)) > 0 && frame.kind == FRAME_WAITING)
        ;
    if (r <= 0)
        return r;
    if (frame.kind != FRAME_REPLY && frame.kind != FRAME_REFUSAL)
        return -EBADMSG;
    message->is_refused = frame.kind == FRAME_REFUSAL;
    buffer_append(&message->reply, frame.head.data, frame.head.size);
    return 1;
}

static void on_done(PeerRequest *request, int error)
{
    PeerMessage *message = CONTAINER_OF(request, PeerMessage, request);

    message->handler(message->context, message->is_refused ? -EOPNOTSUPP : error,
                     (Slice){message->reply.data ?: "", message->reply.size});
    peer_message_cancel(message);
}

PeerMessage *peer_message_send(PeerClient *client, const Member *member, const char *topic, Slice body,
                               ReplyHandler handler, void *context)
{
    PeerMessage *message = xnew(PeerMessage);

    assert(body.size <= MESSAGE_BYTES_MAX);
    *message =
        (PeerMessage){{*member, FRAME_MESSAGE, .receive = receive, .done = on_done}, handler, .context = context};
    message_encode(&(Message){topic, body}, &message->request.head);
    peer_request_start(&message->request, client);
    return message;
}
