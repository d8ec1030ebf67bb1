/* Version 1 of LMDB's file format, which every 0.9 release writes. For what has to be known before LMDB is called. */
#pragma once
#include <unistd.h>

#include "base/buffer.h"

static_assert(sizeof(size_t) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "LMDB's layout depends on both");

#define PAGE_BYTES_MAX (32 * KIB)
#define TREE_DEPTH_MAX 32
#define HEADER_PAGES 2
#define NO_PAGE UINT64_MAX

#define KIND_BRANCH 1
#define KIND_LEAF 2
#define KIND_OVERFLOW 4
#define NODE_OVERFLOWS 1
#define INTEGER_KEYS 0x08
#define KEY_FLAGS 0x7e

typedef struct PageHeader {
    uint64_t number;
    uint16_t unused;
    uint16_t kind;
    union {
        struct {
            uint16_t offsets_end; /* The offsets of the nodes follow this header, in the order of their keys. */
            uint16_t nodes_start; /* The nodes fill the rest of the page, without gaps. */
        };
        uint32_t overflow_pages;
    };
} PageHeader;

/* Followed by the key and, in a leaf, by the value or the number of its first overflow page. */
typedef struct NodeHeader {
    uint32_t size_or_child;
    uint16_t flags; /* In a branch, the high bits of the child. */
    uint16_t key_size;
} NodeHeader;

typedef struct Tree {
    uint32_t page_size;
    uint16_t flags;
    uint16_t depth;
    uint64_t statistics[4];
    uint64_t root;
} Tree;

typedef struct FileHeader {
    PageHeader page;
    uint64_t identity[3];
    Tree free_pages;
    Tree records;
    uint64_t last_page;
    uint64_t transaction;
} FileHeader;

typedef struct Node {
    NodeHeader header;
    Slice key;
    const uint8_t *value;
} Node;

static inline size_t layout_page_size(void)
{
    return MIN((size_t)getpagesize(), PAGE_BYTES_MAX);
}

/* LMDB's order: by bytes, and a prefix first. */
static inline int compare_keys(Slice a, Slice b)
{
    int order = memcmp(a.data, b.data, MIN(a.size, b.size));
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

static inline size_t node_count(const PageHeader *page)
{
    return (page->offsets_end - sizeof(*page)) / sizeof(uint16_t);
}

static inline size_t node_offset(const PageHeader *page, size_t position)
{
    return ((const uint16_t *)(page + 1))[position];
}

static inline Node node_at(const PageHeader *page, size_t offset)
{
    const uint8_t *start = (const uint8_t *)page + offset;
    Node node;

    memcpy(&node.header, start, sizeof(node.header));
    node.key = (Slice){start + sizeof(node.header), node.header.key_size};
    node.value = start + sizeof(node.header) + node.header.key_size;
    return node;
}

static inline uint64_t child_of(Node node)
{
    return node.header.size_or_child | (uint64_t)node.header.flags << 32;
}
