/* One keep-alive connection that asks for a piece, checks the reply, and only then asks for the next. */
#pragma once
#include "bench/load/workload.h"
#include "bench/support/wire.h"

#define RECEIVE_SIZE (256 * KIB)

typedef enum ReaderState {
    READER_IDLE,
    READER_AWAITING_HEAD,
    READER_AWAITING_BODY,
    READER_FAILED, /* Only in a workload that counts failures. */
} ReaderState;

typedef struct Reader {
    Workload *workload;
    uint64_t number;
    Wire wire;
    ReaderState state;
    Piece piece;
    size_t head_size;
    char head[WIRE_HEAD_LIMIT];
} Reader;

/* Each of these dies on a fault or a wrong reply. */
void reader_connect(Reader *reader, uint16_t port, SSL_CTX *tls_context);

/* Returns false if the workload has nothing left for this reader. */
bool reader_request(Reader *reader);

/* Asks for the piece that failed from its start, on a new connection. */
void reader_retry(Reader *reader, uint16_t port, SSL_CTX *tls_context);

/* Takes up to `size_max` bytes of what has arrived, without waiting. Returns whether the piece is now complete. */
bool reader_receive(Reader *reader, size_t size_max);

/* Writes the next object instead of reading it, and waits for the reply. */
void reader_upload(Reader *reader);
