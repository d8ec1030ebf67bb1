/* Fills a cache with millions of tiny objects, through the cache's own read path but without HTTP.
 * Each 8-byte word of bench/tiny/NNNNNNNN holds that number. Serve it with metadata-ttl forever and credentials none.
 */
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "base/checksum.h"
#include "base/metrics.h"
#include "cache/fetch/resolve.h"
#include "protocol/object.h"
#include "upstream/credentials.h"

#define OBJECT_BYTES KIB
#define KEY_PREFIX "bench/tiny/"
#define PENDING_CHANGES_MAX 20000

typedef struct Loader {
    Origin origin;
    Loop *loop;
    Call *call;
} Loader;

static void hold_call(Origin *origin, Call *call)
{
    CONTAINER_OF(origin, Loader, origin)->call = call;
}

static void add_base64(Headers *headers, const char *kind, const void *bytes, int size)
{
    unsigned char text[32];

    EVP_EncodeBlock(text, bytes, size);
    headers_addf(headers, "x-goog-hash", "%s=%s", kind, text);
}

/* The headers that GCS sends for an ordinary object, so that the index takes as much room as it would. */
static void describe(uint64_t number, uint32_t crc, Buffer *blob)
{
    _cleanup_(headers_clear) Headers headers = {0};
    const uint64_t md5[] = {__builtin_bswap64(number), 0};

    headers_add(&headers, "Content-Type", "application/octet-stream");
    headers_add(&headers, "Cache-Control", "private, max-age=0");
    headers_add(&headers, "Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT");
    headers_add(&headers, "x-goog-stored-content-encoding", "identity");
    headers_add(&headers, "x-goog-storage-class", "STANDARD");
    headers_addf(&headers, "ETag", "\"%016" PRIx64 "0000000000000000\"", number);
    add_base64(&headers, "crc32c", &(uint32_t){__builtin_bswap32(crc)}, sizeof(crc));
    add_base64(&headers, "md5", md5, sizeof(md5));
    object_headers_pack(&headers, blob);
}

static void answer(Call *call, uint64_t number)
{
    _cleanup_(buffer_clear) Buffer blob = {0};
    uint64_t words[OBJECT_BYTES / sizeof(uint64_t)];

    for (size_t i = 0; i < ELEMENTSOF(words); i++)
        words[i] = number;
    uint32_t crc = crc32c(0, words, sizeof(words));
    describe(number, crc, &blob);

    Answer found = {
        {number + 1, 1, OBJECT_BYTES, crc, .has_crc32c = true}, {blob.data, blob.size}, .length = OBJECT_BYTES};
    call->received(call, words, call->answered(call, &found));
    call->done(call, 0);
}

static void do_nothing(Task *task)
{
}

static bool is_behind(void)
{
    return metric_read(METRIC_disk_write_queue_bytes) > (int64_t)(2 * MIB) ||
           metric_read(METRIC_index_pending_changes) > PENDING_CHANGES_MAX;
}

static void load_object(Loader *loader, CacheWorker *cache_worker, uint64_t number)
{
    _cleanup_free_ char *key = xasprintf(KEY_PREFIX "%08" PRIu64, number);
    Task waiter = {.run = do_nothing, .loop = loader->loop};
    Resolve resolve;

    resolve_begin(&resolve, cache_worker, &(Query){WANT_BYTES, key, .freshness.ttl = FOREVER, .length = OBJECT_BYTES});
    while (resolve_step(&resolve, &waiter) == 0) {
        answer(TAKE_PTR(loader->call), number);
        loop_run_once(loader->loop, 0);
    }
    resolve_end(&resolve);
    while (number % 256 == 0 && is_behind())
        loop_run_once(loader->loop, MILLISECOND);
}

int main(int argc, char **argv)
{
    CacheOptions options = {argv + 1, 1, .memory = GIB, .worker_count = 1, .disk_timeout = MINUTE};
    uint64_t count;

    if (argc != 5 || !parse_u64(argv[2], &options.size) || !parse_u64(argv[4], &count)) {
        fputs("Usage: bulk_load CACHE_DIR CACHE_SIZE_BYTES UPSTREAM_URL COUNT\n", stderr);
        return 2;
    }

    _cleanup_free_ char *identity = xasprintf("%s\n" ANONYMOUS_ACCOUNT, argv[3]);
    Loader loader = {{.start = hold_call}, .loop = loop_new()};
    Cache *cache;
    CacheWorker *cache_worker;
    if (cache_open(&options, &cache) < 0 || cache_worker_new(cache, 0, loader.loop, &loader.origin, &cache_worker) < 0)
        return 1;
    cache_set_identity(cache, identity);

    for (uint64_t number = 0; number < count; number++)
        load_object(&loader, cache_worker, number);
    while (!cache_is_idle(cache))
        loop_run_once(loader.loop, MILLISECOND);
    cache_worker_free(cache_worker);
    cache_close(cache);
    loop_free(loader.loop);

    if (metric_read(METRIC_disk_skipped_bytes_total) + metric_read(METRIC_disk_evictions_total) == 0)
        return 0;
    fputs("bulk_load: not every object was kept; give it a larger cache\n", stderr);
    return 1;
}
