#include "upstream/peer/link.h"

#include <endian.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

/* Enough for the frames before a block. What it catches of the block is copied once more. */
#define RECEIVE_BYTES_MIN (2 * KIB)
#define RECEIVE_BYTES_MAX (256 * KIB)
#define KEPT_BUFFER_MAX (16 * KIB)

typedef struct SignedContext {
    uint64_t nonces[2], sender, frame_number;
} SignedContext;

static int watch_for(Link *link, uint32_t events)
{
    if (link->events == events)
        return 0;
    link->events = events;
    return loop_watch(link->loop, &link->watch, events);
}

int link_open(Link *link, Loop *loop, Signer *signer, LinkEnd end, int fd, void (*ready)(Watch *, uint32_t))
{
    *link = (Link){.watch = {ready, fd}, .loop = loop, .signer = signer, .end = end};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return watch_for(link, EPOLLIN);
}

void link_close(Link *link)
{
    loop_unwatch(link->loop, &link->watch);
    close(link->watch.fd);
    buffer_clear(&link->input);
    buffer_clear(&link->output);
}

static SignedContext next_context(Link *link, LinkEnd sender)
{
    return (SignedContext){{htole64(link->nonces[END_ASKING]), htole64(link->nonces[END_SERVING])},
                           htole64(sender),
                           htole64(link->frame_counts[sender]++)};
}

static LinkEnd other_end(const Link *link)
{
    return link->end == END_ASKING ? END_SERVING : END_ASKING;
}

static ssize_t receive(Link *link, void *buffer, size_t size)
{
    if (!link->may_receive)
        return 0;

    ssize_t count = recv(link->watch.fd, buffer, size, 0);
    link->may_receive = count == (ssize_t)size;
    if (count < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : -errno;
    return count == 0 ? -ECONNRESET : count;
}

static void empty(Buffer *buffer, size_t *position)
{
    if (buffer->capacity > KEPT_BUFFER_MAX)
        buffer_clear(buffer);
    buffer->size = *position = 0;
}

/* Returns 1 once that many bytes are waiting in the input. It grows only as they arrive. */
static int await_input(Link *link, size_t size)
{
    Buffer *input = &link->input;

    while (input->size - link->input_used < size) {
        if (!link_has_input(link))
            empty(input, &link->input_used);
        else if (link->input_used > 0)
            buffer_consume(input, link->input_used);
        link->input_used = 0;

        size_t room = CLAMP(size - input->size, RECEIVE_BYTES_MIN, RECEIVE_BYTES_MAX);
        ssize_t count = receive(link, buffer_extend(input, room), room);
        input->size -= room - (size_t)MAX(count, 0);
        if (count <= 0)
            return (int)count;
    }
    return 1;
}

static int take_frame(Link *link, size_t head_size_max, Frame *ret)
{
    size_t head_size;

    int r = await_input(link, FRAME_PREFIX_BYTES);
    if (r <= 0)
        return r;
    if (!frame_prefix_decode((uint8_t *)link->input.data + link->input_used, &ret->kind, &head_size) ||
        head_size > head_size_max)
        return -EBADMSG;

    size_t size = FRAME_PREFIX_BYTES + head_size;
    r = await_input(link, size + SIGNATURE_BYTES);
    if (r <= 0)
        return r;

    const uint8_t *frame = (uint8_t *)link->input.data + link->input_used;
    SignedContext context = next_context(link, other_end(link));
    if (!signer_accepts(link->signer, (Slice){&context, sizeof(context)}, (Slice){frame, size}, frame + size))
        return -EACCES;
    link->input_used += size + SIGNATURE_BYTES;
    ret->head = (Slice){frame + FRAME_PREFIX_BYTES, head_size};
    return 1;
}

int link_take_frame(Link *link, Frame *ret)
{
    return take_frame(link, HEAD_BYTES_MAX, ret);
}

int link_take_greeting(Link *link, Greeting *ret)
{
    Frame frame;

    int r = take_frame(link, GREETING_BYTES_MAX, &frame);
    if (r <= 0)
        return r;
    if (frame.kind != FRAME_GREETING || !greeting_decode(frame.head, ret))
        return -EBADMSG;
    link->nonces[other_end(link)] = ret->nonce;
    return 1;
}

ssize_t link_take_bytes(Link *link, void *buffer, size_t size)
{
    if (!link_has_input(link))
        return receive(link, buffer, size);

    size_t count = MIN(size, link->input.size - link->input_used);
    memcpy(buffer, link->input.data + link->input_used, count);
    link->input_used += count;
    return (ssize_t)count;
}

void link_put_frame(Link *link, FrameKind kind, Slice head)
{
    size_t size = FRAME_PREFIX_BYTES + head.size;
    uint8_t *frame = (uint8_t *)buffer_extend(&link->output, size + SIGNATURE_BYTES);
    SignedContext context = next_context(link, link->end);

    frame_prefix_encode(kind, head.size, frame);
    if (head.size > 0)
        memcpy(frame + FRAME_PREFIX_BYTES, head.data, head.size);
    signer_sign(link->signer, (Slice){&context, sizeof(context)}, (Slice){frame, size}, frame + size);
}

void link_put_greeting(Link *link, PeerSelf *self)
{
    _cleanup_(buffer_clear) Buffer head = {0};
    uint64_t nonce = random_u64();

    peer_self_encode_greeting(self, nonce, &head);
    link_put_frame(link, FRAME_GREETING, (Slice){head.data, head.size});
    link->nonces[link->end] = nonce;
}

ssize_t link_send(Link *link, Slice bytes)
{
    size_t queued = link->output.size - link->output_sent;
    struct iovec pieces[] = {{queued > 0 ? link->output.data + link->output_sent : NULL, queued},
                             {(void *)bytes.data, bytes.size}};
    ssize_t count = 0;

    if (queued + bytes.size > 0)
        count = sendmsg(link->watch.fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR)
        return -errno;

    size_t sent = (size_t)MAX(count, 0);
    link->output_sent += MIN(sent, queued);
    if (!link_has_output(link))
        empty(&link->output, &link->output_sent);

    int r = watch_for(link, sent < queued + bytes.size ? EPOLLIN | EPOLLOUT : EPOLLIN);
    return r < 0 ? r : (ssize_t)(sent - MIN(sent, queued));
}
