#include "mount/guesses.h"

#include <stdatomic.h>

#include "protocol/text.h"

/* A file up to this size is one block in the daemon. */
#define SMALL_FILE_BYTES_MAX MIB

/* A thread that has read so many small files is taken for a loader. Each look-up that fetches counts against one, so a
 * thread that goes on to stat() wastes a single guess. */
#define LOADER_OPENS 8
#define THREAD_SLOTS 1024

/* After so many reopened files in a row have had no pages, the dataset is taken to be larger than the page cache. One
 * in so many then goes on testing that. */
#define EVICTED_STREAK 16

/* A model's header is within its start, which for GGUF holds the vocabulary, or in a zip's directory at its end.
 * Whoever reads more than a directory's worth after that start is taken to be loading it. */
#define MODEL_START_BYTES (16 * MIB)
#define MODEL_DIRECTORY_BYTES MIB

struct Guesses {
    _Atomic int small_opens[THREAD_SLOTS];
    _Atomic uint64_t evicted_streak, reopenings;
};

Guesses *guesses_new(void)
{
    return xnew(Guesses);
}

static _Atomic int *small_opens_of(const Operation *operation)
{
    return &operation->mount->guesses->small_opens[fuse_req_ctx(operation->request)->pid % THREAD_SLOTS];
}

static bool is_small_file(const Node *node)
{
    return node->identity.size > 0 && node->identity.size <= SMALL_FILE_BYTES_MAX;
}

bool guess_lookup_is_for_open(const Operation *operation, const Node *known)
{
    return *small_opens_of(operation) >= LOADER_OPENS && (!known || is_small_file(known));
}

void guesses_note_fetching_lookup(const Operation *operation)
{
    (*small_opens_of(operation))--;
}

static bool seems_evicted(Guesses *guesses, const Node *node)
{
    return guesses->evicted_streak >= EVICTED_STREAK && node->open_count == 0 &&
           ++guesses->reopenings % EVICTED_STREAK != 0;
}

bool guess_open_needs_bytes(const Operation *operation, Node *node)
{
    if (!is_small_file(node))
        return false;
    if (node->may_have_pages && !seems_evicted(operation->mount->guesses, node)) {
        node->tests_pages = true;
        return false;
    }
    if (*small_opens_of(operation) < LOADER_OPENS)
        (*small_opens_of(operation))++;
    return true;
}

static bool is_model(const Node *node)
{
    const char *extension = strrchr(node_name(node), '.');

    return extension && is_one_of(extension, ".safetensors .gguf .pt .pth .ckpt");
}

bool guess_read_is_one_of_all(Guesses *guesses, Node *node, uint64_t offset, uint64_t length)
{
    if (atomic_exchange(&node->tests_pages, false))
        guesses->evicted_streak++;
    if (offset >= MODEL_START_BYTES && is_model(node))
        node->bytes_read += length;
    return node->bytes_read > MODEL_DIRECTORY_BYTES;
}

void guesses_note_close(Guesses *guesses, Node *node)
{
    if (atomic_exchange(&node->tests_pages, false))
        guesses->evicted_streak = 0;
}
