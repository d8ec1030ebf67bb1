#include "cache/disks.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "cache/sweep.h"

#define SEGMENTS_WANTED 128
#define LARGEST_SEGMENT (256 * MIB)
#define FEWEST_SEGMENTS 4

/* For the state file and the file system's own records. */
#define DIRECTORY_OVERHEAD (64 * KIB)

typedef struct Disk {
    Directory directory;
    bool is_open;
    bool is_marked_open; /* In its state file. */
    uint64_t capacity;   /* 0 if it cannot be used. */
} Disk;

struct Disks {
    Disk disks[STORE_MOST_DISKS];
    char *const *paths;
    size_t count;
    uint64_t segment_size;
    Store *store;
    Index *index;
    uint64_t evictions, evictions_per_sweep;
    TrustRecord earlier_trust;
    bool has_earlier_trust;
};

static void close_directories(Disks *disks)
{
    for (Disk *disk = disks->disks; disk < disks->disks + disks->count; disk++)
        if (disk->is_open)
            directory_close(&disk->directory);
    free(disks);
}

DEFINE_CLEANUP(Disks *, close_directories)

static int open_directory(Disk *disk, const char *path)
{
    int r = directory_open(path, &disk->directory);

    disk->is_open = r == 0;
    if (r == -EIO || r == -ENOSPC || r == -EDQUOT || r == -EUCLEAN) {
        log_warning("cannot use cache-dir %s: %s; GCS serves its share", path, strerror(-r));
        return 0;
    }
    if (r == -EBUSY)
        log_error("cache-dir %s is in use by another gcscache: stop that one, or name another directory", path);
    else if (r < 0)
        log_error("cannot use cache-dir %s: %s; name a directory that this user can write to", path, strerror(-r));
    return r;
}

static dev_t device_of(const Disk *disk)
{
    struct stat status;

    return disk->is_open && fstat(disk->directory.fd, &status) == 0 ? status.st_dev : 0;
}

static bool has_unknown_format(const Disk *disk)
{
    return disk->directory.state.format != 0 && disk->directory.state.format != CACHE_FORMAT;
}

static uint64_t capacity_of(const Disks *disks, const Disk *disk, const CacheOptions *options)
{
    const Directory *directory = &disk->directory;

    if (!disk->is_open)
        return 0;
    if (has_unknown_format(disk)) {
        log_warning("%s has cache format %" PRIu64 ", and this version knows only format %d: leaving it untouched and "
                    "serving uncached; upgrade gcscache, or empty the directory",
                    directory->path, directory->state.format, CACHE_FORMAT);
        return 0;
    }

    size_t sharers = 0;
    for (size_t i = 0; i < disks->count; i++)
        sharers += device_of(&disks->disks[i]) == device_of(disk);
    uint64_t taken = directory_space_taken(directory);
    uint64_t space = taken + (directory_space(directory) - taken) / MAX(sharers, 1);

    uint64_t wanted =
        options->size > 0 ? options->size / disks->count : (uint64_t)((double)space * options->size_percent / 100);
    if (wanted > space) {
        log_warning("cache-size asks %" PRIu64 " MiB of %s, which has only %" PRIu64 " MiB: using 90%% of that",
                    wanted / MIB, directory->path, space / MIB);
        wanted = space / 10 * 9;
    }
    return wanted > DIRECTORY_OVERHEAD ? wanted - DIRECTORY_OVERHEAD : 0;
}

/* An earlier size is kept while it suits, since changing it empties the cache. */
static uint64_t choose_segment_size(const Disks *disks)
{
    uint64_t smallest = UINT64_MAX, largest = 0, size = MIB;

    for (const Disk *disk = disks->disks; disk < disks->disks + disks->count; disk++) {
        smallest = disk->capacity > 0 ? MIN(smallest, disk->capacity) : smallest;
        largest = MAX(largest, disk->capacity);
    }

    const Directory *first = &disks->disks[0].directory;
    uint64_t earlier = directory_is_intact(first) ? first->state.segment_size : 0;
    if (earlier > 0 && smallest / earlier >= 4 * (uint64_t)FEWEST_SEGMENTS &&
        largest / earlier <= STORE_MOST_SLOTS_PER_DISK)
        return earlier;

    while (size < LARGEST_SEGMENT && smallest / (2 * size) >= SEGMENTS_WANTED)
        size *= 2;
    return size;
}

static bool keeps_contents(const Disks *disks, const Disk *disk)
{
    return disk->capacity > 0 && directory_is_intact(&disk->directory) &&
           disk->directory.state.segment_size == disks->segment_size;
}

static void give_up(Disk *disk, int error)
{
    log_warning("cannot use cache-dir %s: %s; GCS serves its share", disk->directory.path, strerror(-error));
    disk->capacity = 0;
}

/* Returns the number of slots. */
static uint32_t prepare(Disks *disks, Disk *disk, uint64_t reserved)
{
    Directory *directory = &disk->directory;
    uint64_t slots = (disk->capacity - MIN(reserved, disk->capacity)) / disks->segment_size;

    if (disk->capacity == 0)
        return 0;
    slots = MIN(slots, STORE_MOST_SLOTS_PER_DISK);
    if (!keeps_contents(disks, disk)) {
        if (directory->state.format == CACHE_FORMAT && !directory_is_intact(directory))
            log_warning("%s was open when the machine stopped: starting that cache afresh", directory->path);
        directory->state = (DirectoryState){CACHE_FORMAT, random_u64(), disks->segment_size, ""};
    }

    int r = slots < FEWEST_SEGMENTS ? -ENOSPC : directory_save_state(directory, true);
    disk->is_marked_open = r == 0;
    if (r == 0)
        r = directory_open_segments(directory, slots * disks->segment_size);
    if (r < 0) {
        give_up(disk, r);
        return 0;
    }
    return slots;
}

static void save_segment(const SegmentRecord *record, bool replaces_another, void *context)
{
    Disks *disks = context;
    RecordKey storage;

    index_put(disks->index, record_key_of_segment(record->id, &storage), (Slice){record, sizeof(*record)}, true);
    if (replaces_another && ++disks->evictions % disks->evictions_per_sweep == 0)
        index_request_sweep(disks->index);
}

static bool collect_segment(Slice key, Slice value, void *records)
{
    if (record_kind(key) != RECORD_SEGMENT)
        return false;
    if (value.size == sizeof(SegmentRecord))
        buffer_append(records, value.data, value.size);
    return true;
}

static void restore(Disks *disks)
{
    _cleanup_(buffer_clear) Buffer records = {0}, trust = {0};
    RecordKey storage;

    index_scan(disks->index, record_key_of_kind(RECORD_SEGMENT, &storage), false, collect_segment, &records);
    store_restore(disks->store, (SegmentRecord *)records.data, records.size / sizeof(SegmentRecord));

    disks->has_earlier_trust = index_take(disks->index, record_key_of_kind(RECORD_TRUST, &storage), &trust) &&
                               trust.size == sizeof(TrustRecord);
    if (disks->has_earlier_trust)
        memcpy(&disks->earlier_trust, trust.data, trust.size);
}

static int64_t find_space(void *context)
{
    Disks *disks = context;

    int r = store_surrender_slot(disks->store);
    if (r == -EAGAIN)
        return 0;
    return r < 0 ? r : (int64_t)disks->segment_size;
}

static bool is_dead(Slice key, Slice value, bool is_short_of_space, void *context)
{
    Disks *disks = context;
    return sweep_is_dead(disks->store, disks->index, key, value, is_short_of_space);
}

static void emptied(void *context)
{
    Store *store = ((Disks *)context)->store;

    store_save_all(store);
    store_note_index(store, false);
}

static void lost(void *context)
{
    store_note_index(((Disks *)context)->store, true);
}

static int remove_index(const Disks *disks, size_t number)
{
    _cleanup_free_ char *path = xasprintf("%s/" INDEX_FILE_NAME, disks->paths[number]);

    if (has_unknown_format(&disks->disks[number]))
        return 0;
    return unlink(path) < 0 && errno != ENOENT ? -errno : 0;
}

static void open_store_and_index(Disks *disks, const CacheOptions *options, uint64_t index_memory)
{
    Disk *first = &disks->disks[0];
    _cleanup_free_ char *path = xasprintf("%s/" INDEX_FILE_NAME, disks->paths[0]);
    StoreDisk store_disks[STORE_MOST_DISKS];
    uint64_t total = 0, slot_total = 0;

    for (size_t i = 0; i < disks->count; i++)
        total += disks->disks[i].capacity;
    IndexOptions index = {.path = path,
                          .keep_contents = keeps_contents(disks, first),
                          .largest_size = ROUND_DOWN(MIN(total / 4, first->capacity / 2), 64 * KIB),
                          .memory = index_memory,
                          .reader_count = (unsigned)options->lane_count + 8,
                          .hooks = {find_space, is_dead, emptied, disks, lost}};

    /* An index that cannot be trusted must be gone before the state file says that it can. */
    int r = index.keep_contents ? 0 : remove_index(disks, 0);
    if (r < 0 && first->capacity > 0)
        give_up(first, r);
    for (size_t i = 0; i < disks->count; i++) {
        Disk *disk = &disks->disks[i];

        if (first->capacity == 0)
            disk->capacity = 0;
        store_disks[i] = (StoreDisk){&disk->directory, prepare(disks, disk, i == 0 ? index_initial_size(&index) : 0)};
        slot_total += store_disks[i].slot_count;

        /* An index that sits out this run would not hear of its writes. */
        if (i > 0 || disk->capacity == 0)
            remove_index(disks, i);
    }
    disks->evictions_per_sweep = slot_total / 4 + 1;
    disks->store = store_new(store_disks, disks->count, disks->segment_size, save_segment, disks);
    store_set_shares(disks->store, options->written_percent, options->pinned_percent);
    if (first->capacity == 0)
        return;

    index.granted_size = first->capacity - store_disks[0].slot_count * disks->segment_size;
    disks->index = index_new(&index);
    restore(disks);
    index_start(disks->index);
}

int disks_open(const CacheOptions *options, uint64_t index_memory, Disks **ret)
{
    _cleanup_(close_directoriesp) Disks *disks = xnew(Disks);

    assert(options->directory_count > 0 && options->directory_count <= STORE_MOST_DISKS);
    disks->paths = options->directories;
    disks->count = options->directory_count;
    for (size_t i = 0; i < disks->count; i++) {
        int r = open_directory(&disks->disks[i], disks->paths[i]);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < disks->count; i++)
        disks->disks[i].capacity = capacity_of(disks, &disks->disks[i], options);
    disks->segment_size = choose_segment_size(disks);
    open_store_and_index(disks, options, index_memory);
    *ret = TAKE_PTR(disks);
    return 0;
}

void disks_close(Disks *disks, const TrustRecord *trust)
{
    RecordKey storage;

    if (disks->index) {
        index_put(disks->index, record_key_of_kind(RECORD_TRUST, &storage), (Slice){trust, sizeof(*trust)}, true);
        index_free(disks->index);
    }
    store_free(disks->store);
    for (Disk *disk = disks->disks; disk < disks->disks + disks->count; disk++) {
        int r = disk->is_marked_open ? directory_save_state(&disk->directory, false) : 0;
        if (r < 0)
            log_warning("cannot close the cache in %s: %s", disk->directory.path, strerror(-r));
    }
    close_directories(disks);
}

Store *disks_store(const Disks *disks)
{
    return disks->store;
}

Index *disks_index(const Disks *disks)
{
    return disks->index;
}

const TrustRecord *disks_earlier_trust(const Disks *disks)
{
    return disks->has_earlier_trust ? &disks->earlier_trust : NULL;
}

DiskStatus disks_status(const Disks *disks, size_t number)
{
    uint64_t capacity = disks->disks[number].capacity;

    return (DiskStatus){disks->paths[number], capacity, capacity == 0 || store_is_degraded(disks->store, number)};
}
