#include "base/metrics.h"
#include "base/thread.h"
#include "cache/store/store.h"
#include "tests/unit/scratch.h"

#define SLOTS 5

static Directory directories[2];
static Store *store;
static SegmentRecord saved[2 * SLOTS]; /* The latest for each slot, as the index keeps them. */

static size_t disk_of(SegmentId segment)
{
    return segment_slot(segment) / STORE_SLOTS_PER_DISK_MAX;
}

static void save(const SegmentRecord *record, bool replaces_another, void *context)
{
    saved[disk_of(record->id) * SLOTS + segment_slot(record->id) % STORE_SLOTS_PER_DISK_MAX] = *record;
}

static void open_store(size_t disk_count, uint32_t slot_count)
{
    StoreDisk disks[] = {{&directories[0], slot_count}, {&directories[1], slot_count}};

    store = store_new(disk_count, save, NULL);
    store_attach(store, disks, MIB);
}

static int set_up(void **state)
{
    memset(saved, 0, sizeof(saved));
    if (scratch_enter(state) < 0)
        return -1;
    for (size_t i = 0; i < 2; i++) {
        if (directory_open(i ? "b" : "a", &directories[i]) < 0 ||
            directory_open_segments(&directories[i], SLOTS * MIB) < 0)
            return -1;
        directories[i].state.id = 100 + i;
    }
    return 0;
}

static int tear_down(void **state)
{
    store_free(store);
    directory_close(&directories[0]);
    directory_close(&directories[1]);
    return scratch_leave(state);
}

static Extent begin_write(SegmentClass class, uint32_t size)
{
    Extent extent;

    assert_true(store_begin_write(store, class, size, &extent));
    return extent;
}

static SegmentId write_segment(int error)
{
    SegmentId segment = begin_write(SEGMENT_ALIGNED, MIB).segment;

    store_end_write(store, segment, error);
    return segment;
}

static void classes_fill_separate_segments_from_the_front(void **state)
{
    open_store(1, SLOTS);
    Extent first = begin_write(SEGMENT_ALIGNED, 512 * KIB), packed = begin_write(SEGMENT_PACKED, 4 * KIB);
    Extent second = begin_write(SEGMENT_ALIGNED, 512 * KIB), third = begin_write(SEGMENT_ALIGNED, 4 * KIB);

    assert_int_equal(second.segment, first.segment);
    assert_int_equal(second.file_offset, 512 * KIB);
    assert_int_equal(packed.file_offset, MIB);
    assert_int_equal(third.file_offset, 2 * MIB);
    assert_int_equal(store_locate(store, third.segment, 77).file_offset, 2 * MIB + 77);
    assert_int_equal(saved[2].id, third.segment);
}

static void an_evicted_or_invented_address_matches_nothing(void **state)
{
    SegmentId segments[40];
    size_t live = 0;

    open_store(1, SLOTS);
    assert_false(store_is_live(store, SEGMENT_NONE) || store_is_live(store, SEGMENT_PENDING));
    for (size_t i = 0; i < ELEMENTSOF(segments); i++)
        segments[i] = write_segment(0);
    for (size_t i = 0; i < ELEMENTSOF(segments); i++)
        live += store_is_live(store, segments[i]);
    assert_int_equal(live, SLOTS);
    for (uint64_t seed = 0; seed < 10000;)
        assert_false(store_is_readable(store, draw(&seed, UINT64_MAX)));
}

static void a_segment_being_written_is_not_reused(void **state)
{
    Extent extents[SLOTS], refused;

    open_store(1, SLOTS);
    for (size_t i = 0; i < SLOTS; i++)
        extents[i] = begin_write(SEGMENT_ALIGNED, MIB);
    assert_false(store_begin_write(store, SEGMENT_ALIGNED, MIB, &refused));
    store_end_write(store, extents[2].segment, 0);
    assert_int_equal(begin_write(SEGMENT_ALIGNED, MIB).file_offset, extents[2].file_offset);
    assert_false(store_is_live(store, extents[2].segment));
}

static void a_restart_adopts_what_still_fits_and_never_appends_to_it(void **state)
{
    SegmentRecord records[2 * SLOTS];

    open_store(2, SLOTS);
    for (size_t i = 0; i < 2 * SLOTS; i++)
        write_segment(0);
    store_free(store);

    directories[1].state.id++;
    open_store(2, SLOTS - 1);
    store_restore(store, memcpy(records, saved, sizeof(saved)), ELEMENTSOF(records));
    for (size_t i = 0; i < 2 * SLOTS; i++)
        assert_int_equal(store_is_live(store, saved[i].id), i < SLOTS - 1);

    SegmentId fresh = begin_write(SEGMENT_ALIGNED, 4 * KIB).segment;
    for (size_t i = 0; i < 2 * SLOTS; i++)
        assert_int_not_equal(fresh, records[i].id);
}

static void a_slot_is_surrendered_once_its_write_ends(void **state)
{
    open_store(1, SLOTS);
    for (size_t i = 0; i < SLOTS - 1; i++)
        write_segment(0);
    Extent last = begin_write(SEGMENT_ALIGNED, 4 * KIB);

    assert_int_equal(store_release_slot(store), -EAGAIN);
    assert_int_equal(store_release_slot(store), -EAGAIN);
    assert_false(store_is_live(store, last.segment));
    store_end_write(store, last.segment, 0);
    assert_int_equal(store_release_slot(store), 0);
    assert_int_equal(size_of_file("a/segments"), (SLOTS - 1) * MIB);

    assert_int_equal(store_release_slot(store), 0);
    assert_int_equal(store_release_slot(store), -ENOSPC);
    for (size_t i = 0; i < 20; i++)
        assert_true(store_locate(store, write_segment(0), 0).file_offset < size_of_file("a/segments"));
}

static SegmentId write_as(SegmentClass class)
{
    SegmentId segment = begin_write(class, MIB).segment;

    store_end_write(store, segment, 0);
    return segment;
}

static size_t count_live(const SegmentId *segments, size_t count)
{
    size_t live = 0;

    for (size_t i = 0; i < count; i++)
        live += store_is_live(store, segments[i]);
    return live;
}

static void unread_uploads_take_free_space_but_only_their_share_of_a_full_disk(void **state)
{
    SegmentId dataset[SLOTS - 1], uploads[20];

    open_store(1, SLOTS);
    store_set_shares(store, 20, 0);
    for (size_t i = 0; i < SLOTS; i++)
        uploads[i] = write_as(SEGMENT_WRITTEN);
    assert_int_equal(count_live(uploads, SLOTS), SLOTS);

    for (size_t i = 0; i < ELEMENTSOF(dataset); i++)
        dataset[i] = write_as(SEGMENT_ALIGNED);
    for (size_t i = 0; i < ELEMENTSOF(uploads); i++)
        uploads[i] = write_as(SEGMENT_WRITTEN);
    assert_int_equal(count_live(dataset, ELEMENTSOF(dataset)), ELEMENTSOF(dataset));

    for (size_t i = 0; i < 2 * SLOTS; i++)
        write_as(SEGMENT_ALIGNED);
    assert_true(store_is_live(store, uploads[19]));
}

static void an_upload_that_is_read_leaves_the_share(void **state)
{
    open_store(1, SLOTS);
    store_set_shares(store, 20, 0);
    SegmentId segment = write_as(SEGMENT_WRITTEN);

    assert_int_equal(saved[0].standing, STANDING_UNREAD);
    store_note_visit(store, 1, MIB, segment);
    assert_int_equal(saved[0].standing, STANDING_ORDINARY);
}

static void a_prefetched_segment_is_spared_until_its_job_is_given_up(void **state)
{
    open_store(1, SLOTS);
    SegmentId prefetched = write_as(SEGMENT_ALIGNED);

    store_spare_prefetched(store, SECOND);
    store_note_prefetched(store, prefetched, MIB / 2, SECOND);
    for (size_t i = 0; i < 4 * SLOTS; i++)
        write_as(SEGMENT_ALIGNED);
    assert_true(store_is_live(store, prefetched));

    store_spare_prefetched(store, 2 * SECOND);
    write_as(SEGMENT_ALIGNED);
    assert_false(store_is_live(store, prefetched));
}

static void a_prefetched_segment_takes_room_until_it_is_read(void **state)
{
    open_store(1, SLOTS);
    SegmentId segment = write_as(SEGMENT_ALIGNED);

    store_spare_prefetched(store, SECOND);
    store_note_prefetched(store, segment, MIB, SECOND);
    store_note_prefetched_read(store, segment, MIB / 2);
    assert_int_equal(saved[0].standing, STANDING_PREFETCHED);
    assert_int_equal(store_prefetch_room(store), MIB);

    store_note_prefetched_read(store, segment, MIB / 2);
    assert_int_equal(saved[0].standing, STANDING_ORDINARY);
    assert_int_equal(store_prefetch_room(store), 2 * MIB);
}

static void copies_take_only_empty_slots_go_first_and_are_never_pinned(void **state)
{
    SegmentId own[SLOTS], copies[2];
    Extent refused;

    open_store(1, SLOTS);
    for (size_t i = 0; i < SLOTS - 2; i++)
        own[i] = write_segment(0);
    for (size_t i = 0; i < 2; i++)
        store_end_write(store, copies[i] = begin_write(SEGMENT_COPIES, i == 0 ? MIB : 4 * KIB).segment, 0);
    assert_false(store_begin_write(store, SEGMENT_COPIES, MIB, &refused));
    assert_false(store_has_room_for_copies(store));
    store_pin(store, copies[0]);
    assert_int_equal(saved[SLOTS - 2].standing, STANDING_COPIES);

    for (size_t i = 0; i < 2; i++) {
        assert_true(store_is_live(store, copies[i]));
        own[SLOTS - 2 + i] = write_segment(0);
        assert_false(store_is_live(store, copies[i]));
    }
    for (size_t i = 0; i < SLOTS; i++)
        assert_true(store_is_live(store, own[i]));
    assert_false(store_begin_write(store, SEGMENT_COPIES, 4 * KIB, &refused));
}

static void open_segments_of_every_class_cannot_block_a_tiny_disk(void **state)
{
    open_store(1, 3);
    store_set_shares(store, 100, 100);
    for (size_t i = 0; i < 50; i++)
        store_end_write(store, begin_write(i % SEGMENT_COPIES, 512 * KIB).segment, 0);
    assert_int_equal(store_pin_capacity(store), MIB);
}

static void a_disk_that_cannot_be_written_is_still_read_and_is_taken_back(void **state)
{
    Extent extent;

    open_store(1, SLOTS);
    SegmentId good = write_segment(0);
    for (size_t i = 0; i < 3; i++)
        write_segment(-ENOSPC);
    assert_int_equal(metric_read(METRIC_disks_degraded), 1);
    assert_true(store_is_readable(store, good));

    assert_eventually(store_begin_write(store, SEGMENT_ALIGNED, MIB, &extent));
    store_end_write(store, extent.segment, 0);
    assert_int_equal(metric_read(METRIC_disks_degraded), 0);
}

static void a_hung_disk_gets_no_work_while_the_other_does(void **state)
{
    open_store(2, SLOTS);
    SegmentId hung = write_segment(0), healthy = write_segment(0);

    store_note_overdue(store, hung, DISK_READ, true);
    assert_true(store_is_readable(store, hung));
    store_note_overdue(store, hung, DISK_READ, true);
    assert_false(store_is_readable(store, hung));
    assert_true(store_is_readable(store, healthy));
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(disk_of(write_segment(0)), disk_of(healthy));
    assert_int_equal(metric_read(METRIC_disks_degraded), 1);

    store_note_overdue(store, hung, DISK_READ, false);
    assert_true(store_is_readable(store, hung));
    assert_int_equal(metric_read(METRIC_disks_degraded), 0);
}

static _Atomic int writers[2][SLOTS * MIB / (256 * KIB)];
static _Atomic size_t collisions;

static void *write_and_visit(void *context)
{
    for (uint64_t i = 0; i < 20000; i++) {
        Extent extent;

        if (!store_begin_write(store, i % SEGMENT_CLASS_COUNT, 256 * KIB, &extent))
            continue;

        _Atomic int *place = &writers[disk_of(extent.segment)][extent.file_offset / (256 * KIB)];
        collisions += ++*place != 1 || !store_is_live(store, extent.segment);
        store_note_visit(store, i, 256 * KIB, extent.segment);
        store_note_overdue(store, extent.segment, DISK_WRITE, true);
        store_note_overdue(store, extent.segment, DISK_WRITE, false);
        --*place;
        store_end_write(store, extent.segment, 0);
    }
    return NULL;
}

static void threads_never_get_the_same_space(void **state)
{
    pthread_t threads[4];

    open_store(2, SLOTS);
    for (size_t i = 0; i < ELEMENTSOF(threads); i++)
        threads[i] = thread_start("writer", write_and_visit, NULL);
    for (size_t i = 0; i < ELEMENTSOF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(collisions, 0);
    assert_int_equal(metric_read(METRIC_disks_degraded), 0);
}

#define store_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        store_test(classes_fill_separate_segments_from_the_front),
        store_test(an_evicted_or_invented_address_matches_nothing),
        store_test(a_segment_being_written_is_not_reused),
        store_test(a_restart_adopts_what_still_fits_and_never_appends_to_it),
        store_test(a_slot_is_surrendered_once_its_write_ends),
        store_test(unread_uploads_take_free_space_but_only_their_share_of_a_full_disk),
        store_test(an_upload_that_is_read_leaves_the_share),
        store_test(a_prefetched_segment_is_spared_until_its_job_is_given_up),
        store_test(a_prefetched_segment_takes_room_until_it_is_read),
        store_test(copies_take_only_empty_slots_go_first_and_are_never_pinned),
        store_test(open_segments_of_every_class_cannot_block_a_tiny_disk),
        store_test(a_disk_that_cannot_be_written_is_still_read_and_is_taken_back),
        store_test(a_hung_disk_gets_no_work_while_the_other_does),
        store_test(threads_never_get_the_same_space),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
