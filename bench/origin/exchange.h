/* One request and its reply, at the pace of a distant server. Every send returns whether the connection is still
 * usable. */
#pragma once
#include "base/clock.h"
#include "bench/support/wire.h"

#define CHUNK_SIZE (256 * KIB)

typedef struct Pace {
    nsec_t delay;              /* Before every reply. */
    uint64_t bytes_per_second; /* For each body, in either direction; 0 for no limit. */
    uint64_t stall_every;      /* One read in this many is delayed further; 0 for none. */
    nsec_t stall;
    uint64_t retry_after; /* Seconds, for the Retry-After of a 429; 0 for no such header. */
} Pace;

typedef struct Exchange {
    Wire *wire;
    const Pace *pace;
    char method[8];
    char *path; /* Decoded. */
    char *query;

    nsec_t arrived;
    nsec_t body_started;
    nsec_t body_due;
    uint64_t body_left;
    const char *early_body; /* What came with the head. */
    size_t early_body_size;
    char head[WIRE_HEAD_LIMIT];
} Exchange;

/* The wire and the pace must be set, and the rest zero. Clients wait for each reply, and send no chunked bodies. */
bool exchange_receive_head(Exchange *exchange);
void exchange_clear(Exchange *exchange);

/* Decoded, and to be freed; NULL if it is absent. */
char *exchange_parameter(const Exchange *exchange, const char *name);

/* Takes up to CHUNK_SIZE bytes while body_left is not 0. Returns 0 if the connection has ended. */
size_t exchange_receive_body(Exchange *exchange, char *data);

/* Each of the headers ends in CRLF. */
bool exchange_send_head(Exchange *exchange, const char *status, const char *headers, uint64_t body_size);

/* A body is sent in pieces of at most exchange_piece_size() bytes. */
size_t exchange_piece_size(void);
bool exchange_send_body(Exchange *exchange, const char *data, size_t size);

bool exchange_send_text(Exchange *exchange, const char *status, const char *headers, const char *text);
bool exchange_send_json(Exchange *exchange, const char *json);
bool exchange_send_error(Exchange *exchange, const char *status);

/* GCS's 429, in the format of the API that was called. */
bool exchange_send_throttled(Exchange *exchange);
