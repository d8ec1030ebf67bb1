#include "upstream/peer/voucher.h"

#include <inttypes.h>

#include "upstream/peer/message.h"

/* An inquiry is its three numbers and the key, with a space between each two. The reply is the age. */

static bool scan_field(const char **cursor, uint64_t *ret)
{
    return scan_u64(cursor, ret) && *(*cursor)++ == ' ';
}

bool voucher_decode_inquiry(const char *text, Inquiry *inquiry)
{
    if (!scan_field(&text, &inquiry->generation) || !scan_field(&text, &inquiry->metageneration) ||
        !scan_field(&text, &inquiry->max_age))
        return false;
    inquiry->key = text;
    return peer_key_is_valid(text);
}

void voucher_encode_reply(nsec_t age, Buffer *out)
{
    buffer_printf(out, "%" PRIu64, age);
}

static void on_reply(void *context, int error, Slice reply)
{
    _cleanup_free_ char *text = error == 0 ? xstrndup(reply.data, reply.size) : NULL;
    Inquiry *inquiry = context;
    nsec_t age;

    inquiry->done(inquiry, text && parse_u64(text, &age) ? age : NO_VOUCHER);
}

void voucher_seek(Inquiry *inquiry, Members *members, PeerClient *client)
{
    _cleanup_free_ char *folder = lister_folder_of(inquiry->key);
    Member lister;

    members_rank(members, folder, 0, &lister, 1);
    if (lister.state == MEMBER_SELF) {
        lister_inquire(inquiry);
        return;
    }

    _cleanup_free_ char *text = xasprintf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %s", inquiry->generation,
                                          inquiry->metageneration, inquiry->max_age, inquiry->key);
    peer_message_send(client, &lister, TOPIC_VOUCHER, (Slice){text, strlen(text)}, on_reply, inquiry);
}
