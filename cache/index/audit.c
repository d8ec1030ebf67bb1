#include "cache/index/audit.h"

#include <unistd.h>

#include "cache/index/layout.h"

typedef struct Audit {
    int fd;
    size_t page_size;
    uint64_t last_page;
    bool in_free_pages;
} Audit;

/* A page, as its parent describes it, and the changes that fall into it. */
typedef struct Subtree {
    uint64_t root;
    unsigned depth;
    Slice low, high; /* Without data if there is no such bound. */
    const DatabaseChange *changes;
    size_t change_count;
} Subtree;

static int compare_changes(const void *a, const void *b)
{
    return compare_keys(((const DatabaseChange *)a)->key, ((const DatabaseChange *)b)->key);
}

static uint64_t load_number(const void *place)
{
    uint64_t number;

    memcpy(&number, place, sizeof(number));
    return number;
}

static bool precedes(const Audit *audit, Slice a, Slice b)
{
    return audit->in_free_pages ? load_number(a.data) < load_number(b.data) : compare_keys(a, b) < 0;
}

static bool read_page(const Audit *audit, uint64_t number, uint16_t kind, void *page, size_t size)
{
    const PageHeader *header = page;

    return number >= HEADER_PAGES && number <= audit->last_page &&
           pread(audit->fd, page, size, (off_t)(number * audit->page_size)) == (ssize_t)size &&
           header->number == number && header->kind == kind;
}

/* Whether the offsets name exactly the nodes that lie back to back in the page. */
static bool nodes_fit(const Audit *audit, const PageHeader *page)
{
    uint8_t is_start[PAGE_BYTES_MAX];
    size_t offset = page->nodes_start, count = 0;

    if (page->offsets_end <= sizeof(*page) || page->offsets_end > offset || (page->offsets_end | offset) % 2 != 0)
        return false;

    memset(is_start, 0, audit->page_size);
    for (; offset + sizeof(NodeHeader) <= audit->page_size; count++) {
        NodeHeader node = node_at(page, offset).header;
        size_t size = sizeof(node) + node.key_size;

        if (page->kind == KIND_LEAF)
            size += node.flags == NODE_OVERFLOWS ? sizeof(uint64_t) : node.size_or_child;
        if (node.key_size > DATABASE_KEY_MAX || size > audit->page_size / 2)
            return false;
        is_start[offset] = true;
        offset += ROUND_UP(size, 2);
    }
    if (offset != audit->page_size || count != node_count(page))
        return false;

    for (size_t i = 0; i < count; i++) {
        if (node_offset(page, i) >= audit->page_size || !is_start[node_offset(page, i)])
            return false;
        is_start[node_offset(page, i)] = false;
    }
    return true;
}

static bool keys_are_in_order(const Audit *audit, const PageHeader *page, const Subtree *subtree)
{
    Slice previous = {0};

    /* The first key of a branch means nothing. */
    for (size_t i = page->kind == KIND_BRANCH; i < node_count(page); i++) {
        Slice key = node_at(page, node_offset(page, i)).key;

        if (audit->in_free_pages ? key.size != sizeof(uint64_t) : key.size == 0)
            return false;
        if (previous.data ? !precedes(audit, previous, key) : subtree->low.data && precedes(audit, key, subtree->low))
            return false;
        previous = key;
    }
    return !previous.data || !subtree->high.data || precedes(audit, previous, subtree->high);
}

/* A count, and then that many page numbers in falling order. */
static bool is_page_list(const Audit *audit, const uint8_t *list, size_t size)
{
    uint64_t above = audit->last_page + 1;

    if (size < sizeof(uint64_t) || load_number(list) >= size / sizeof(uint64_t))
        return false;
    for (uint64_t i = 1, count = load_number(list); i <= count; i++) {
        uint64_t number = load_number(list + i * sizeof(uint64_t));
        if (number >= above)
            return false;
        above = number;
    }
    return above >= HEADER_PAGES;
}

static bool value_is_sound(const Audit *audit, Node node)
{
    size_t size = node.header.size_or_child;

    if (node.header.flags != NODE_OVERFLOWS)
        return node.header.flags == 0 && (!audit->in_free_pages || is_page_list(audit, node.value, size));

    PageHeader header;
    uint64_t first = load_number(node.value);
    if (!read_page(audit, first, KIND_OVERFLOW, &header, sizeof(header)) ||
        first + header.overflow_pages > audit->last_page + 1 ||
        sizeof(header) + size > header.overflow_pages * audit->page_size)
        return false;
    if (!audit->in_free_pages)
        return true;

    _cleanup_free_ uint8_t *pages = xmalloc(sizeof(header) + size);
    return read_page(audit, first, KIND_OVERFLOW, pages, sizeof(header) + size) &&
           is_page_list(audit, pages + sizeof(header), size);
}

static bool subtree_is_sound(const Audit *audit, const Subtree *subtree);

static Subtree child_at(const PageHeader *page, const Subtree *parent, size_t position)
{
    Node node = node_at(page, node_offset(page, position));
    bool is_last = position + 1 == node_count(page);

    return (Subtree){.root = child_of(node),
                     .depth = parent->depth - 1,
                     .low = position == 0 ? parent->low : node.key,
                     .high = is_last ? parent->high : node_at(page, node_offset(page, position + 1)).key};
}

/* A delete can make a page borrow from a neighbour or merge with it, so those are visited too, down their edges. */
static bool children_are_sound(const Audit *audit, const PageHeader *page, const Subtree *parent)
{
    const DatabaseChange *change = parent->changes, *end = change + parent->change_count;
    size_t count = node_count(page);
    bool follows_delete = false, visited_previous = true;

    for (size_t i = 0; i < count; i++) {
        Subtree child = child_at(page, parent, i);
        bool deletes = false;

        for (child.changes = change; change < end && (i + 1 == count || precedes(audit, change->key, child.high));)
            deletes |= !change++->value.data;
        child.change_count = (size_t)(change - child.changes);

        if (deletes && !visited_previous) {
            Subtree previous = child_at(page, parent, i - 1);
            previous.changes = change;
            if (!subtree_is_sound(audit, &previous))
                return false;
        }

        bool is_edge = parent->change_count == 0 && (i == 0 || i + 1 == count);
        visited_previous = audit->in_free_pages || child.change_count > 0 || follows_delete || is_edge;
        if (visited_previous && !subtree_is_sound(audit, &child))
            return false;
        follows_delete = deletes;
    }
    return true;
}

static bool subtree_is_sound(const Audit *audit, const Subtree *subtree)
{
    _cleanup_free_ PageHeader *page = xmalloc(audit->page_size);

    if (!read_page(audit, subtree->root, subtree->depth == 1 ? KIND_LEAF : KIND_BRANCH, page, audit->page_size) ||
        !nodes_fit(audit, page) || !keys_are_in_order(audit, page, subtree))
        return false;
    if (page->kind == KIND_BRANCH)
        return children_are_sound(audit, page, subtree);

    for (size_t i = 0; i < node_count(page); i++)
        if (!value_is_sound(audit, node_at(page, node_offset(page, i))))
            return false;
    return true;
}

static bool tree_is_sound(const Audit *audit, const Tree *tree, const DatabaseChange *changes, size_t count)
{
    if (tree->root == NO_PAGE || tree->depth == 0)
        return tree->root == NO_PAGE && tree->depth == 0;
    return tree->depth < TREE_DEPTH_MAX &&
           subtree_is_sound(
               audit, &(Subtree){.root = tree->root, .depth = tree->depth, .changes = changes, .change_count = count});
}

bool audit_passes(const Snapshot *snapshot, const DatabaseChange *changes, size_t count)
{
    Audit audit = {.fd = snapshot->fd, .page_size = layout_page_size()};
    off_t header_offset = (off_t)(snapshot->transaction % HEADER_PAGES * audit.page_size);
    FileHeader header;

    if (pread(audit.fd, &header, sizeof(header), header_offset) != sizeof(header) ||
        header.transaction != snapshot->transaction || header.free_pages.page_size != audit.page_size ||
        (header.free_pages.flags & KEY_FLAGS) != INTEGER_KEYS || header.records.flags != 0 ||
        header.last_page < HEADER_PAGES - 1 || header.last_page >= snapshot->largest_size / audit.page_size)
        return false;
    audit.last_page = header.last_page;

    _cleanup_free_ DatabaseChange *sorted = xcalloc(count, sizeof(*sorted));
    if (count > 0)
        qsort(memcpy(sorted, changes, count * sizeof(*sorted)), count, sizeof(*sorted), compare_changes);
    if (!tree_is_sound(&audit, &header.records, sorted, count))
        return false;

    audit.in_free_pages = true;
    return tree_is_sound(&audit, &header.free_pages, sorted, 0);
}
