/* What to read, in which order, and what the bytes must be. A piece is a whole object or one range of it. */
#pragma once
#include "base/clock.h"
#include "bench/support/content.h"

#define NAME_LIMIT 256

typedef enum Order {
    ORDER_RANDOM, /* Without end. The others read each piece once. */
    ORDER_SHUFFLED,
    ORDER_SEQUENTIAL, /* Readers take turns at one cursor. */
    ORDER_SCANS,      /* Each reader goes through its own part. */
    ORDER_COUNT,
} Order;

typedef struct Workload {
    const char *names;     /* A run of '#' stands for the object's number. */
    const char *list_file; /* If set, the numbers of the pieces to read, in place of an order. */
    uint64_t objects;
    uint64_t object_size;
    uint64_t piece_size;
    uint64_t readers;
    uint64_t seed;
    uint64_t subset; /* If not 0, a shuffled order has only so many pieces: the same ones, whatever the seed. */
    uint64_t take;   /* If not 0, readers ask from a piece to the object's end, and hang up after so many bytes. */
    Order order;
    bool check_every_byte;  /* Otherwise both ends of whatever one system call returns. */
    bool skim;              /* Copies out only samples, since copying costs more than a server's sendfile(). */
    bool counts_failures;   /* An error or a cut reply stops only its reader. Wrong bytes still end the run. */
    bool retries;           /* After such a failure the reader asks again, on a new connection. */
    bool words_are_numbers; /* Objects from bulk_load repeat their number instead of the pattern. */

    uint64_t pieces;
    uint64_t *cursors;
    uint64_t *sequence; /* The pieces in the order of their reads, or NULL. */

    uint64_t bytes_read;
    uint64_t pieces_read;
    uint64_t failures;
    nsec_t *latencies;
    size_t latencies_capacity;
} Workload;

typedef struct Piece {
    char name[NAME_LIMIT];
    uint64_t object;
    Content content;
    uint64_t start;
    uint64_t offset; /* Of the next byte expected. */
    uint64_t end;
    nsec_t started;
} Piece;

void workload_prepare(Workload *workload);
void workload_clear(Workload *workload);

/* Returns false when this reader has nothing left. */
bool workload_next(Workload *workload, uint64_t reader, Piece *ret);

/* Dies if the bytes are wrong. Returns whether they complete the piece. */
bool workload_accept(Workload *workload, Piece *piece, const char *data, size_t size);

nsec_t workload_latency_percentile(Workload *workload, unsigned percent);
