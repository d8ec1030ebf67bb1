/* The kinds of value that a setting can have, and how each is read. */
#pragma once
#include "daemon/settings/settings.h"

#define ARRAY_APPEND(array, item)                                                                  \
    do {                                                                                           \
        (array)->items = xrealloc((array)->items, ((array)->count + 1) * sizeof(*(array)->items)); \
        (array)->items[(array)->count++] = (item);                                                 \
    } while (0)

typedef struct Value {
    const char *text;      /* Not empty. */
    const char *directory; /* Where a relative path starts; NULL for the working directory. */
} Value;

typedef struct Kind {
    const char *placeholder; /* For --help. */
    const char *separators;  /* Between the items of a list; NULL if it is not one. */

    /* Sets the field, or adds one item to a list. Returns NULL, or the fault and its fix, which the caller frees. */
    char *(*parse)(Value value, void *field);
    void (*clear)(void *field); /* NULL if the field owns nothing. */
} Kind;

extern const Kind kind_amount, kind_share, kind_boolean, kind_buckets, kind_credentials, kind_directories,
    kind_directory, kind_engine, kind_file, kind_hosts, kind_listen, kind_memory, kind_name, kind_networks, kind_output,
    kind_path, kind_peers, kind_prefetch, kind_prefix, kind_price, kind_timeout, kind_ttl, kind_url, kind_users,
    kind_wait, kind_workers;

/* Like parse, but takes any text, and all the items of a list. */
char *kind_read(const Kind *kind, Value value, void *field);

/* Measures the name, IPv4 address or [IPv6 address] at the start, and checks the :port that may follow it.
 * Returns what comes after both, or NULL. */
const char *authority_scan(const char *text, size_t *ret_host_length);
