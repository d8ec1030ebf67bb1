#include "bench/load/loaders.h"

#include <unistd.h>

#define PACED_RECEIVE_SIZE (64 * KIB)
#define POLL_MICROSECONDS 1000
#define RETRY_PAUSE (100 * MILLISECOND)
/* How much of a wait a loader makes up for afterwards, as it would with a short queue of batches. */
#define CATCH_UP_MAX (100 * MILLISECOND)

typedef struct Loader {
    Reader reader;
    nsec_t due; /* When it has consumed what it has received. */
    bool is_done;
} Loader;

/* Receives once, and asks for the next piece if that completes one. */
static void advance(Loader *loader, uint16_t port, SSL_CTX *tls_context, uint64_t pace)
{
    Reader *reader = &loader->reader;

    if (reader->state == READER_FAILED && reader->workload->retries)
        reader_retry(reader, port, tls_context);

    uint64_t earlier_bytes = reader->workload->bytes_read;
    bool is_complete =
        reader->state != READER_FAILED && reader_receive(reader, pace > 0 ? PACED_RECEIVE_SIZE : RECEIVE_SIZE);

    if (pace > 0) {
        nsec_t earliest = clock_now() - CATCH_UP_MAX;
        loader->due = MAX(loader->due, earliest) + (reader->workload->bytes_read - earlier_bytes) * SECOND / pace;
    }
    if (is_complete && reader->workload->take > 0) {
        wire_close(&reader->wire);
        reader_connect(reader, port, tls_context);
    }
    if (reader->state == READER_FAILED && reader->workload->retries)
        loader->due = clock_now() + RETRY_PAUSE;
    else
        loader->is_done = reader->state == READER_FAILED || (is_complete && !reader_request(reader));
}

nsec_t loaders_run(Workload *workload, uint16_t port, SSL_CTX *tls_context, uint64_t pace, nsec_t time_limit)
{
    _cleanup_free_ Loader *loaders = xcalloc(workload->readers, sizeof(Loader));

    for (uint64_t i = 0; i < workload->readers; i++) {
        loaders[i].reader = (Reader){.workload = workload, .number = i};
        reader_connect(&loaders[i].reader, port, tls_context);
    }

    nsec_t start = clock_now();
    for (uint64_t i = 0; i < workload->readers; i++) {
        loaders[i].due = start;
        loaders[i].is_done = !reader_request(&loaders[i].reader);
    }

    for (bool is_active = true; is_active && clock_now() - start < time_limit;) {
        uint64_t earlier_bytes = workload->bytes_read;
        nsec_t now = clock_now();

        is_active = false;
        for (Loader *loader = loaders; loader < loaders + workload->readers; loader++) {
            if (!loader->is_done && loader->due <= now)
                advance(loader, port, tls_context, pace);
            is_active |= !loader->is_done;
        }
        if (is_active && workload->bytes_read == earlier_bytes)
            usleep(POLL_MICROSECONDS);
    }
    return clock_now() - start;
}
