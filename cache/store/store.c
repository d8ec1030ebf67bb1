#include "cache/store/store.h"

#include <unistd.h>

#include "base/lock.h"
#include "base/metrics.h"
#include "cache/store/evictor.h"

#define SLOTS_MIN 3

/* An upload that is still unread after the cache has turned over this many times is no longer spared. */
#define UNREAD_TURNOVERS 4

/* A segment counts as prefetched while at least this part of it is unread. */
#define PREFETCHED_DIVISOR 32
/* Prefetching leaves this part of a disk to misses. */
#define PREFETCH_RESERVE_DIVISOR 10
/* It may take this part even if nothing is overdue, since the evictor is slow to see that a new dataset has begun. */
#define PREFETCH_FLOOR_DIVISOR 32

typedef struct Slot {
    _Atomic SegmentId segment;
    _Atomic Standing standing;
    bool is_pin_in_doubt;
    uint64_t sequence;
    uint32_t filled;
    uint32_t writes_in_flight;
    uint32_t prefetched_bytes; /* That have not been read. */
    nsec_t prefetched_at;
} Slot;

typedef struct Disk {
    Directory *directory;
    Slot *slots;
    uint32_t first_slot;         /* As the evictor counts. */
    _Atomic uint32_t slot_count; /* 0 until the disk is attached. Set last, since readers take no lock. */
    uint32_t usable_slots;
    uint32_t next_empty;
    _Atomic bool refuses_copies;              /* For good, since no slot ever becomes empty again. */
    uint32_t standing_counts[STANDING_COUNT]; /* Not kept for ordinary ones. */
    uint32_t writes_in_flight;
    Slot *open[SEGMENT_CLASS_COUNT];
    Health health;
} Disk;

struct Store {
    Disk disks[STORE_DISKS_MAX];
    size_t disk_count;
    uint64_t segment_size;
    uint32_t slot_total;
    double percents[STANDING_COUNT];
    _Atomic uint64_t pinned_bytes;
    _Atomic nsec_t spares_prefetched_since;
    Evictor *_Atomic evictor;                  /* NULL until a disk is attached. */
    Evictor *former_evictors[STORE_DISKS_MAX]; /* A visit may still be using one. */
    size_t former_count;
    SegmentSaver save;
    void *context;

    Lock lock;
    size_t next_disk;
    uint64_t last_sequence;
    bool is_releasing_slot;
};

Store *store_new(size_t disk_count, SegmentSaver save, void *context)
{
    Store *store = xnew(Store);

    assert(disk_count <= STORE_DISKS_MAX);
    *store = (Store){.disk_count = disk_count, .spares_prefetched_since = FOREVER, .save = save, .context = context};
    metric_add(disks_degraded, disk_count);
    return store;
}

void store_free(Store *store)
{
    for (size_t i = 0; i < store->disk_count; i++)
        free(store->disks[i].slots);
    evictor_free(store->evictor);
    for (size_t i = 0; i < store->former_count; i++)
        evictor_free(store->former_evictors[i]);
    free(store);
}

void store_set_shares(Store *store, double unread_percent, double pinned_percent)
{
    store->percents[STANDING_UNREAD] = unread_percent;
    store->percents[STANDING_PINNED] = pinned_percent;
}

/* How many of the disk's slots may have that standing. Some are always left for ordinary data. */
static uint32_t share_of(const Store *store, const Disk *disk, Standing standing)
{
    double percent = store->percents[standing];
    uint32_t slots = MAX((uint32_t)(disk->usable_slots * percent / 100), percent > 0 ? 1U : 0U);

    return MIN(slots, disk->usable_slots - MIN(disk->usable_slots, SLOTS_MIN - 1));
}

static void count_standing(Store *store, Disk *disk, Standing standing, int change)
{
    static const Metric gauges[] = {[STANDING_UNREAD] = METRIC_disk_unread_bytes,
                                    [STANDING_PINNED] = METRIC_disk_pinned_bytes,
                                    [STANDING_PREFETCHED] = METRIC_disk_prefetched_bytes,
                                    [STANDING_COPIES] = METRIC_disk_copies_bytes};

    if (standing == STANDING_ORDINARY)
        return;
    disk->standing_counts[standing] += change;
    if (standing == STANDING_PINNED)
        store->pinned_bytes += change * (int64_t)store->segment_size;
    metric_add_to(gauges[standing], change * (int64_t)store->segment_size);
}

static void set_standing(Store *store, Disk *disk, Slot *slot, Standing standing)
{
    count_standing(store, disk, slot->standing, -1);
    count_standing(store, disk, standing, 1);
    slot->standing = standing;
    slot->is_pin_in_doubt = false;
}

static bool may_pin_more(const Store *store, const Disk *disk)
{
    return disk->standing_counts[STANDING_PINNED] < share_of(store, disk, STANDING_PINNED);
}

static void close_slot(Disk *disk, const Slot *slot)
{
    for (size_t i = 0; i < SEGMENT_CLASS_COUNT; i++)
        if (disk->open[i] == slot)
            disk->open[i] = NULL;
}

static Disk *disk_of(const Store *store, SegmentId segment)
{
    return (Disk *)&store->disks[segment_slot(segment) / STORE_SLOTS_PER_DISK_MAX];
}

static uint32_t position_of(SegmentId segment)
{
    return segment_slot(segment) % STORE_SLOTS_PER_DISK_MAX;
}

static Slot *slot_of(const Store *store, SegmentId segment)
{
    Disk *disk = disk_of(store, segment);
    return segment > SEGMENT_PENDING && position_of(segment) < disk->slot_count ? &disk->slots[position_of(segment)]
                                                                                : NULL;
}

static void occupy(Store *store, SegmentId segment, uint64_t sequence, Standing standing)
{
    Slot *slot = slot_of(store, segment);
    Disk *disk = disk_of(store, segment);

    assert(slot->writes_in_flight == 0);
    close_slot(disk, slot);
    set_standing(store, disk, slot, standing);
    if (slot->segment == SEGMENT_NONE)
        metric_add(disk_bytes, store->segment_size);
    slot->segment = segment;
    slot->sequence = store->last_sequence = sequence;
    slot->filled = slot->prefetched_bytes = 0;
    slot->prefetched_at = 0;
    evictor_fill(store->evictor, disk->first_slot + position_of(segment));
}

static int compare_sequences(const void *a, const void *b)
{
    uint64_t left = ((const SegmentRecord *)a)->sequence, right = ((const SegmentRecord *)b)->sequence;
    return (left > right) - (left < right);
}

typedef struct FilledSlot {
    uint64_t sequence;
    uint32_t evictor_slot;
} FilledSlot;

static int compare_filled_slots(const void *a, const void *b)
{
    uint64_t left = ((const FilledSlot *)a)->sequence, right = ((const FilledSlot *)b)->sequence;
    return (left > right) - (left < right);
}

/* Makes an evictor for the new number of slots. It knows the order of the segments and no more, as after a restart. */
static void replace_evictor(Store *store)
{
    Evictor *evictor = evictor_new(store->slot_total, store->segment_size);
    _cleanup_free_ FilledSlot *filled_slots = xcalloc(store->slot_total, sizeof(FilledSlot));
    size_t count = 0;

    for (const Disk *disk = store->disks; disk < store->disks + store->disk_count; disk++)
        for (uint32_t i = 0; i < disk->usable_slots; i++)
            if (disk->slots[i].segment != SEGMENT_NONE)
                filled_slots[count++] = (FilledSlot){disk->slots[i].sequence, disk->first_slot + i};
    qsort(filled_slots, count, sizeof(*filled_slots), compare_filled_slots);
    for (size_t i = 0; i < count; i++)
        evictor_fill(evictor, filled_slots[i].evictor_slot);
    store->former_evictors[store->former_count++] = atomic_exchange(&store->evictor, evictor);
}

void store_attach(Store *store, const StoreDisk *disks, uint64_t segment_size)
{
    LOCK_SCOPE(&store->lock);
    uint32_t first_slot = store->slot_total;

    for (size_t i = 0; i < store->disk_count; i++)
        store->slot_total += disks[i].slot_count;
    if (store->slot_total == first_slot)
        return;
    if (first_slot == 0)
        store->segment_size = segment_size;
    assert(store->segment_size == segment_size);
    replace_evictor(store);

    for (size_t i = 0; i < store->disk_count; i++) {
        Disk *disk = &store->disks[i];
        uint32_t count = disks[i].slot_count;

        if (count == 0)
            continue;
        assert(disk->slot_count == 0);
        disk->directory = disks[i].directory;
        disk->health.path = disk->directory->path;
        disk->slots = xcalloc(count, sizeof(Slot));
        disk->first_slot = first_slot;
        disk->usable_slots = count;
        disk->slot_count = count;
        first_slot += count;
        metric_subtract(disks_degraded, 1);
    }
}

void store_restore(Store *store, SegmentRecord *records, size_t count)
{
    LOCK_SCOPE(&store->lock);

    assert(store->last_sequence == 0);
    if (count > 0)
        qsort(records, count, sizeof(*records), compare_sequences);
    for (const SegmentRecord *record = records; count > 0; record++, count--) {
        const Disk *disk = disk_of(store, record->id);
        bool keeps_standing = record->standing == STANDING_UNREAD || record->standing == STANDING_PREFETCHED ||
                              record->standing == STANDING_COPIES ||
                              (record->standing == STANDING_PINNED && may_pin_more(store, disk));

        if (slot_of(store, record->id) && disk->directory->state.id == record->directory_id)
            occupy(store, record->id, record->sequence,
                   keeps_standing ? (Standing)record->standing : STANDING_ORDINARY);
    }
}

static void save(Store *store, const Disk *disk, const Slot *slot, bool replaces_another)
{
    SegmentRecord record = {slot->segment, disk->directory->state.id, slot->sequence, slot->standing};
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

int store_release_slot(Store *store)
{
    Disk *disk = &store->disks[0];
    {
        LOCK_SCOPE(&store->lock);

        if (!store->is_releasing_slot && disk->usable_slots <= SLOTS_MIN)
            return -ENOSPC;
        if (!store->is_releasing_slot)
            disk->usable_slots--;

        Slot *slot = &disk->slots[disk->usable_slots];
        close_slot(disk, slot);
        set_standing(store, disk, slot, STANDING_ORDINARY);
        if (atomic_exchange(&slot->segment, SEGMENT_NONE) != SEGMENT_NONE)
            metric_subtract(disk_bytes, store->segment_size);

        store->is_releasing_slot = slot->writes_in_flight > 0;
        if (store->is_releasing_slot)
            return -EAGAIN;
    }
    return ftruncate(disk->directory->segments_fd, (off_t)(disk->usable_slots * store->segment_size)) < 0 ? -errno : 0;
}

typedef struct Search {
    const Store *store;
    const Disk *disk;
    bool is_last_resort;
} Search;

static bool is_open(const Disk *disk, const Slot *slot)
{
    for (size_t i = 0; i < SEGMENT_CLASS_COUNT; i++)
        if (disk->open[i] == slot)
            return true;
    return false;
}

static bool is_spared(const Store *store, const Slot *slot)
{
    if (slot->standing == STANDING_PREFETCHED)
        return slot->prefetched_at >= store->spares_prefetched_since;
    return slot->standing == STANDING_UNREAD &&
           store->last_sequence - slot->sequence < (uint64_t)UNREAD_TURNOVERS * store->slot_total;
}

static bool is_evictable(uint32_t evictor_slot, void *context)
{
    const Search *search = context;
    const Store *store = search->store;
    uint32_t position = evictor_slot - search->disk->first_slot;

    if (position >= search->disk->usable_slots)
        return false;

    const Slot *slot = &search->disk->slots[position];
    return slot->writes_in_flight == 0 && slot->standing != STANDING_PINNED &&
           (search->is_last_resort || (!is_spared(store, slot) && !is_open(search->disk, slot)));
}

static Slot *oldest_of(const Disk *disk, Standing standing)
{
    Slot *oldest = NULL;

    for (Slot *slot = disk->slots; slot < disk->slots + disk->usable_slots; slot++)
        if (slot->standing == standing && slot->writes_in_flight == 0 && (!oldest || slot->sequence < oldest->sequence))
            oldest = slot;
    return oldest;
}

/* Of the prefetched segments that are no longer spared, the one with the most unread bytes. */
static Slot *most_wasted(const Store *store, const Disk *disk)
{
    Slot *most = NULL;

    for (Slot *slot = disk->slots; slot < disk->slots + disk->usable_slots; slot++)
        if (slot->standing == STANDING_PREFETCHED && !is_spared(store, slot) && slot->writes_in_flight == 0 &&
            !is_open(disk, slot) && (!most || slot->prefetched_bytes > most->prefetched_bytes))
            most = slot;
    return most;
}

/* Chooses the slot to reuse: the oldest copies, then the oldest unread upload while those exceed their share, then an
 * overdue segment, then one that was prefetched in vain, and else the evictor's choice. */
static Slot *choose_victim(Store *store, const Disk *disk, Standing newcomer)
{
    Slot *copies = disk->standing_counts[STANDING_COPIES] > 0 ? oldest_of(disk, STANDING_COPIES) : NULL;

    if (copies)
        return copies;
    if (disk->standing_counts[STANDING_UNREAD] + (newcomer == STANDING_UNREAD) >
        share_of(store, disk, STANDING_UNREAD)) {
        Slot *oldest = oldest_of(disk, STANDING_UNREAD);
        if (oldest || newcomer == STANDING_UNREAD)
            return oldest;
    }

    uint32_t chosen;
    if (!evictor_choose(store->evictor, is_evictable, &(Search){store, disk, false}, &chosen) &&
        !evictor_choose(store->evictor, is_evictable, &(Search){store, disk, true}, &chosen))
        return NULL;

    bool prefers_waste = disk->standing_counts[STANDING_PREFETCHED] > 0 &&
                         evictor_idle_time(store->evictor, chosen) < evictor_horizon(store->evictor);
    Slot *wasted = prefers_waste ? most_wasted(store, disk) : NULL;
    return wasted ?: &disk->slots[chosen - disk->first_slot];
}

static Slot *open_segment(Store *store, Disk *disk, SegmentClass class)
{
    static const Standing standings[SEGMENT_CLASS_COUNT] = {
        [SEGMENT_WRITTEN] = STANDING_UNREAD, [SEGMENT_COPIES] = STANDING_COPIES};
    Standing standing = standings[class];

    while (disk->next_empty < disk->usable_slots && disk->slots[disk->next_empty].segment != SEGMENT_NONE)
        disk->next_empty++;

    bool evicts = disk->next_empty >= disk->usable_slots;
    if (evicts && class == SEGMENT_COPIES) {
        disk->refuses_copies = true;
        return NULL;
    }

    Slot *slot = evicts ? choose_victim(store, disk, standing) : &disk->slots[disk->next_empty];
    if (!slot)
        return NULL;
    metric_add(disk_evictions_total, evicts);

    uint32_t slot_number = (uint32_t)(disk - store->disks) * STORE_SLOTS_PER_DISK_MAX + (uint32_t)(slot - disk->slots);
    occupy(store, (random_u64() | 1) << SEGMENT_SLOT_BITS | slot_number, store->last_sequence + 1, standing);
    save(store, disk, slot, evicts);
    return slot;
}

static void change_standing(Store *store, Disk *disk, Slot *slot, Standing standing)
{
    set_standing(store, disk, slot, standing);
    save(store, disk, slot, false);
}

static bool pin(Store *store, Disk *disk, Slot *slot)
{
    if (slot->standing != STANDING_PINNED && may_pin_more(store, disk))
        change_standing(store, disk, slot, STANDING_PINNED);
    slot->is_pin_in_doubt = false;
    return slot->standing == STANDING_PINNED;
}

/* Chooses the disk with the fewest writes under way, so that a slow one gets few. Equals take turns. */
static Disk *choose_disk(Store *store, uint32_t passed_over)
{
    Disk *best = NULL;

    for (size_t step = 0; step < store->disk_count; step++) {
        size_t number = (store->next_disk + step) % store->disk_count;
        Disk *disk = &store->disks[number];

        if (!(passed_over & 1U << number) && disk->usable_slots > 0 && health_allows(&disk->health, DISK_WRITE) &&
            (!best || disk->writes_in_flight < best->writes_in_flight))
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
            *open = open_segment(store, disk, class);
        if (!*open)
            continue;
        if (class == SEGMENT_PINNED)
            pin(store, disk, *open);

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

    health_note_outcome(&disk->health, DISK_WRITE, error);

    LOCK_SCOPE(&store->lock);
    assert(disk->slots[position_of(segment)].writes_in_flight > 0);
    disk->slots[position_of(segment)].writes_in_flight--;
    disk->writes_in_flight--;
}

bool store_has_room_for_copies(const Store *store)
{
    for (size_t i = 0; i < store->disk_count; i++)
        if (!store->disks[i].refuses_copies && !store_is_degraded(store, i))
            return true;
    return false;
}

bool store_pin(Store *store, SegmentId segment)
{
    LOCK_SCOPE(&store->lock);
    Slot *slot = slot_of(store, segment);

    return !slot || !store_is_live(store, segment) || slot->standing == STANDING_COPIES ||
           pin(store, disk_of(store, segment), slot);
}

bool store_is_pinned(const Store *store, SegmentId segment)
{
    return store_is_live(store, segment) && slot_of(store, segment)->standing == STANDING_PINNED;
}

bool store_holds_copies(const Store *store, SegmentId segment)
{
    return store_is_live(store, segment) && slot_of(store, segment)->standing == STANDING_COPIES;
}

uint64_t store_pinned_bytes(const Store *store)
{
    return store->pinned_bytes;
}

uint64_t store_pin_capacity(Store *store)
{
    LOCK_SCOPE(&store->lock);
    uint64_t slots = 0;

    for (size_t i = 0; i < store->disk_count; i++)
        slots += share_of(store, &store->disks[i], STANDING_PINNED);
    return slots * store->segment_size;
}

void store_begin_pinning(Store *store)
{
    LOCK_SCOPE(&store->lock);

    for (Disk *disk = store->disks; disk < store->disks + store->disk_count; disk++)
        for (Slot *slot = disk->slots; slot < disk->slots + disk->usable_slots; slot++)
            slot->is_pin_in_doubt = slot->standing == STANDING_PINNED;
}

size_t store_end_pinning(Store *store)
{
    LOCK_SCOPE(&store->lock);
    size_t released = 0;

    for (Disk *disk = store->disks; disk < store->disks + store->disk_count; disk++)
        for (Slot *slot = disk->slots; slot < disk->slots + disk->usable_slots; slot++)
            if (slot->is_pin_in_doubt) {
                change_standing(store, disk, slot, STANDING_ORDINARY);
                released++;
            }
    return released;
}

static void count_prefetched(Store *store, SegmentId segment, uint32_t bytes)
{
    Slot *slot = slot_of(store, segment);
    Standing due = bytes >= store->segment_size / PREFETCHED_DIVISOR ? STANDING_PREFETCHED : STANDING_ORDINARY;

    slot->prefetched_bytes = bytes;
    if (slot->standing == (due == STANDING_ORDINARY ? STANDING_PREFETCHED : STANDING_ORDINARY))
        change_standing(store, disk_of(store, segment), slot, due);
}

void store_note_prefetched(Store *store, SegmentId segment, uint32_t size, nsec_t now)
{
    LOCK_SCOPE(&store->lock);
    Slot *slot = slot_of(store, segment);

    if (!slot || slot->segment != segment)
        return;
    slot->prefetched_at = now;
    count_prefetched(store, segment, MIN(slot->prefetched_bytes + size, store->segment_size));
}

void store_note_prefetched_read(Store *store, SegmentId segment, uint32_t size)
{
    LOCK_SCOPE(&store->lock);
    const Slot *slot = slot_of(store, segment);

    if (slot && slot->segment == segment)
        count_prefetched(store, segment, slot->prefetched_bytes - MIN(size, slot->prefetched_bytes));
}

void store_spare_prefetched(Store *store, nsec_t since)
{
    if (store->spares_prefetched_since != since)
        store->spares_prefetched_since = since;
}

/* In slots: those that are empty, overdue, prefetched in vain or copies, within the floor and the reserve. */
static uint32_t prefetch_room_on(const Store *store, const Disk *disk, uint64_t horizon)
{
    uint32_t unused = 0, held = 0, prefetched = 0;

    for (uint32_t i = 0; i < disk->usable_slots; i++) {
        const Slot *slot = &disk->slots[i];

        if (slot->standing == STANDING_PINNED || is_spared(store, slot)) {
            held++;
            prefetched += slot->standing == STANDING_PREFETCHED;
        } else
            unused += slot->segment == SEGMENT_NONE || slot->standing == STANDING_COPIES ||
                      slot->standing == STANDING_PREFETCHED ||
                      evictor_idle_time(store->evictor, disk->first_slot + i) >= horizon;
    }

    uint32_t floor = disk->usable_slots / PREFETCH_FLOOR_DIVISOR;
    uint32_t barred = held + MAX(disk->usable_slots / PREFETCH_RESERVE_DIVISOR, SLOTS_MIN);
    return MIN(MAX(unused, floor - MIN(prefetched, floor)), disk->usable_slots - MIN(barred, disk->usable_slots));
}

uint64_t store_prefetch_room(Store *store)
{
    LOCK_SCOPE(&store->lock);
    uint64_t slots = 0, horizon = store->evictor ? evictor_horizon(store->evictor) : 0;

    for (size_t i = 0; i < store->disk_count; i++)
        if (!store_is_degraded(store, i))
            slots += prefetch_room_on(store, &store->disks[i], horizon);
    return slots * store->segment_size;
}

bool store_is_live(const Store *store, SegmentId segment)
{
    const Slot *slot = slot_of(store, segment);
    return slot && slot->segment == segment;
}

bool store_is_readable(const Store *store, SegmentId segment)
{
    return store_is_live(store, segment) && health_allows(&disk_of(store, segment)->health, DISK_READ);
}

Extent store_locate(const Store *store, SegmentId segment, uint32_t offset)
{
    return (Extent){segment, offset, disk_of(store, segment)->directory->segments_fd,
                    position_of(segment) * store->segment_size + offset};
}

void store_note_read(Store *store, SegmentId segment, int error)
{
    health_note_outcome(&disk_of(store, segment)->health, DISK_READ, error);
}

void store_note_overdue(Store *store, SegmentId segment, DiskAccess access, bool is_overdue)
{
    health_note_overdue(&disk_of(store, segment)->health, access, is_overdue);
}

void store_note_index(Store *store, bool is_lost)
{
    health_note_index(&store->disks[0].health, is_lost);
}

bool store_is_degraded(const Store *store, size_t disk_number)
{
    return store->disks[disk_number].slot_count == 0 || store->disks[disk_number].health.is_degraded;
}

bool store_is_broken(const Store *store, size_t disk_number)
{
    return health_is_broken(&store->disks[disk_number].health);
}

bool store_has_index(const Store *store)
{
    return !store->disks[0].health.has_lost_index;
}

static void end_unread(Store *store, SegmentId segment)
{
    LOCK_SCOPE(&store->lock);
    Slot *slot = slot_of(store, segment);

    if (slot->segment == segment && slot->standing == STANDING_UNREAD)
        change_standing(store, disk_of(store, segment), slot, STANDING_ORDINARY);
}

void store_note_visit(Store *store, uint64_t block_hash, uint32_t block_size, SegmentId segment)
{
    if (segment == SEGMENT_PENDING || !store->evictor)
        return;

    const Slot *slot = slot_of(store, segment);
    bool is_live = slot && slot->segment == segment;
    if (is_live && slot->standing == STANDING_UNREAD)
        end_unread(store, segment);

    uint32_t number = is_live ? disk_of(store, segment)->first_slot + position_of(segment) : EVICTOR_MISS;
    if (is_live && slot->standing == STANDING_PREFETCHED)
        evictor_visit_prefetched(store->evictor, block_hash, block_size, number);
    else
        evictor_visit(store->evictor, block_hash, block_size, number);
}
