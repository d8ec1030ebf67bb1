/* From a name to a node, and a node's attributes. */
#include <limits.h>

#include "mount/guesses.h"
#include "mount/nodes.h"
#include "mount/operations.h"
#include "protocol/request.h"

/* The kernel keeps no name for long, so it never has to be told of a change, which could block behind a slow look-up.
 * It keeps a file's name not at all. */
#define FOLDER_ENTRY_SECONDS 0.5

/* An inode is one generation, so its attributes never change. */
#define ATTRIBUTE_SECONDS 1e9

static struct stat attributes_of(const Mount *mount, const Node *node)
{
    Identity identity = node->identity;
    bool is_folder = identity_is_folder(identity);

    /* A generation is the time of its creation, in microseconds. */
    struct timespec time = {is_folder ? mount->started_at : (time_t)(identity.generation / 1000000),
                            (long)(identity.generation % 1000000 * 1000)};

    return (struct stat){.st_ino = inode_number(node->key, identity),
                         .st_mode = is_folder ? S_IFDIR | 0555 : S_IFREG | 0444,
                         .st_nlink = 1,
                         .st_uid = mount->owner,
                         .st_gid = mount->group,
                         .st_size = (off_t)identity.size,
                         .st_blocks = (blkcnt_t)DIV_ROUND_UP(identity.size, 512),
                         .st_atim = time,
                         .st_mtim = time,
                         .st_ctim = time};
}

static int stat_object(const Operation *operation, const char *key, const Node *known, Identity *ret, Lease *ret_lease)
{
    bool will_be_read = guess_lookup_is_for_open(operation, known);

    int r = object_stat(operation, key, will_be_read, ret, ret_lease);
    if (r == 0 && will_be_read)
        guesses_note_fetching_lookup(operation);
    return r;
}

/* An object hides a folder of its name, unless it is empty: some tools mark their folders with those. */
static int ask_daemon(const Operation *operation, const char *key, const Node *known, Identity *ret, Lease *ret_lease)
{
    const char *slash = strchr(key, '/');
    Lease folder_lease;

    if (slash ? !object_name_is_valid(slash + 1) : !bucket_name_is_valid(key))
        return -ENOENT;

    int as_object = slash ? stat_object(operation, key, known, ret, ret_lease) : -ENOENT;
    if (as_object == 0 ? ret->size > 0 : as_object != -ENOENT && as_object != -EACCES)
        return as_object;

    int as_folder = folder_find(operation, key, &folder_lease);
    if (as_folder == -ENOENT || (as_folder == -EACCES && as_object == 0))
        return as_object;
    if (as_folder < 0)
        return as_folder;
    *ret = (Identity){0};
    *ret_lease = folder_lease;
    return 0;
}

static int find_node(const Operation *operation, const char *key, Node **ret)
{
    Nodes *nodes = operation->mount->nodes;
    Evidence evidence;
    Identity identity;
    Lease lease;

    int r = leases_catch_up(operation);
    if (r < 0)
        return r;

    Node *known = nodes_find(nodes, key, &evidence);
    bool is_checked = lease_holds(operation, evidence.checked, key);
    if (known && (is_checked || lease_holds(operation, evidence.listed, key))) {
        known->needs_check = !is_checked;
        *ret = known;
        return 0;
    }

    r = ask_daemon(operation, key, known, &identity, &lease);
    if (r == 0) {
        *ret = nodes_learn(nodes, key, identity, (Evidence){.checked = lease});
        (*ret)->needs_check = false;
    } else if (known && r == -ENOENT)
        nodes_unname(nodes, known);
    nodes_unref(nodes, known);
    return r;
}

static void reply_with_entry(const Operation *operation, Node *node, Node *parent)
{
    Mount *mount = operation->mount;
    struct fuse_entry_param entry = {.ino = node->id,
                                     .attr = attributes_of(mount, node),
                                     .attr_timeout = ATTRIBUTE_SECONDS,
                                     .entry_timeout = identity_is_folder(node->identity) ? FOLDER_ENTRY_SECONDS : 0};

    /* The kernel compares 32 bits of this too, in case a forgotten file had the same id. */
    entry.generation = (uint32_t)entry.attr.st_ino;
    nodes_note_lookup(mount->nodes, node, parent);
    if (fuse_reply_entry(operation->request, &entry) < 0)
        nodes_note_forget(mount->nodes, node->id, 1);
}

/* Only after the reply, for which the kernel may be holding the lock that this needs. Two go for each that comes. */
static void shed_folders(Mount *mount)
{
    uint64_t parent_id;
    Node *folder;

    mount->shedding++;
    for (int i = 0; i < 2 && !mount->is_stopping && (folder = nodes_find_surplus_folder(mount->nodes, &parent_id));
         i++) {
        fuse_lowlevel_notify_inval_entry(mount->session, parent_id, node_name(folder), strlen(node_name(folder)));
        nodes_unref(mount->nodes, folder);
    }
    mount->shedding--;
}

void on_lookup(fuse_req_t request, fuse_ino_t parent_id, const char *name)
{
    Operation operation = operation_begin(request);
    Nodes *nodes = operation.mount->nodes;
    Node *parent = nodes_get(nodes, parent_id), *node = NULL;
    _cleanup_free_ char *key = parent ? node_child_key(parent, name) : NULL;

    int r = !parent ? -ESTALE : strlen(name) > NAME_MAX ? -ENAMETOOLONG : find_node(&operation, key, &node);
    if (node)
        reply_with_entry(&operation, node, parent);
    else
        fuse_reply_err(request, -r);
    if (node && identity_is_folder(node->identity))
        shed_folders(operation.mount);
    nodes_unref(nodes, node);
    nodes_unref(nodes, parent);
}

void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count)
{
    const Mount *mount = fuse_req_userdata(request);

    nodes_note_forget(mount->nodes, id, count);
    fuse_reply_none(request);
}

void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    const Mount *mount = fuse_req_userdata(request);
    Node *node = nodes_get(mount->nodes, id);

    if (!node) {
        fuse_reply_err(request, ESTALE);
        return;
    }

    struct stat attributes = attributes_of(mount, node);
    nodes_unref(mount->nodes, node);
    fuse_reply_attr(request, &attributes, ATTRIBUTE_SECONDS);
}
