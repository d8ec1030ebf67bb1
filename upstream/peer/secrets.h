/* The secrets that the members of a group share, as peer-secret-file holds them: one on each line. The first signs, and
 * all are accepted, so that a group can move to a new one without stopping. */
#pragma once
#include "base/util.h"

#define PEER_SECRETS_MAX 4
#define PEER_SECRET_LENGTH_MIN 16
#define PEER_SECRET_LENGTH_MAX 512

typedef struct PeerSecrets {
    char items[PEER_SECRETS_MAX][PEER_SECRET_LENGTH_MAX + 1];
    size_t count; /* At least 1. */
} PeerSecrets;

/* Blocks. Returns NULL, or the fault and its fix, which repeats nothing from the file and which the caller frees. */
char *peer_secrets_read(const char *path, PeerSecrets *ret);
