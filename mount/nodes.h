/* Nodes: the files and folders that the mount remembers, by name and by the id that the kernel has for them.
 * Thread-safe. Does no I/O.
 *
 * An id follows from the name and the generation, and the kernel looks a file up before each use. So a file that is not
 * open can be forgotten at any time: it comes back with the same id, and finds its pages still cached. A folder has to
 * stay for as long as the kernel knows it, since it may be someone's working directory. */
#pragma once
#include <sys/queue.h>

#include "base/table.h"
#include "mount/objects.h"

typedef struct Nodes Nodes;

/* Why a name is believed to stand for its node. */
typedef struct Evidence {
    Lease checked; /* By the rule for stats, which is enough for open(). */
    Lease listed;  /* Enough for stat(). */
} Evidence;

typedef struct Node {
    uint64_t id;
    Identity identity;
    _Atomic unsigned open_count;
    _Atomic bool needs_check; /* Only a listing answered its last look-up. */
    _Atomic bool is_damaged;

    /* For guesses. */
    _Atomic bool may_have_pages; /* In the kernel's cache. */
    _Atomic bool tests_pages;    /* It was opened on that assumption, and no read has come since. */
    _Atomic uint64_t bytes_read; /* Of a model, after its start. */

    /* The table's own. */
    Evidence evidence;
    uint64_t parent_id;
    uint64_t kernel_lookups; /* Of a folder. Together they hold one reference. */
    unsigned references;
    bool has_name; /* It is what its key stands for. */
    TAILQ_ENTRY(Node) link;
    UT_hash_handle by_id, by_key;
    char key[];
} Node;

/* The root's key is "" for all buckets. */
Nodes *nodes_new(const char *root_key);
void nodes_free(Nodes *nodes);

/* For st_ino. The same in every mount. */
uint64_t inode_number(const char *key, Identity identity);

/* These three return a reference, the first two NULL if there is no such node. */
Node *nodes_get(Nodes *nodes, uint64_t id);
Node *nodes_find(Nodes *nodes, const char *key, Evidence *ret_evidence);
/* Takes one lease. Older news than the table has leaves the name as it is. */
Node *nodes_learn(Nodes *nodes, const char *key, Identity identity, Evidence evidence);

void nodes_unref(Nodes *nodes, Node *node); /* Accepts NULL. */

/* The name no longer stands for the node. */
void nodes_unname(Nodes *nodes, Node *node);
/* The same, and the name gets another id when it comes back, so that the kernel's pages are not used again. */
void nodes_condemn(Nodes *nodes, Node *node);
/* If the daemon's mark has changed, all files get other ids. Those that are open go on with their old ones. */
void nodes_note_damage_mark(Nodes *nodes, uint64_t mark);

/* The kernel's count of look-ups. */
void nodes_note_lookup(Nodes *nodes, Node *node, Node *parent);
void nodes_note_forget(Nodes *nodes, uint64_t id, uint64_t count);

/* While the kernel knows too many folders, returns a reference to one that it should be asked to forget. */
Node *nodes_find_surplus_folder(Nodes *nodes, uint64_t *ret_parent_id);

static inline const char *node_name(const Node *node)
{
    const char *slash = strrchr(node->key, '/');

    return slash ? slash + 1 : node->key;
}

/* To be freed. */
static inline char *node_child_key(const Node *folder, const char *name)
{
    return *folder->key ? xasprintf("%s/%s", folder->key, name) : xstrdup(name);
}
