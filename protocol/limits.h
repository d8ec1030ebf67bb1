/* How much of a request we are willing to parse. Each limit on bytes is above what GCS itself accepts. */
#pragma once
#include "base/util.h"

#define LIMIT_TARGET_BYTES (20 * KIB)
#define LIMIT_HEADER_BYTES (20 * KIB) /* Names and values together. */
#define LIMIT_HEADER_COUNT 400
#define LIMIT_METADATA_BYTES (256 * KIB) /* A compose request, or what precedes the data in an upload. */
#define LIMIT_BATCH_BYTES (12 * MIB)
#define LIMIT_BATCH_CALLS 1024
#define LIMIT_BATCH_NAMES 8192
#define LIMIT_DELETE_BYTES (8 * MIB) /* The XML API's multi-delete. */
#define LIMIT_LISTED_NAMES 2048      /* In one body. Beyond it, the whole bucket counts as changed. */

/* Why a request is not served; fit for reply_error(). */
typedef struct Refusal {
    int status;
    const char *message; /* Static. */
} Refusal;
