/* Upload captures, and the pins and scans that they give something to work on, in a whole cache with no origin. */
#include "cache/capture/capture.h"
#include "cache/disk/locations.h"
#include "cache/disk/pins.h"
#include "tests/unit/scratch.h"

static uint8_t bytes[8 * MIB];
static Cache *cache;
static Loop *loop;
static CacheWorker *worker;
static uint64_t last_generation;

static void open_cache(void)
{
    static char *const directories[] = {"cache"};
    CacheOptions options = {.directories = directories,
                            .directory_count = 1,
                            .size = 32 * MIB,
                            .written_percent = 25,
                            .pinned_percent = 50,
                            .memory = 96 * MIB,
                            .worker_count = 1,
                            .disk_timeout = MINUTE};

    loop = loop_new();
    assert_int_equal(cache_open(&options, &cache), 0);
    assert_int_equal(cache_worker_new(cache, 0, loop, NULL, &worker), 0);
}

static void settle(void)
{
    while (!cache_is_idle(cache))
        loop_run_once(loop, FOREVER);
}

static void close_cache(void)
{
    settle();
    cache_worker_free(worker);
    cache_close(cache);
    loop_free(loop);
}

static int set_up(void **state)
{
    fill_randomly(&(uint64_t){0}, bytes, sizeof(bytes));
    if (scratch_enter(state) < 0)
        return -1;
    open_cache();
    return 0;
}

static int tear_down(void **state)
{
    close_cache();
    return scratch_leave(state);
}

static ObjectInfo committed(uint64_t size)
{
    return (ObjectInfo){++last_generation, .size = size, .crc32c = crc32c(0, bytes, size), .has_crc32c = true};
}

static void feed(UploadCapture *capture, uint64_t start, uint64_t end, size_t piece)
{
    for (; start < end; start += piece)
        capture_append(capture, worker, bytes + start, MIN(piece, end - start));
}

static void upload_in_pieces(const char *key, uint64_t size, size_t piece)
{
    _cleanup_(capture_freep) UploadCapture *capture = capture_new(worker, key);
    ObjectInfo info = committed(size);

    feed(capture, 0, size, piece);
    assert_true(capture_publish(capture, worker, &info));
}

static void upload(const char *key, uint64_t size)
{
    upload_in_pieces(key, size, MIB);
    settle();
}

/* Insists that whatever is on disk under that name is right. */
static uint64_t bytes_on_disk(const char *key)
{
    _cleanup_(version_unrefp) Version *version = names_find(cache->names, key, 0, 0).version;
    _cleanup_free_ uint8_t *found = xaligned_alloc(IO_ALIGNMENT, BLOCK_BYTES + 2 * IO_ALIGNMENT);
    uint64_t total = 0;
    Location location;

    for (uint64_t index = 0; version && index < content_block_count(version->content); index++) {
        uint32_t size = content_block_size(version->content, index), crcs[CHUNKS_PER_BLOCK];
        if (!location_find(cache, version->content, index, &location))
            continue;

        Extent extent = store_locate(cache->store, location.segment, location.offset);
        size_t lead = extent.file_offset % IO_ALIGNMENT;
        assert_true(pread(extent.fd, found, ROUND_UP(lead + size, IO_ALIGNMENT), (off_t)(extent.file_offset - lead)) >
                    0);
        assert_true(memcmp(found + lead, bytes + index * BLOCK_BYTES, size) == 0);
        chunks_checksum(found + lead, size, 0, crcs);
        assert_memory_equal(crcs, location.chunk_crcs, chunk_count(size) * sizeof(uint32_t));
        total += size;
    }
    return total;
}

static void uploads_of_every_size_outlive_a_restart_but_get_no_trust(void **state)
{
    static const uint64_t sizes[] = {0, 1, 32 * KIB - 1, 32 * KIB, MIB - 1, MIB, MIB + 1, 2 * MIB, 2 * MIB + 40000};
    static const size_t pieces[] = {1000, 8 * MIB};
    char key[32];

    for (int is_checking = 0; is_checking <= 1; is_checking++) {
        for (size_t i = 0; i < ELEMENTSOF(sizes) * ELEMENTSOF(pieces); i++) {
            snprintf(key, sizeof(key), "b/%zu", i);
            if (is_checking)
                assert_int_equal(bytes_on_disk(key), sizes[i / 2]);
            else
                upload_in_pieces(key, sizes[i / 2], pieces[i % 2]);

            CachedName cached = names_find(cache->names, key, 0, trust_now(cache->trust));
            assert_true(cached.checked_at == 0 && cached.version->media.size == 0);
            version_unref(cached.version);
        }
        close_cache();
        open_cache();
    }
}

static void nothing_is_published_that_differs_from_the_commit(void **state)
{
    for (int difference = 0; difference < 4; difference++) {
        _cleanup_(capture_freep) UploadCapture *capture = capture_new(worker, "b/x");
        ObjectInfo info = committed(3 * MIB + 5);

        feed(capture, 0, info.size, MIB);
        info.size += difference == 0;
        info.crc32c += difference == 1;
        info.has_crc32c = difference != 2;
        info.generation *= difference != 3;
        assert_false(capture_publish(capture, worker, &info));
        assert_null(names_find(cache->names, "b/x", 0, 0).version);
    }
}

static void a_look_up_adopts_the_bytes_only_if_it_finds_the_same(void **state)
{
    for (int difference = 0; difference < 5; difference++) {
        ObjectInfo info = committed(MIB + 5);

        last_generation--;
        upload("b/x", info.size);
        info.size += difference == 1;
        info.crc32c += difference == 2;
        info.has_crc32c = difference != 3;
        info.generation += 1000 * (uint64_t)(difference == 4);

        OriginResult finding = {
            .key = "b/x", .ticket = trust_now(cache->trust), .info = &info, .media = text_slice("m")};
        version_unref(names_install(cache->names, &finding));
        assert_int_equal(bytes_on_disk("b/x"), difference == 0 ? MIB + 5 : 0);
    }
}

static void stalled_uploads_leave_memory_for_reads_and_skip_the_rest(void **state)
{
    UploadCapture *stalled[100];

    for (size_t i = 0; i < ELEMENTSOF(stalled); i++)
        feed(stalled[i] = capture_new(worker, "b/stalled"), 0, 100 * KIB, MIB);
    assert_true(pool_share_take(cache->pool, SHARE_READ_AHEAD, 10));
    pool_share_give(cache->pool, SHARE_READ_AHEAD, 10);

    _cleanup_(capture_freep) UploadCapture *capture = capture_new(worker, "b/x");
    ObjectInfo info = committed(4 * MIB);
    feed(capture, 0, MIB + 5, 1000);
    for (size_t i = 0; i < ELEMENTSOF(stalled); i++)
        capture_free(stalled[i]);
    feed(capture, MIB + 5, 4 * MIB, 1000);
    assert_true(capture_publish(capture, worker, &info));
    settle();
    assert_int_equal(bytes_on_disk("b/x"), 2 * MIB);
}

static uint64_t upload_parts(const uint64_t ends[3], bool lets_disk_finish)
{
    ObjectInfo info = committed(ends[2]);
    UploadCapture *parts[3];

    for (size_t i = 3; i-- > 0;) {
        feed(parts[i] = capture_new_part(worker, "b/x"), i > 0 ? ends[i - 1] : 0, ends[i], 70000);
        capture_end_part(parts[i], worker);
    }
    if (lets_disk_finish)
        settle();
    assert_false(capture_publish_parts((UploadCapture *[]){parts[1], parts[0], parts[2]}, 3, worker, &info));
    assert_true(capture_publish_parts(parts, 3, worker, &info));
    for (size_t i = 0; i < 3; i++)
        capture_free(parts[i]);
    settle();
    return bytes_on_disk("b/x");
}

static void parts_are_kept_where_they_begin_at_a_block(void **state)
{
    for (int is_on_disk = 0; is_on_disk <= 1; is_on_disk++) {
        assert_int_equal(upload_parts((uint64_t[]){2 * MIB, 3 * MIB, 3 * MIB + 7}, is_on_disk), 3 * MIB + 7);
        assert_int_equal(upload_parts((uint64_t[]){MIB + 5, 3 * MIB, 4 * MIB}, is_on_disk), 2 * MIB);
        assert_int_equal(upload_parts((uint64_t[]){5, 10, 15}, is_on_disk), 0);
    }
}

static void ignore_end(CacheScan *scan)
{
}

static CacheScan scan_with(void (*start)(CacheWorker *worker, CacheScan *scan), const char *key, bool is_prefix)
{
    CacheScan scan = {.selection = {key, is_prefix}, .done = ignore_end};

    start(worker, &scan);
    settle();
    return scan;
}

static CacheScan set_pins(const Selection *pins, size_t count)
{
    CacheScan scan = {.done = ignore_end};

    cache_set_pins(worker, pins, count, &scan);
    settle();
    return scan;
}

static void a_prefix_or_a_name_is_measured_and_evicted_and_no_other(void **state)
{
    char key[1000];

    for (int i = 0; i < 150; i++) {
        snprintf(key, sizeof(key), "b/dir/%0*d", i % 2 ? 900 : 3, i);
        upload_in_pieces(key, 100, MIB);
    }
    upload("b/dir", 2 * MIB + 1);
    upload("b/dir/empty", 0);
    upload("b/dir0", 10);

    CacheScan folder = scan_with(cache_measure, "b/dir/", true);
    assert_true(folder.objects == 151 && folder.whole_objects == 151 && folder.bytes == 15000);
    assert_int_equal(scan_with(cache_measure, "b/dir", false).bytes, 2 * MIB + 1);
    assert_int_equal(scan_with(cache_measure, "b/dir", true).objects, 153);

    assert_int_equal(scan_with(cache_evict, "b/dir/", true).objects, 151);
    assert_int_equal(bytes_on_disk(key), 0);
    assert_int_equal(scan_with(cache_evict, "b/dir", false).objects, 1);
    close_cache();
    open_cache();
    assert_int_equal(scan_with(cache_measure, "b/", true).bytes, 10);
}

static void press(void)
{
    for (int i = 0; i < 10; i++)
        upload("b/pressure", 4 * MIB);
}

static void pins_hold_through_pressure_and_a_restart_until_they_are_lifted(void **state)
{
    const Selection pins[] = {{"b/late/a", false}, {"b/late/", true}, {"b/early", false}};

    upload("b/early", 3 * MIB);
    assert_int_equal(set_pins(pins, 3).pinned_bytes, 3 * MIB);
    upload("b/late/b", 2 * MIB);
    upload("b/early2", MIB);
    press();
    close_cache();
    open_cache();
    press();
    assert_int_equal(bytes_on_disk("b/early") + bytes_on_disk("b/late/b"), 5 * MIB);
    assert_int_equal(bytes_on_disk("b/early2"), 0);

    set_pins(pins, 2);
    assert_int_equal(scan_with(cache_measure, "b/", true).pinned_bytes, 2 * MIB);
}

static void pins_stop_at_their_share_and_new_ones_take_the_place_of_old(void **state)
{
    uint64_t capacity = cache_pin_capacity(cache);

    assert_in_range(capacity, 14 * MIB, 16 * MIB);
    set_pins(&(Selection){"b/old/", true}, 1);
    upload("b/old/1", 8 * MIB);
    upload("b/old/2", 8 * MIB);
    upload("b/old/3", 2 * MIB);
    upload("b/new", 4 * MIB);
    assert_int_equal(scan_with(cache_measure, "b/", true).pinned_bytes, capacity);

    set_pins(&(Selection){"b/new", false}, 1);
    assert_int_equal(scan_with(cache_measure, "b/", true).pinned_bytes, 4 * MIB);
}

static void an_upload_that_a_scan_overtakes_is_pinned_all_the_same(void **state)
{
    _cleanup_(capture_freep) UploadCapture *capture = capture_new(worker, "b/pinned");
    const Selection pin = {"b/pinned", false};
    ObjectInfo info = committed(6 * MIB);

    set_pins(&pin, 1);
    feed(capture, 0, 4 * MIB, MIB);
    settle();
    set_pins(&pin, 1);
    feed(capture, 4 * MIB, 6 * MIB, MIB);
    assert_true(capture_publish(capture, worker, &info));
    settle();

    assert_int_equal(scan_with(cache_measure, "b/", true).pinned_bytes, 6 * MIB);
}

static void the_name_of_an_unread_upload_is_swept_after_its_blocks(void **state)
{
    _cleanup_(buffer_clear) Buffer record = {0};
    RecordKey storage;

    upload("b/unread", 2 * MIB);
    assert_true(index_get(cache->index, record_key_of_name("b/unread", &storage), &record));
    while (bytes_on_disk("b/unread") > 0)
        press();

    assert_eventually((index_request_sweep(cache->index),
                       !index_get(cache->index, record_key_of_name("b/unread", &storage), &record)));
}

#define cache_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cache_test(uploads_of_every_size_outlive_a_restart_but_get_no_trust),
        cache_test(nothing_is_published_that_differs_from_the_commit),
        cache_test(a_look_up_adopts_the_bytes_only_if_it_finds_the_same),
        cache_test(stalled_uploads_leave_memory_for_reads_and_skip_the_rest),
        cache_test(parts_are_kept_where_they_begin_at_a_block),
        cache_test(a_prefix_or_a_name_is_measured_and_evicted_and_no_other),
        cache_test(pins_hold_through_pressure_and_a_restart_until_they_are_lifted),
        cache_test(pins_stop_at_their_share_and_new_ones_take_the_place_of_old),
        cache_test(an_upload_that_a_scan_overtakes_is_pinned_all_the_same),
        cache_test(the_name_of_an_unread_upload_is_swept_after_its_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
