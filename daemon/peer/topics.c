#include "daemon/peer/topics.h"

#include "daemon/peer/group_topics.h"
#include "upstream/peer/notices.h"

static void on_expire(Worker *worker, Slice key, PeerReply *reply)
{
    if (peer_key_is_valid(key.data))
        cache_note_peer_write(worker->service->cache, key.data);
    peer_reply_send(reply, (Slice){0});
}

static void on_drop(Worker *worker, Slice key, PeerReply *reply)
{
    if (peer_key_is_valid(key.data))
        cache_forget(worker->service->cache, key.data);
    peer_reply_send(reply, (Slice){0});
}

TopicHandler topic_find(const char *name)
{
    static const struct {
        const char *name;
        TopicHandler handler;
    } topics[] = {
        {TOPIC_EXPIRE, on_expire},           {TOPIC_DROP, on_drop},
        {TOPIC_ORDER, topic_take_order},     {TOPIC_ROLL_CALL, topic_answer_roll_call},
        {TOPIC_VOUCHER, topic_give_voucher},
    };

    for (size_t i = 0; i < ELEMENTSOF(topics); i++)
        if (streq(name, topics[i].name))
            return topics[i].handler;
    return NULL;
}
