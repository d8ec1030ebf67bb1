#include "cache/index/residency.h"

#include <sys/mman.h>

#include "cache/index/layout.h"

static bool is_absent(const void *page)
{
    unsigned char state;

    return mincore((void *)page, 1, &state) == 0 && !(state & 1);
}

/* Has no key if it does not lie within the page. */
static Node checked_node(const PageHeader *page, size_t position)
{
    size_t offset = node_offset(page, position), room = layout_page_size() - sizeof(NodeHeader);
    Node node = offset <= room ? node_at(page, offset) : (Node){0};

    return offset + node.key.size <= room ? node : (Node){0};
}

/* NO_PAGE if the page makes no sense. The first key of a branch means nothing. */
static uint64_t child_for(const PageHeader *branch, Slice key)
{
    size_t low = 0, high = node_count(branch);

    if (branch->kind != KIND_BRANCH || high == 0 || high > layout_page_size() / sizeof(NodeHeader))
        return NO_PAGE;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        Node node = checked_node(branch, middle);

        if (!node.key.data)
            return NO_PAGE;
        *(compare_keys(key, node.key) < 0 ? &high : &low) = middle;
    }
    return child_of(checked_node(branch, low));
}

uint64_t residency_find_absent_page(Slice file, Slice key)
{
    const uint8_t *pages = file.data;
    size_t page_size = layout_page_size();
    const FileHeader *first = file.data, *second = (const void *)(pages + page_size);
    const FileHeader *header = first->transaction > second->transaction ? first : second;
    uint64_t number = header->records.root, last = MIN(header->last_page, file.size / page_size - 1);

    for (unsigned depth = MIN(header->records.depth, TREE_DEPTH_MAX); depth > 0 && number <= last; depth--) {
        const void *page = pages + number * page_size;

        if (is_absent(page))
            return number * page_size;
        if (depth > 1)
            number = child_for(page, key);
    }
    return 0;
}
