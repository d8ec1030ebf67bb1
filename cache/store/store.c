#include "cache/store/store.h"

#include <unistd.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "cache/store/evictor.h"

#define FAILURES_TO_DEGRADE 3
#define DEGRADED_RETRY (250 * MILLISECOND)
#define READ_PARDON (5 * SECOND)
#define FEWEST_SLOTS 3

typedef struct Slot {
    _Atomic SegmentId segment;
    uint64_t sequence;
    uint32_t filled;
    uint32_t writes_in_flight;
} Slot;

/* Kept apart for reads and writes, since a full disk can still be read. */
typedef struct Health {
    _Atomic unsigned failures_in_a_row;
    _Atomic nsec_t retry_at;
} Health;

typedef struct Disk {
    Directory *directory;
    Slot *slots;
    uint32_t first_slot; /* As the evictor counts. */
    uint32_t slot_count;
    uint32_t usable_slots;
    uint32_t next_empty;
    uint32_t writes_in_flight;
    Slot *open[SEGMENT_CLASS_COUNT];

    Health reading;
    Health writing;
    _Atomic unsigned overdue_count;
    _Atomic bool has_lost_index;
    _Atomic bool is_degraded;
} Disk;

struct Store {
    Disk disks[STORE_MOST_DISKS];
    size_t disk_count;
    uint64_t segment_size;
    Evictor *evictor;
    SegmentSaver save;
    void *context;

    Lock lock;
    size_t next_disk;
    uint64_t last_sequence;
    bool is_surrendering;
};

Store *store_new(const StoreDisk *disks, size_t disk_count, uint64_t segment_size, SegmentSaver save, void *context)
{
    Store *store = xnew(Store);
    uint32_t slot_total = 0;

    assert(disk_count <= STORE_MOST_DISKS);
    *store = (Store){.disk_count = disk_count, .segment_size = segment_size, .save = save, .context = context};
    for (size_t i = 0; i < disk_count; i++) {
        uint32_t count = disks[i].slot_count;

        store->disks[i] = (Disk){.directory = disks[i].directory,
                                 .slots = xcalloc(count, sizeof(Slot)),
                                 .first_slot = slot_total,
                                 .slot_count = count,
                                 .usable_slots = count};
        slot_total += count;
        if (count == 0)
            metric_count(disks_degraded);
    }
    store->evictor = evictor_new(MAX(slot_total, 1), segment_size);
    return store;
}

void store_free(Store *store)
{
    for (size_t i = 0; i < store->disk_count; i++)
        free(store->disks[i].slots);
    evictor_free(store->evictor);
    free(store);
}

static Disk *disk_of(const Store *store, SegmentId segment)
{
    return (Disk *)&store->disks[segment_slot(segment) / STORE_MOST_SLOTS_PER_DISK];
}

static uint32_t position_of(SegmentId segment)
{
    return segment_slot(segment) % STORE_MOST_SLOTS_PER_DISK;
}

static Slot *slot_of(const Store *store, SegmentId segment)
{
    Disk *disk = disk_of(store, segment);
    return segment > SEGMENT_PENDING && position_of(segment) < disk->slot_count ? &disk->slots[position_of(segment)]
                                                                                : NULL;
}

static void occupy(Store *store, SegmentId segment, uint64_t sequence)
{
    Slot *slot = slot_of(store, segment);

    if (slot->segment == SEGMENT_NONE)
        metric_add(disk_bytes, store->segment_size);
    slot->segment = segment;
    slot->sequence = store->last_sequence = sequence;
    slot->filled = 0;
    evictor_fill(store->evictor, disk_of(store, segment)->first_slot + position_of(segment));
}

static int compare_sequences(const void *a, const void *b)
{
    uint64_t left = ((const SegmentRecord *)a)->sequence, right = ((const SegmentRecord *)b)->sequence;
    return (left > right) - (left < right);
}

void store_restore(Store *store, SegmentRecord *records, size_t count)
{
    if (count > 0)
        qsort(records, count, sizeof(*records), compare_sequences);
    for (size_t i = 0; i < count; i++)
        if (slot_of(store, records[i].id) &&
            disk_of(store, records[i].id)->directory->state.id == records[i].directory_id)
            occupy(store, records[i].id, records[i].sequence);
}

static void save(Store *store, const Disk *disk, const Slot *slot, bool replaces_another)
{
    SegmentRecord record = {slot->segment, disk->directory->state.id, slot->sequence};
    store->save(&record, replaces_another, store->context);
}

void store_save_all(Store *store)
{
    LOCK_SCOPE(&store->lock);

    for (const Disk *disk = store->disks; disk < store->disks + store->disk_count; disk++)
        for (const Slot *slot = disk->slots; slot < disk->slots + disk->usable_slots; slot++)
            if (slot->segment != SEGMENT_NONE)
                save(store, disk, slot, false);
}

int store_surrender_slot(Store *store)
{
    Disk *disk = &store->disks[0];
    {
        LOCK_SCOPE(&store->lock);

        if (!store->is_surrendering && disk->usable_slots <= FEWEST_SLOTS)
            return -ENOSPC;
        if (!store->is_surrendering)
            disk->usable_slots--;

        Slot *slot = &disk->slots[disk->usable_slots];
        for (size_t class = 0; class < SEGMENT_CLASS_COUNT; class ++)
            if (disk->open[class] == slot)
                disk->open[class] = NULL;
        if (atomic_exchange(&slot->segment, SEGMENT_NONE) != SEGMENT_NONE)
            metric_subtract(disk_bytes, store->segment_size);

        store->is_surrendering = slot->writes_in_flight > 0;
        if (store->is_surrendering)
            return -EAGAIN;
    }
    return ftruncate(disk->directory->segments_fd, (off_t)(disk->usable_slots * store->segment_size)) < 0 ? -errno : 0;
}

static bool is_failing(const Health *health)
{
    return health->failures_in_a_row >= FAILURES_TO_DEGRADE;
}

static bool is_worth_trying(const Health *health)
{
    return !is_failing(health) || clock_now() >= health->retry_at;
}

static bool should_be_degraded(const Disk *disk)
{
    return is_failing(&disk->reading) || is_failing(&disk->writing) || disk->overdue_count > 0 || disk->has_lost_index;
}

/* Looks again after each report, since another thread may have changed the facts meanwhile. */
static void report_health(Disk *disk)
{
    for (bool is_degraded; (is_degraded = should_be_degraded(disk)) != disk->is_degraded;) {
        if (atomic_exchange(&disk->is_degraded, is_degraded) == is_degraded)
            continue;
        metric_add(disks_degraded, is_degraded ? 1 : -1);
        if (is_degraded)
            log_warning_limited("cache disk %s is degraded: GCS serves its share", disk->directory->path);
        else
            log_every(10 * SECOND, LOG_INFO, "cache disk %s is back in service", disk->directory->path);
    }
}

static void note_outcome(Disk *disk, Health *health, int error)
{
    if (error < 0) {
        metric_count(disk_errors_total);
        log_warning_limited("cannot %s cache disk %s: %s", health == &disk->reading ? "read" : "write to",
                            disk->directory->path, strerror(-error));
        health->retry_at = clock_now() + DEGRADED_RETRY;
        health->failures_in_a_row++;
    } else if (health->failures_in_a_row > 0)
        health->failures_in_a_row = 0;
    report_health(disk);
}

static bool is_evictable(uint32_t evictor_slot, void *context)
{
    const Disk *disk = context;
    uint32_t position = evictor_slot - disk->first_slot;

    if (position >= disk->usable_slots)
        return false;
    const Slot *slot = &disk->slots[position];
    return slot->writes_in_flight == 0 && slot != disk->open[SEGMENT_PACKED] && slot != disk->open[SEGMENT_ALIGNED];
}

static Slot *open_segment(Store *store, Disk *disk)
{
    while (disk->next_empty < disk->usable_slots && disk->slots[disk->next_empty].segment != SEGMENT_NONE)
        disk->next_empty++;

    uint32_t position = disk->next_empty;
    bool evicts = position >= disk->usable_slots;
    if (evicts) {
        if (!evictor_choose(store->evictor, is_evictable, disk, &position))
            return NULL;
        position -= disk->first_slot;
        metric_count(disk_evictions_total);
    }

    uint32_t slot_number = (uint32_t)(disk - store->disks) * STORE_MOST_SLOTS_PER_DISK + position;
    occupy(store, (random_u64() | 1) << SEGMENT_SLOT_BITS | slot_number, store->last_sequence + 1);
    save(store, disk, &disk->slots[position], evicts);
    return &disk->slots[position];
}

/* The disk with the fewest writes under way, in turn among equals, so that a slow one gets few. */
static Disk *choose_disk(Store *store, uint32_t passed_over)
{
    Disk *best = NULL;

    for (size_t step = 0; step < store->disk_count; step++) {
        size_t number = (store->next_disk + step) % store->disk_count;
        Disk *disk = &store->disks[number];

        if (!(passed_over & 1U << number) && disk->usable_slots > 0 && disk->overdue_count == 0 &&
            is_worth_trying(&disk->writing) && (!best || disk->writes_in_flight < best->writes_in_flight))
            best = disk;
    }
    return best;
}

bool store_begin_write(Store *store, SegmentClass class, uint32_t size, Extent *ret)
{
    LOCK_SCOPE(&store->lock);
    uint32_t passed_over = 0;

    assert(size % IO_ALIGNMENT == 0 && size <= store->segment_size);
    for (Disk *disk; (disk = choose_disk(store, passed_over)); passed_over |= 1U << (disk - store->disks)) {
        Slot **open = &disk->open[class];

        if (!*open || (*open)->filled + size > store->segment_size)
            *open = open_segment(store, disk);
        if (!*open)
            continue;

        *ret = store_locate(store, (*open)->segment, (*open)->filled);
        (*open)->filled += size;
        (*open)->writes_in_flight++;
        disk->writes_in_flight++;
        store->next_disk = (size_t)(disk - store->disks) + 1;
        return true;
    }
    return false;
}

void store_end_write(Store *store, SegmentId segment, int error)
{
    Disk *disk = disk_of(store, segment);

    /* What could not be read has been fetched and put elsewhere, so no read may ever come to clear the disk. */
    if (error == 0 && is_failing(&disk->reading) &&
        (is_failing(&disk->writing) || clock_now() > disk->reading.retry_at + READ_PARDON))
        disk->reading.failures_in_a_row = FAILURES_TO_DEGRADE - 1;
    note_outcome(disk, &disk->writing, error);

    LOCK_SCOPE(&store->lock);
    disk->slots[position_of(segment)].writes_in_flight--;
    disk->writes_in_flight--;
}

bool store_is_live(const Store *store, SegmentId segment)
{
    const Slot *slot = slot_of(store, segment);
    return slot && slot->segment == segment;
}

bool store_is_readable(const Store *store, SegmentId segment)
{
    const Disk *disk = disk_of(store, segment);
    return store_is_live(store, segment) && disk->overdue_count == 0 && is_worth_trying(&disk->reading);
}

Extent store_locate(const Store *store, SegmentId segment, uint32_t offset)
{
    return (Extent){segment, offset, disk_of(store, segment)->directory->segments_fd,
                    position_of(segment) * store->segment_size + offset};
}

void store_note_read(Store *store, SegmentId segment, int error)
{
    Disk *disk = disk_of(store, segment);
    note_outcome(disk, &disk->reading, error);
}

void store_note_overdue(Store *store, SegmentId segment, bool is_overdue)
{
    Disk *disk = disk_of(store, segment);

    if (is_overdue)
        disk->overdue_count++;
    else
        disk->overdue_count--;
    report_health(disk);
}

void store_note_index(Store *store, bool is_lost)
{
    store->disks[0].has_lost_index = is_lost;
    report_health(&store->disks[0]);
}

bool store_is_degraded(const Store *store, size_t disk_number)
{
    return store->disks[disk_number].is_degraded;
}

void store_note_visit(Store *store, uint64_t block_hash, uint32_t block_size, SegmentId segment)
{
    if (segment == SEGMENT_PENDING)
        return;
    evictor_visit(store->evictor, block_hash, block_size,
                  store_is_live(store, segment) ? disk_of(store, segment)->first_slot + position_of(segment)
                                                : EVICTOR_MISS);
}
