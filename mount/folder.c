/* Open folders. Each holds one page of its listing at a time, and the kernel makes one request on it at a time. */
#include <limits.h>
#include <stdatomic.h>

#include "mount/nodes.h"
#include "mount/operations.h"

#define DOT_ENTRIES 2

typedef struct OpenFolder {
    Node *node;
    FolderPage page;
    bool has_page;
    uint64_t page_offset; /* Of its first name, among all of the folder's. */
    size_t shown;         /* Its first names. The others wait for the next page. */
} OpenFolder;

/* A folder passes from thread to thread through the kernel, which ThreadSanitizer cannot see. So each counts this up
 * before its reply, and the next reads it. */
static _Atomic unsigned handovers;

static OpenFolder *folder_of(const struct fuse_file_info *info)
{
    (void)atomic_load(&handovers);
    return (OpenFolder *)(uintptr_t)info->fh;
}

static bool is_file_name(const char *name)
{
    return *name && !streq(name, ".") && !streq(name, "..") && strlen(name) <= NAME_MAX;
}

/* In GCS's order, where a folder's name ends in a slash. */
static int compare_listed(const char *a, bool a_is_folder, const char *b, bool b_is_folder)
{
    for (; *a && *a == *b; a++)
        b++;
    return (*a ? (unsigned char)*a : a_is_folder * '/') - (*b ? (unsigned char)*b : b_is_folder * '/');
}

/* Of two with one name, the one that is shown comes first, by the rule in lookup.c. */
static int compare_names(const void *left, const void *right)
{
    const ListedName *a = left, *b = right;

    return strcmp(a->name, b->name) ?: (b->identity.size > 0) - (a->identity.size > 0)
                                           ?: identity_is_folder(b->identity) - identity_is_folder(a->identity);
}

/* Whether a folder of the same name might still come, after the name that the page ends in. */
static bool is_undecided(const ListedName *listed, const ListedName *last)
{
    return !identity_is_folder(listed->identity) &&
           compare_listed(listed->name, true, last->name, identity_is_folder(last->identity)) > 0;
}

/* Leaves each name once, and the undecided ones last. Returns how many come before those. */
static size_t arrange(FolderPage *page)
{
    _cleanup_free_ ListedName *names = page->names;
    size_t count = page->count, shown = 0;
    ListedName last = {.name = ""};

    qsort(names, count, sizeof(ListedName), compare_names);
    for (const ListedName *listed = names; listed < names + count; listed++)
        if (compare_listed(listed->name, identity_is_folder(listed->identity), last.name,
                           identity_is_folder(last.identity)) > 0)
            last = *listed;

    page->names = xcalloc(count + 1, sizeof(ListedName));
    page->count = 0;
    for (int undecided = 0; undecided <= 1; undecided++) {
        shown = page->count;
        for (size_t i = 0; i < count; i++)
            if (is_file_name(names[i].name) && (i == 0 || !streq(names[i].name, names[i - 1].name)) &&
                undecided == (page->next_token && is_undecided(&names[i], &last)))
                page->names[page->count++] = (ListedName){xstrdup(names[i].name), names[i].identity, names[i].lease};
    }
    for (size_t i = 0; i < count; i++)
        free(names[i].name);
    return shown;
}

static void remember(Nodes *nodes, const OpenFolder *folder)
{
    for (const ListedName *listed = folder->page.names; listed < folder->page.names + folder->shown; listed++) {
        _cleanup_free_ char *key = node_child_key(folder->node, listed->name);

        nodes_unref(nodes, nodes_learn(nodes, key, listed->identity, (Evidence){.listed = listed->lease}));
    }
}

/* Leaves the folder as it was if it fails. */
static int turn_page(const Operation *operation, OpenFolder *folder)
{
    FolderPage *old = &folder->page;
    FolderPage page = {xcalloc(old->count - folder->shown + 1, sizeof(ListedName)), .count = 0};

    for (size_t i = folder->shown; i < old->count; i++)
        page.names[page.count++] =
            (ListedName){xstrdup(old->names[i].name), old->names[i].identity, old->names[i].lease};

    /* Old news that came only after this listing would void its lease. */
    int r = leases_catch_up(operation);
    if (r == 0 && *folder->node->key)
        r = folder_list(operation, folder->node->key, old->next_token, &page);
    if (r < 0) {
        folder_page_clear(&page);
        return r;
    }
    folder_page_clear(old);
    folder->page = page;
    folder->has_page = true;
    folder->page_offset += folder->shown;
    folder->shown = arrange(&folder->page);
    remember(operation->mount->nodes, folder);
    return 0;
}

/* Moves to the page that has the name at that offset, or to the last. */
static int seek(const Operation *operation, OpenFolder *folder, uint64_t offset, bool starts_over)
{
    int r = 0;

    if (starts_over || offset < folder->page_offset) {
        folder_page_clear(&folder->page);
        *folder = (OpenFolder){.node = folder->node};
    }
    while (r == 0 && (!folder->has_page || (offset >= folder->page_offset + folder->shown && folder->page.next_token)))
        r = turn_page(operation, folder);
    return r;
}

/* Returns false if there is no entry at that offset in the page. */
static bool describe_entry(const OpenFolder *folder, uint64_t offset, const char **ret_name, struct stat *ret)
{
    const Node *node = folder->node;
    _cleanup_free_ char *key = NULL;
    Identity identity = {0};

    if (offset < DOT_ENTRIES) {
        *ret_name = offset == 0 ? "." : "..";
        key = offset == 0 ? xstrdup(node->key) : xstrndup(node->key, (size_t)MAX(node_name(node) - node->key - 1, 0));
    } else if (offset - DOT_ENTRIES < folder->page_offset + folder->shown) {
        const ListedName *listed = &folder->page.names[offset - DOT_ENTRIES - folder->page_offset];

        *ret_name = listed->name;
        key = node_child_key(node, listed->name);
        identity = listed->identity;
    } else
        return false;
    *ret = (struct stat){.st_ino = inode_number(key, identity),
                         .st_mode = identity_is_folder(identity) ? S_IFDIR : S_IFREG};
    return true;
}

void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
    Operation operation = operation_begin(request);
    OpenFolder *folder = folder_of(info);

    int r = seek(&operation, folder, (uint64_t)(MAX(offset, DOT_ENTRIES) - DOT_ENTRIES), offset == 0);
    if (r < 0) {
        handovers++;
        /* The C library takes ENOENT for the end of the folder. */
        fuse_reply_err(request, r == -ENOENT ? EIO : -r);
        return;
    }

    _cleanup_free_ char *entries = xmalloc(size);
    size_t used = 0;
    const char *name;
    for (struct stat attributes; describe_entry(folder, (uint64_t)offset++, &name, &attributes);) {
        size_t needed = fuse_add_direntry(request, entries + used, size - used, name, &attributes, offset);

        if (needed > size - used)
            break;
        used += needed;
    }
    handovers++;
    fuse_reply_buf(request, entries, used);
}

static void close_folder(Mount *mount, OpenFolder *folder)
{
    folder_page_clear(&folder->page);
    nodes_unref(mount->nodes, folder->node);
    free(folder);
}

void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    Mount *mount = fuse_req_userdata(request);
    Node *node = nodes_get(mount->nodes, id);

    if (!node) {
        fuse_reply_err(request, ESTALE);
        return;
    }

    OpenFolder *folder = xnew(OpenFolder);
    folder->node = node;
    info->fh = (uintptr_t)folder;
    handovers++;
    if (fuse_reply_open(request, info) < 0)
        close_folder(mount, folder);
}

void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    close_folder(fuse_req_userdata(request), folder_of(info));
    fuse_reply_err(request, 0);
}
