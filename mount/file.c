/* Open files. Each reads the one generation that it was opened on. */
#include <fcntl.h>

#include "base/lock.h"
#include "mount/guesses.h"
#include "mount/nodes.h"
#include "mount/operations.h"
#include "mount/reply_pipe.h"

static Lock opening_locks[SHARD_COUNT];

/* Returns the error for the kernel. ESTALE from open() makes it look the name up and try again. */
static int note_error(const Operation *operation, Node *node, int error)
{
    if (error == -ESTALE)
        nodes_unname(operation->mount->nodes, node);
    if (error == -EBADMSG)
        nodes_condemn(operation->mount->nodes, node);
    return error == -EBADMSG ? EIO : -error;
}

/* If there are bytes to be had on the way, they become the response's body. */
static int check(const Operation *operation, Node *node, bool wants_bytes, Response *response)
{
    Identity live = node->identity;
    Lease lease;

    int r = wants_bytes ? object_read_if_live(operation, node->key, node->identity, response)
                        : object_stat(operation, node->key, false, &live, &lease);
    if (r < 0)
        return r == -ENOENT ? -ESTALE : r;
    if (!identity_equal(live, node->identity))
        return -ESTALE;

    Evidence evidence = {.checked = wants_bytes ? lease_of_response(response) : lease};
    nodes_unref(operation->mount->nodes, nodes_learn(operation->mount->nodes, node->key, live, evidence));
    return 0;
}

/* Storing pages waits for reads of them, and would wait for ever if this process were killed meanwhile. So it is done
 * only while nobody else has the file open. */
static void count_opening(Mount *mount, Node *node, Slice bytes)
{
    LOCK_SCOPE(&opening_locks[shard_of(node->id)]);
    struct fuse_bufvec buffer = FUSE_BUFVEC_INIT(bytes.size);

    buffer.buf[0].mem = (void *)bytes.data;
    if (node->open_count++ == 0 && bytes.size > 0)
        fuse_lowlevel_notify_store(mount->session, node->id, 0, &buffer, 0);
    node->may_have_pages = true;
}

static int open_node(const Operation *operation, Node *node, int flags)
{
    _cleanup_(response_clear) Response response = {0};
    uint64_t size = node->identity.size;
    bool wants_bytes = !(flags & O_DIRECT) && guess_open_needs_bytes(operation, node);
    int r = 0;

    if (node->needs_check)
        r = check(operation, node, wants_bytes, &response);
    else if (wants_bytes)
        r = object_read(operation, node->key, &(ObjectRange){node->identity.generation, .length = size}, &response);
    if (r == 0)
        count_opening(operation->mount, node, response.body);
    return r;
}

static void close_node(Mount *mount, Node *node)
{
    guesses_note_close(mount->guesses, node);
    node->open_count--;
    nodes_unref(mount->nodes, node);
}

void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    Operation operation = operation_begin(request);
    Node *node = nodes_get(operation.mount->nodes, id);

    if (!node) {
        fuse_reply_err(request, ESTALE);
        return;
    }

    int r = open_node(&operation, node, info->flags);
    if (r < 0) {
        fuse_reply_err(request, note_error(&operation, node, r));
        nodes_unref(operation.mount->nodes, node);
        return;
    }
    info->keep_cache = true;
    if (fuse_reply_open(request, info) < 0)
        close_node(operation.mount, node);
}

static int read_node(const Operation *operation, Node *node, uint64_t offset, uint64_t size, Response *ret)
{
    if (node->is_damaged)
        return -EIO;
    if (offset >= node->identity.size || size == 0)
        return 0;

    ObjectRange range = {node->identity.generation, offset, .length = MIN(size, node->identity.size - offset)};
    range.reads_all = guess_read_is_one_of_all(operation->mount->guesses, node, offset, range.length);
    range.may_pipe = range.length >= PIPED_BYTES_MIN;
    return object_read(operation, node->key, &range, ret);
}

void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
    _cleanup_(response_clear) Response response = {0};
    Operation operation = operation_begin(request);
    Node *node = nodes_get(operation.mount->nodes, id);

    int r = read_node(&operation, node, (uint64_t)offset, size, &response);
    if (r < 0)
        fuse_reply_err(request, note_error(&operation, node, r));
    else if (response.is_piped)
        reply_pipe_send(&operation);
    else
        fuse_reply_buf(request, response.body.data, response.body.size);
    nodes_unref(operation.mount->nodes, node);
}

void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    Mount *mount = fuse_req_userdata(request);
    Node *node = nodes_get(mount->nodes, id);

    close_node(mount, node);
    nodes_unref(mount->nodes, node);
    fuse_reply_err(request, 0);
}
