/* A read under the daemon's identity, which waits its turn with the scheduler, is repeated when it fails or crawls,
 * and is hedged when it is slow to answer.
 *
 * Of two tries in a race, the first with a byte of its body wins. So the handler sees one reply at a time, and never
 * one whose status asks for a retry. */
#pragma once
#include "base/buffer.h"
#include "cache/origin.h"
#include "upstream/retry.h"
#include "upstream/scheduler/scheduler.h"
#include "upstream/transfer.h"

typedef struct Fetch Fetch;

/* A handler's verdict is one of these, ERROR_UNAVAILABLE for another try, or the error to end with. */
enum {
    FETCH_MORE = 0,
    FETCH_COMPLETE = 1
};

typedef struct FetchRequest {
    Buffer target;
    Headers headers;
    bool is_head;
    uint64_t expected_bytes;
} FetchRequest;

typedef struct FetchHandler {
    void (*describe)(Fetch *fetch, FetchRequest *request); /* Fills in an empty request, for each try. */
    int (*replied)(Fetch *fetch, const TransferState *reply);
    int (*received)(Fetch *fetch, const char *data, size_t size);
    int (*ended)(Fetch *fetch); /* The reply was whole. FETCH_MORE counts as ERROR_UNAVAILABLE. */

    /* Once and last: 0, a verdict's error, ERROR_UNAVAILABLE after all tries, or ERROR_CANCELLED. May free the fetch.
     */
    void (*done)(Fetch *fetch, ReadError error);
} FetchHandler;

typedef struct FetchOptions {
    const char *subject; /* Begins with the bucket's name. */
    const char *project; /* Who pays, or NULL. */
    Priority priority;
    uint64_t expected_bytes, lead_bytes; /* As in a Turn. */
    bool is_slow; /* By its nature, like a listing: it may take minutes, and is no measure of latency. */
} FetchOptions;

typedef struct Try {
    Fetch *fetch;
    Transfer *transfer;
    nsec_t started_at;
    bool has_won;
} Try;

/* Embedded in its owner, zeroed. Private. */
struct Fetch {
    Upstream *upstream;
    const FetchHandler *handler;
    FetchOptions options;
    Try tries[2];
    Retry retry;
    bool distrusts_connections;
    Timer timer; /* Until the hedge, the next look at the winner's speed, or the next round. */

    Turn turn; /* One for each round, which is a try and its hedges. */
    enum {
        ROUND_NONE,
        ROUND_AWAITED,
        ROUND_RUNNING,
    } round;
    unsigned rivals; /* That a slow request has had in this round. */
    bool is_cancelled;

    uint64_t bytes_since_look;
    unsigned crawling_looks, replacements;
};

/* The strings of the options must last until done(). Only describe() runs inside this call. */
void fetch_start(Fetch *fetch, Upstream *upstream, const FetchOptions *options, const FetchHandler *handler);

/* Neither from within the handler. */
void fetch_promote(Fetch *fetch); /* It becomes a demand, with all the tries of one. */
void fetch_cancel(Fetch *fetch);  /* Only done() follows, with ERROR_CANCELLED. */

/* What has been received will not be asked for again, so earlier failures no longer count. */
void fetch_note_progress(Fetch *fetch);
