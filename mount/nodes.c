#include "mount/nodes.h"

#include "base/lock.h"

/* A node takes about 250 bytes with its key. */
#define UNUSED_NODES_MAX 400000
#define KERNEL_FOLDERS_MAX 100000

/* As in TABLE_ADD(), which knows only a handle called hh. */
#define LIMIT_GROWTH(nodes, handle)                                                  \
    do {                                                                             \
        UT_hash_table *table = (nodes)->handle ? (nodes)->handle->handle.tbl : NULL; \
        if (table)                                                                   \
            table->noexpand = table->num_items < table->num_buckets;                 \
    } while (0)

/* Least recently used first. */
typedef struct NodeList {
    TAILQ_HEAD(, Node) nodes;
    size_t count;
} NodeList;

struct Nodes {
    Lock lock;
    uint64_t seed; /* Of the ids. */
    uint64_t damage_mark;
    Node *by_id, *by_key;
    NodeList unused;         /* Without references. */
    NodeList kernel_folders; /* With kernel_lookups. */
};

static void list_add(NodeList *list, Node *node)
{
    TAILQ_INSERT_TAIL(&list->nodes, node, link);
    list->count++;
}

static void list_remove(NodeList *list, Node *node)
{
    TAILQ_REMOVE(&list->nodes, node, link);
    list->count--;
}

static Node *add(Nodes *nodes, uint64_t id, const char *key, Identity identity)
{
    Node *node = xcalloc(1, sizeof(Node) + strlen(key) + 1);

    node->id = id;
    node->identity = identity;
    memcpy(node->key, key, strlen(key));
    LIMIT_GROWTH(nodes, by_id);
    HASH_ADD(by_id, nodes->by_id, id, sizeof(id), node);
    list_add(&nodes->unused, node);
    return node;
}

static Node *take_reference(Nodes *nodes, Node *node)
{
    if (node && node->references++ == 0)
        list_remove(&nodes->unused, node);
    return node;
}

Nodes *nodes_new(const char *root_key)
{
    Nodes *nodes = xnew(Nodes);

    nodes->seed = random_u64();
    TAILQ_INIT(&nodes->unused.nodes);
    TAILQ_INIT(&nodes->kernel_folders.nodes);
    take_reference(nodes, add(nodes, FUSE_ROOT_ID, root_key, (Identity){0}));
    return nodes;
}

void nodes_free(Nodes *nodes)
{
    Node *node = nodes->by_id;

    HASH_CLEAR(by_key, nodes->by_key);
    HASH_CLEAR(by_id, nodes->by_id);
    for (Node *next; node; node = next) {
        next = node->by_id.next;
        free(node);
    }
    free(nodes);
}

static uint64_t hash_of(const char *key, Identity identity, uint64_t seed)
{
    return hash64(key, strlen(key), hash64(&identity, sizeof(identity), seed));
}

/* Programs take 0 for a deleted entry, and some cannot hold more than 63 bits. */
uint64_t inode_number(const char *key, Identity identity)
{
    return MAX(hash_of(key, identity, 0) >> 1, 1);
}

static Node *find_by_id(Nodes *nodes, uint64_t id)
{
    Node *node;

    HASH_FIND(by_id, nodes->by_id, &id, sizeof(id), node);
    return node;
}

static Node *find_by_key(Nodes *nodes, const char *key)
{
    Node *node;

    HASH_FIND(by_key, nodes->by_key, key, strlen(key), node);
    return node;
}

Node *nodes_get(Nodes *nodes, uint64_t id)
{
    LOCK_SCOPE(&nodes->lock);

    return take_reference(nodes, find_by_id(nodes, id));
}

Node *nodes_find(Nodes *nodes, const char *key, Evidence *ret_evidence)
{
    LOCK_SCOPE(&nodes->lock);
    Node *node = find_by_key(nodes, key);

    *ret_evidence = node ? node->evidence : (Evidence){0};
    return take_reference(nodes, node);
}

static void unname(Nodes *nodes, Node *node)
{
    if (node->has_name && nodes->by_key)
        HASH_DELETE(by_key, nodes->by_key, node);
    node->has_name = false;
}

static Node *find_or_add(Nodes *nodes, const char *key, Identity identity)
{
    for (uint64_t id = hash_of(key, identity, nodes->seed);; id++) {
        Node *node = find_by_id(nodes, id);

        if (!node && id != 0)
            return add(nodes, id, key, identity);
        if (node && streq(node->key, key) && identity_equal(node->identity, identity))
            return node;
    }
}

static nsec_t heard_at(Evidence evidence)
{
    return MAX(evidence.checked.asked_at, evidence.listed.asked_at);
}

static void keep_newer(Lease *kept, Lease lease)
{
    if (lease.asked_at > kept->asked_at)
        *kept = lease;
}

/* A folder lasts as long as anything in it, so a job that keeps reading is not held up by checks of folders. */
static void vouch_for_parent(const Node *node, Node *parent)
{
    if (parent && node->evidence.checked.ends_at > parent->evidence.checked.ends_at)
        parent->evidence.checked = node->evidence.checked;
}

Node *nodes_learn(Nodes *nodes, const char *key, Identity identity, Evidence evidence)
{
    LOCK_SCOPE(&nodes->lock);
    Node *named = find_by_key(nodes, key);
    Node *node = named && identity_equal(named->identity, identity) ? named : find_or_add(nodes, key, identity);

    assert(node);
    /* A name that has changed may well change again, so a listing is not believed for it. */
    if (named && named != node)
        evidence.listed.ends_at = 0;
    if (named != node && (!named || heard_at(evidence) > heard_at(named->evidence))) {
        if (named)
            unname(nodes, named);
        LIMIT_GROWTH(nodes, by_key);
        HASH_ADD_KEYPTR(by_key, nodes->by_key, node->key, strlen(key), node);
        node->has_name = true;
        node->evidence = (Evidence){0};
    }
    keep_newer(&node->evidence.checked, evidence.checked);
    keep_newer(&node->evidence.listed, evidence.listed);
    vouch_for_parent(node, find_by_id(nodes, node->parent_id));
    return take_reference(nodes, node);
}

static void drop_reference(Nodes *nodes, Node *node)
{
    if (--node->references > 0)
        return;
    list_add(&nodes->unused, node);
    if (nodes->unused.count <= UNUSED_NODES_MAX)
        return;

    Node *oldest = TAILQ_FIRST(&nodes->unused.nodes);
    list_remove(&nodes->unused, oldest);
    unname(nodes, oldest);
    assert(nodes->by_id);
    HASH_DELETE(by_id, nodes->by_id, oldest);
    free(oldest);
}

void nodes_unref(Nodes *nodes, Node *node)
{
    if (!node)
        return;

    LOCK_SCOPE(&nodes->lock);
    drop_reference(nodes, node);
}

void nodes_unname(Nodes *nodes, Node *node)
{
    LOCK_SCOPE(&nodes->lock);

    unname(nodes, node);
}

void nodes_condemn(Nodes *nodes, Node *node)
{
    LOCK_SCOPE(&nodes->lock);

    node->is_damaged = true;
    nodes->seed++;
    unname(nodes, node);
}

void nodes_note_damage_mark(Nodes *nodes, uint64_t mark)
{
    LOCK_SCOPE(&nodes->lock);

    if (mark == nodes->damage_mark)
        return;
    nodes->damage_mark = mark;
    nodes->seed++;
    for (Node *node = nodes->by_id; node; node = node->by_id.next)
        if (!identity_is_folder(node->identity))
            unname(nodes, node);
}

static void note_use(Nodes *nodes, Node *folder)
{
    if (folder->kernel_lookups == 0)
        return;
    list_remove(&nodes->kernel_folders, folder);
    list_add(&nodes->kernel_folders, folder);
}

void nodes_note_lookup(Nodes *nodes, Node *node, Node *parent)
{
    LOCK_SCOPE(&nodes->lock);

    node->parent_id = parent->id;
    if (identity_is_folder(node->identity)) {
        if (node->kernel_lookups++ == 0)
            list_add(&nodes->kernel_folders, take_reference(nodes, node));
        note_use(nodes, node);
    }
    note_use(nodes, parent);
    vouch_for_parent(node, parent);
}

void nodes_note_forget(Nodes *nodes, uint64_t id, uint64_t count)
{
    LOCK_SCOPE(&nodes->lock);
    Node *node = find_by_id(nodes, id);

    if (node)
        node->may_have_pages = false;
    if (!node || node->kernel_lookups == 0)
        return;
    node->kernel_lookups -= MIN(count, node->kernel_lookups);
    if (node->kernel_lookups == 0) {
        list_remove(&nodes->kernel_folders, node);
        drop_reference(nodes, node);
    }
}

Node *nodes_find_surplus_folder(Nodes *nodes, uint64_t *ret_parent_id)
{
    LOCK_SCOPE(&nodes->lock);
    Node *oldest = TAILQ_FIRST(&nodes->kernel_folders.nodes);

    if (nodes->kernel_folders.count <= KERNEL_FOLDERS_MAX)
        return NULL;
    note_use(nodes, oldest);
    *ret_parent_id = oldest->parent_id;
    return take_reference(nodes, oldest);
}
