/* Where the members of a group are named: the items of the `peers` setting, and the lines of a file of members. */
#pragma once
#include "base/util.h"

#define DEFAULT_PEER_PORT "7428"
#define HOST_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
#define HOST_NAME_LENGTH_MAX 254

typedef enum PeerSourceKind {
    PEER_SOURCE_HOST, /* One member. */
    PEER_SOURCE_DNS,  /* A member at each address of the name. */
    PEER_SOURCE_FILE, /* Hosts, one on each line. */
} PeerSourceKind;

typedef struct PeerSource {
    PeerSourceKind kind;
    char *name;    /* A host's name, an IP address without brackets, or a path. */
    uint16_t port; /* Not for a file. */
} PeerSource;

typedef struct PeerSources {
    PeerSource *items;
    size_t count;
} PeerSources;

/* These add to the list. They return NULL, or the fault and its fix, which the caller frees. */
char *peer_sources_parse_host(PeerSources *list, PeerSourceKind kind, const char *text); /* HOST[:PORT] */
char *peer_sources_read_file(PeerSources *list, const char *path);                       /* Blocks. */

/* Copies the name. */
void peer_sources_add(PeerSources *list, PeerSource source);

/* Leaves the list empty. Fits _cleanup_(). */
void peer_sources_clear(PeerSources *list);
