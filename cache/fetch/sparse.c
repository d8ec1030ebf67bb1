#include "cache/fetch/sparse.h"

#include "base/metrics.h"
#include "cache/fetch/fill.h"

/* A block's byte in Content.touches holds a count, above the chunk that was touched last. Two touches of a block happen
 * by chance, unless they are of one chunk. */
#define TOUCHES_TO_FETCH 3
_Static_assert((TOUCHES_TO_FETCH + 1) * CHUNKS_PER_BLOCK <= 256, "a count and a chunk fit in a byte");

/* Once this share of an object's blocks has had that many, the rest is likely to be read too. */
#define DENSE_SHARE_DIVISOR 8

typedef struct SparseFetch {
    CacheWorker *worker;
    Version *version;
    Block *fragment;
    uint32_t received;
    Call call;
} SparseFetch;

bool sparse_note_touch(Content *content, uint64_t offset, uint64_t length)
{
    if (content_is_small(content) || content->size > CONTENT_BYTES_MAX)
        return true;

    LOCK_SCOPE(&content->lock);
    if (!content->touches)
        content->touches = xcalloc(content_block_count(content), 1);
    uint8_t *touches = &content->touches[offset / BLOCK_BYTES];
    size_t count = *touches / CHUNKS_PER_BLOCK, chunk = offset % BLOCK_BYTES / CHUNK_BYTES;
    bool is_repeat = count > 0 && *touches % CHUNKS_PER_BLOCK == chunk;

    /* The block was fetched before, and evicted. By these odds, doing so again costs about what the ranges do. */
    bool was_evicted = count == TOUCHES_TO_FETCH;
    bool is_dense = count + 1 == TOUCHES_TO_FETCH;
    bool is_read_through = content->dense_blocks > 1 + content_block_count(content) / DENSE_SHARE_DIVISOR;
    bool fetches = is_repeat || (was_evicted ? random_u64() % BLOCK_BYTES < length : is_dense || is_read_through);

    content->dense_blocks += is_dense;
    *touches = (fetches || was_evicted ? TOUCHES_TO_FETCH : count + 1) * CHUNKS_PER_BLOCK + chunk;
    return fetches;
}

static uint64_t on_answer(Call *call, const Answer *answer)
{
    return fill_is_answered(CONTAINER_OF(call, SparseFetch, call)->version, call, answer) ? answer->length : 0;
}

static void *find_place(Call *call)
{
    SparseFetch *fetch = CONTAINER_OF(call, SparseFetch, call);

    return fetch->fragment->data + fetch->received;
}

static void on_data(Call *call, const void *data, size_t size)
{
    SparseFetch *fetch = CONTAINER_OF(call, SparseFetch, call);

    assert(size <= fetch->fragment->size - fetch->received);
    fetch->fragment->is_from_peer = call->is_from_peer;
    if (data != find_place(call))
        memcpy(find_place(call), data, size);
    fetch->received += size;
}

static void on_done(Call *call, ReadError error)
{
    SparseFetch *fetch = CONTAINER_OF(call, SparseFetch, call);
    CacheWorker *worker = fetch->worker;

    if (error == ERROR_NONE && fetch->received < fetch->fragment->size)
        error = ERROR_VERSION_GONE;
    block_finish(worker->cache->pool, fetch->fragment, fill_note_error(worker->cache, fetch->version, error));
    block_unref(fetch->fragment);
    version_unref(fetch->version);
    free(fetch);
    worker->operations--;
}

void sparse_fetch(CacheWorker *worker, Version *version, Block *fragment, CallRoute route)
{
    SparseFetch *fetch = xnew(SparseFetch);

    fragment->source = SOURCE_UPSTREAM;
    *fetch = (SparseFetch){.worker = worker, .version = version_ref(version), .fragment = block_ref(fragment)};
    fetch->call = (Call){.kind = CALL_BYTES,
                         .key = version->key,
                         .project = version->project,
                         .generation = version->info.generation,
                         .offset = fragment->key.index * BLOCK_BYTES + fragment->start,
                         .length = fragment->size,
                         .route = route,
                         .needs_no_check = true,
                         .place = find_place,
                         .answered = on_answer,
                         .received = on_data,
                         .done = on_done};
    metric_count(sparse_fetches_total);
    worker->operations++;
    worker->origin->start(worker->origin, &fetch->call);
}
