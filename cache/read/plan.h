/* How the bytes of a read are best sent. */
#pragma once

#include <sys/uio.h>

#include "cache/pool/sendfile_cache.h"

/* Enough for 8 MiB at any offset. */
#define PIECES_MAX 9

typedef enum PlanKind {
    PLAN_COPY,   /* One small piece, when responses may hold no more blocks: copy it, then end the read. */
    PLAN_PIECES, /* Memory that lasts until the read ends. */
    PLAN_FILE, /* A file for sendfile(). The caller takes over its reference, or drops it and asks for another plan. */
    PLAN_STREAM, /* The caller asks for one piece after another. */
} PlanKind;

typedef struct Plan {
    PlanKind kind;
    BlockSource source; /* Of the first bytes. */
    struct iovec pieces[PIECES_MAX];
    const uint32_t *piece_crcs[PIECES_MAX]; /* The CRC32C of each that is a whole block, or NULL. */
    size_t piece_count;
    FileRange file;
} Plan;

/* Bytes of a PLAN_STREAM that stay in the pool, within the responses' share. A zeroed one is empty. */
typedef struct Loan {
    Slice bytes;
    const uint32_t *crc; /* If they are a whole block. */
    BlockPool *pool;
    Block *block;
} Loan;

/* Leaves it empty. It may outlast its read. */
void loan_return(Loan *loan);
