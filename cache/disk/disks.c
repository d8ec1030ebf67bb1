#include "cache/disk/disks.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"
#include "cache/disk/sweep.h"

#define SEGMENTS_WANTED 128
#define USUAL_SEGMENT (256 * MIB)
#define SEGMENT_SIZE_MAX GIB /* For an array that would run out of slots. */
#define ENOUGH_SEGMENTS 16
#define SEGMENTS_MIN 4

/* For the state file and the file system's own records. */
#define DIRECTORY_OVERHEAD (64 * KIB)

#define RETRY_INTERVAL SECOND

typedef struct Disk {
    Directory directory;
    const char *path;
    dev_t first_device; /* Where the path led at the start, or 0 if that could not be told. */
    bool is_open;
    bool is_marked_open;            /* In its state file. */
    bool is_foreign;                /* It has an unknown format, and is never tried again. */
    uint64_t capacity;              /* 0 if it cannot be used. */
    uint64_t last_offer;            /* The capacity that it would have had at the last retry. */
    _Atomic uint64_t used_capacity; /* 0 until it is in service. */
} Disk;

/* What is not atomic belongs to the thread that retries, while there is one. */
struct Disks {
    Disk disks[STORE_DISKS_MAX];
    size_t count;
    CacheOptions options;
    uint64_t index_memory;
    uint64_t segment_size;
    Store *store;
    Index *index;
    uint64_t evictions, evictions_per_sweep;
    TrustRecord earlier_trust;
    bool has_earlier_trust;

    bool is_retrying; /* Failures have been logged once, and are not again. */
    pthread_t thread;
    IndexTaker take_index;
    void *context;
    Lock lock;
    pthread_cond_t stopped;
    bool is_stopping;       /* Under the lock. */
    _Atomic bool is_trying; /* Set under the lock. */
};

static void close_directory(Disk *disk)
{
    if (disk->is_open)
        directory_close(&disk->directory);
    disk->directory = (Directory){0};
    disk->is_open = disk->is_marked_open = false;
    disk->capacity = 0;
}

static void close_directories(Disks *disks)
{
    for (Disk *disk = disks->disks; disk < disks->disks + disks->count; disk++)
        close_directory(disk);
    free(disks);
}

DEFINE_CLEANUP(Disks *, close_directories)

static void give_up(const Disks *disks, Disk *disk, int error)
{
    if (!disks->is_retrying)
        log_warning("cannot use cache-dir %s: %s; GCS serves its share", disk->path, strerror(-error));
    disk->capacity = 0;
}

static int open_directory(Disk *disk)
{
    int r = directory_open(disk->path, &disk->directory);
    uint64_t format = disk->directory.state.format;

    disk->is_open = r == 0;
    disk->is_foreign = format != 0 && format != CACHE_FORMAT;
    if (disk->is_foreign)
        log_warning("%s has cache format %" PRIu64 ", and this version knows only format %d: leaving it untouched and "
                    "serving uncached; upgrade gcscache, or empty the directory",
                    disk->path, format, CACHE_FORMAT);
    return r;
}

/* Opens a directory. Fails for a mistake of the operator's, but not for a fault of the disk. */
static int open_at_start(const Disks *disks, Disk *disk)
{
    disk->first_device = directory_device(disk->path);

    int r = open_directory(disk);
    if (r == -EIO || r == -ENOSPC || r == -EDQUOT || r == -EUCLEAN) {
        give_up(disks, disk, r);
        return 0;
    }
    if (r == -EBUSY)
        log_error("cache-dir %s is in use by another gcscache: stop that one, or name another directory", disk->path);
    else if (r < 0)
        log_error("cannot use cache-dir %s: %s; name a directory that this user can write to", disk->path,
                  strerror(-r));
    return r;
}

static uint64_t capacity_of(const Disks *disks, const Disk *disk)
{
    const CacheOptions *options = &disks->options;
    const Directory *directory = &disk->directory;

    if (!disk->is_open || disk->is_foreign)
        return 0;

    /* Share the free space among the directories on this file system. Those in service have claimed theirs already. */
    size_t sharers = 0;
    for (const Disk *other = disks->disks; other < disks->disks + disks->count; other++)
        sharers += other->used_capacity == 0 && other->first_device == disk->first_device;
    uint64_t taken = directory_space_taken(directory);
    uint64_t space = taken + (directory_space(directory) - taken) / MAX(sharers, 1);

    uint64_t wanted =
        options->size > 0 ? options->size / disks->count : (uint64_t)((double)space * options->size_percent / 100);
    if (wanted > space) {
        if (!disks->is_retrying)
            log_warning("cache-size asks %" PRIu64 " MiB of %s, which has only %" PRIu64 " MiB: using 90%% of that",
                        wanted / MIB, directory->path, space / MIB);
        wanted = space / 10 * 9;
    }
    return wanted > DIRECTORY_OVERHEAD ? wanted - DIRECTORY_OVERHEAD : 0;
}

/* Chooses one segment size for all disks. The earlier size is kept while it suits, since a change empties the cache. */
static uint64_t choose_segment_size(const Disks *disks)
{
    uint64_t smallest = UINT64_MAX, largest = 0, size = MIB;

    for (const Disk *disk = disks->disks; disk < disks->disks + disks->count; disk++) {
        smallest = disk->capacity > 0 ? MIN(smallest, disk->capacity) : smallest;
        largest = MAX(largest, disk->capacity);
    }

    const Directory *first = &disks->disks[0].directory;
    uint64_t earlier = directory_is_intact(first) ? first->state.segment_size : 0;
    if (earlier > 0 && smallest / earlier >= ENOUGH_SEGMENTS && largest / earlier <= STORE_SLOTS_PER_DISK_MAX)
        return earlier;

    while (size < USUAL_SEGMENT && smallest / (2 * size) >= SEGMENTS_WANTED)
        size *= 2;
    while (size < SEGMENT_SIZE_MAX && largest / size > STORE_SLOTS_PER_DISK_MAX &&
           smallest / (2 * size) >= ENOUGH_SEGMENTS)
        size *= 2;
    return size;
}

/* Whether the directory's segments are still of use. They are not if the index has run without this disk, and so has
 * swept out its records. */
static bool keeps_contents(const Disks *disks, const Disk *disk)
{
    return !disks->index && disk->capacity > 0 && directory_is_intact(&disk->directory) &&
           disk->directory.state.segment_size == disks->segment_size;
}

/* Marks the directory as open, and claims its space less the reserve. Returns the number of slots, or 0 if it cannot be
 * used. */
static uint32_t prepare(Disks *disks, Disk *disk, uint64_t reserved)
{
    Directory *directory = &disk->directory;
    uint64_t slots = (disk->capacity - MIN(reserved, disk->capacity)) / disks->segment_size;

    if (disk->capacity == 0)
        return 0;
    slots = MIN(slots, STORE_SLOTS_PER_DISK_MAX);

    bool has_crashed = directory->state.format == CACHE_FORMAT && !directory_is_intact(directory);
    if (!keeps_contents(disks, disk))
        directory->state = (DirectoryState){CACHE_FORMAT, random_u64(), disks->segment_size, ""};

    int r = slots < SEGMENTS_MIN ? -ENOSPC : directory_save_state(directory, true);
    disk->is_marked_open = r == 0;
    if (r == 0)
        r = directory_open_segments(directory, slots * disks->segment_size);
    if (r < 0) {
        give_up(disks, disk, r);
        return 0;
    }
    if (has_crashed)
        log_warning("%s was open when the machine stopped: starting that cache afresh", disk->path);
    if (directory->has_lost_state)
        log_warning("%s/state is missing or damaged: starting that cache afresh", disk->path);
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

    int r = store_release_slot(disks->store);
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

static int remove_index(const Disk *disk)
{
    _cleanup_free_ char *path = xasprintf("%s/" INDEX_FILE_NAME, disk->path);

    return !disk->is_foreign && unlink(path) < 0 && errno != ENOENT ? -errno : 0;
}

static void attach(Disks *disks, const StoreDisk *store_disks)
{
    for (size_t i = 0; i < disks->count; i++) {
        Disk *disk = &disks->disks[i];

        if (store_disks[i].slot_count == 0)
            continue;
        disk->used_capacity = MIN(disk->capacity, STORE_SLOTS_PER_DISK_MAX * disks->segment_size);
        if (disk->used_capacity < disk->capacity)
            log_warning("only %" PRIu64 " GiB of %s can be used: name more directories, of like size",
                        disk->used_capacity / GIB, disk->path);
        if (disks->is_retrying)
            log_info("cache disk %s is back in service, with %" PRIu64 " MiB", disk->path, disk->used_capacity / MIB);
    }
    store_attach(disks->store, store_disks, disks->segment_size);
}

/* Opens the index, and puts into service every disk that can be used. None can without the first, which holds the
 * index. */
static void attach_with_index(Disks *disks)
{
    Disk *first = &disks->disks[0];
    _cleanup_free_ char *path = xasprintf("%s/" INDEX_FILE_NAME, first->path);
    StoreDisk store_disks[STORE_DISKS_MAX] = {0};
    uint64_t total = 0, slot_total = 0;

    disks->segment_size = choose_segment_size(disks);
    for (size_t i = 0; i < disks->count; i++)
        total += disks->disks[i].capacity;
    IndexOptions index = {.path = path,
                          .keep_contents = keeps_contents(disks, first),
                          .largest_size = ROUND_DOWN(MIN(total / 4, first->capacity / 2), 64 * KIB),
                          .memory = disks->index_memory,
                          .reader_count = (unsigned)disks->options.worker_count + 8,
                          .hooks = {find_space, is_dead, emptied, disks, lost}};

    /* Delete an index that cannot be trusted now, before the state file says that this directory is intact. */
    int r = index.keep_contents ? 0 : remove_index(first);
    if (r < 0 && first->capacity > 0)
        give_up(disks, first, r);
    for (size_t i = 0; i < disks->count; i++) {
        Disk *disk = &disks->disks[i];

        if (first->capacity == 0)
            disk->capacity = 0;
        store_disks[i] = (StoreDisk){&disk->directory, prepare(disks, disk, i == 0 ? index_initial_size(&index) : 0)};
        slot_total += store_disks[i].slot_count;

        /* Delete any index that this run does not use. It would miss this run's writes, and mislead a later run. */
        if ((i > 0 || disk->capacity == 0) && (disk->is_open || !disks->is_retrying))
            remove_index(disk);
    }
    if (first->capacity == 0)
        return;

    disks->evictions_per_sweep = slot_total / 4 + 1;
    attach(disks, store_disks);
    index.granted_size = first->capacity - store_disks[0].slot_count * disks->segment_size;
    disks->index = index_new(&index);
    restore(disks);
    index_start(disks->index);
}

static void attach_others(Disks *disks)
{
    StoreDisk store_disks[STORE_DISKS_MAX] = {0};

    for (size_t i = 1; i < disks->count; i++) {
        Disk *disk = &disks->disks[i];

        if (disk->used_capacity == 0 && disk->capacity > 0 && remove_index(disk) == 0)
            store_disks[i] = (StoreDisk){&disk->directory, prepare(disks, disk, 0)};
    }
    attach(disks, store_disks);
}

static bool is_awaited(const Disk *disk)
{
    return disk->used_capacity == 0 && !disk->is_foreign;
}

/* Closes the directories that are not in service, so that they can be unmounted and repaired. Returns whether any is
 * worth another try. */
static bool close_awaited(Disks *disks)
{
    bool has_any = false;

    for (Disk *disk = disks->disks; disk < disks->disks + disks->count; disk++)
        if (is_awaited(disk)) {
            close_directory(disk);
            has_any = true;
        }
    return has_any && !disks->disks[0].is_foreign;
}

/* Whether the path leads to the same file system as at the start. Once a bad disk is unmounted, it leads to the boot
 * disk. */
static bool is_on_its_own_disk(const Disk *disk)
{
    dev_t device = directory_device(disk->path);

    return device != 0 && (disk->first_device != 0 ? device == disk->first_device : device != directory_device("/"));
}

static void retry(Disks *disks)
{
    bool is_gaining_space = false;

    for (Disk *disk = disks->disks; disk < disks->disks + disks->count; disk++) {
        /* Check the file system before and after opening, since the disk may be unmounted in between. */
        if (!is_awaited(disk) || !is_on_its_own_disk(disk) || open_directory(disk) < 0 || !is_on_its_own_disk(disk))
            continue;
        disk->capacity = capacity_of(disks, disk);
        is_gaining_space |= disk->capacity > disk->last_offer + disk->last_offer / 16;
        disk->last_offer = disk->capacity;
    }

    /* Wait while somebody is still clearing the disk: a capacity cannot be changed once it is in service. */
    if (is_gaining_space)
        return;
    if (disks->index)
        attach_others(disks);
    else if (disks->disks[0].capacity > 0) {
        attach_with_index(disks);
        if (disks->index)
            disks->take_index(disks->index, disks->context);
    }
}

/* Sleeps until the next try. Returns false once it is time to stop. */
static bool await_retry(Disks *disks)
{
    LOCK_SCOPE(&disks->lock);

    disks->is_trying = false;
    if (!disks->is_stopping)
        condition_wait_for(&disks->stopped, &disks->lock, RETRY_INTERVAL);
    disks->is_trying = !disks->is_stopping;
    return disks->is_trying;
}

static void *keep_retrying(void *context)
{
    Disks *disks = context;

    while (close_awaited(disks) && await_retry(disks))
        retry(disks);
    disks->is_trying = false;
    return NULL;
}

int disks_open(const CacheOptions *options, uint64_t index_memory, Disks **ret)
{
    _cleanup_(close_directoriesp) Disks *disks = xnew(Disks);

    assert(options->directory_count > 0 && options->directory_count <= STORE_DISKS_MAX);
    disks->options = *options;
    disks->index_memory = index_memory;
    disks->count = options->directory_count;
    for (size_t i = 0; i < disks->count; i++) {
        disks->disks[i].path = options->directories[i];

        int r = open_at_start(disks, &disks->disks[i]);
        if (r < 0)
            return r;
    }
    for (size_t i = 0; i < disks->count; i++)
        disks->disks[i].capacity = capacity_of(disks, &disks->disks[i]);
    disks->store = store_new(disks->count, save_segment, disks);
    store_set_shares(disks->store, options->written_percent, options->pinned_percent);
    attach_with_index(disks);
    *ret = TAKE_PTR(disks);
    return 0;
}

void disks_start_retrying(Disks *disks, IndexTaker take_index, void *context)
{
    disks->take_index = take_index;
    disks->context = context;
    disks->is_retrying = close_awaited(disks);
    if (disks->is_retrying)
        disks->thread = thread_start("disks", keep_retrying, disks);
}

void disks_stop_retrying(Disks *disks)
{
    LOCK_SCOPE(&disks->lock);

    disks->is_stopping = true;
    pthread_cond_signal(&disks->stopped);
}

bool disks_are_being_tried(const Disks *disks)
{
    return disks->is_trying;
}

void disks_await_retrying(Disks *disks)
{
    disks_stop_retrying(disks);
    if (disks->is_retrying)
        pthread_join(disks->thread, NULL);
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
    assert(!disks->is_retrying);
    return disks->index;
}

const TrustRecord *disks_earlier_trust(const Disks *disks)
{
    assert(!disks->is_retrying);
    return disks->has_earlier_trust ? &disks->earlier_trust : NULL;
}

uint64_t disks_writable_capacity(const Disks *disks)
{
    uint64_t working = 0, all = 0;

    for (size_t i = 0; i < disks->count && store_has_index(disks->store); i++) {
        all += disks->disks[i].used_capacity;
        working += store_is_broken(disks->store, i) ? 0 : disks->disks[i].used_capacity;
    }
    return working > 0 ? working : all;
}

DiskStatus disks_status(const Disks *disks, size_t number)
{
    const Disk *disk = &disks->disks[number];

    return (DiskStatus){disk->path, disk->used_capacity, store_is_degraded(disks->store, number)};
}
