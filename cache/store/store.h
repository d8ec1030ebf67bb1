/* The store: a log of segments on each disk, written once and evicted whole. It knows no keys and does no I/O on
 * data: it hands out space on the disks that work (see health.h), and says where an address lies.
 *
 * Readers hold nothing. They check that the segment is live before and after reading, so that eviction is one store.
 * A segment with writes in flight is not reused. Thread-safe; reading takes no lock. */
#pragma once
#include "base/clock.h"
#include "cache/key.h"
#include "cache/store/directory.h"
#include "cache/store/health.h"

typedef struct Store Store;

typedef enum SegmentClass {
    SEGMENT_PACKED, /* Small objects live longer or shorter than large ones, so they do not share segments. */
    SEGMENT_ALIGNED,
    SEGMENT_WRITTEN, /* Begins as STANDING_UNREAD. */
    SEGMENT_PINNED,  /* Keeps pinned data together, so that store_pin() holds little else. */
    SEGMENT_COPIES,  /* Of what other members of a group own. Takes only empty slots. */
    SEGMENT_CLASS_COUNT,
} SegmentClass;

/* Unread segments and pinned ones each have a share of every disk. */
typedef enum Standing {
    STANDING_ORDINARY,   /* The evictor decides. */
    STANDING_UNREAD,     /* Uploads: the first to go beyond their share, and spared within it. Ends with a visit. */
    STANDING_PINNED,     /* Never evicted. */
    STANDING_PREFETCHED, /* Part of it was prefetched and has not been read: see store_spare_prefetched(). */
    STANDING_COPIES,     /* The first to go, and never pinned. */
    STANDING_COUNT,
} Standing;

/* What the index keeps of a segment. */
typedef struct SegmentRecord {
    SegmentId id;
    uint64_t directory_id;
    uint64_t sequence; /* The order in which segments were opened. */
    uint64_t standing;
} SegmentRecord;

typedef struct StoreDisk {
    Directory *directory;
    uint32_t slot_count; /* 0 leaves the disk as it is. */
} StoreDisk;

typedef struct Extent {
    SegmentId segment;
    uint32_t offset;
    int fd;
    uint64_t file_offset;
} Extent;

#define STORE_DISKS_MAX 32
#define STORE_SLOTS_PER_DISK_MAX ((1U << SEGMENT_SLOT_BITS) / STORE_DISKS_MAX)

/* Called with the store locked, before the segment's first write and when its standing changes. */
typedef void (*SegmentSaver)(const SegmentRecord *record, bool replaces_another, void *context);

/* Every disk counts as degraded until it is attached. */
Store *store_new(size_t disk_count, SegmentSaver save, void *context);
void store_free(Store *store);
void store_set_shares(Store *store, double unread_percent, double pinned_percent);

/* Puts disks into service, at any time but each only once. Takes an item for every disk, and always the same size. */
void store_attach(Store *store, const StoreDisk *disks, uint64_t segment_size);

/* Before the first write: adopts the segments of an earlier run that still fit. Reorders the records. */
void store_restore(Store *store, SegmentRecord *records, size_t count);
void store_save_all(Store *store);

/* Gives up the last slot of the first disk, for the index to grow into. Returns 0 once the space is free, -EAGAIN
 * while it is being written, or -ENOSPC. */
int store_release_slot(Store *store);

/* The size is a multiple of IO_ALIGNMENT. Every extent must be ended by store_end_write(), with 0 or an error. */
bool store_begin_write(Store *store, SegmentClass class, uint32_t size, Extent *ret);
void store_end_write(Store *store, SegmentId segment, int error);

/* Whether a write of SEGMENT_COPIES is likely to find space. Takes no lock. */
bool store_has_room_for_copies(const Store *store);
bool store_holds_copies(const Store *store, SegmentId segment);

/* Returns false if the share is used up. */
bool store_pin(Store *store, SegmentId segment);
bool store_is_pinned(const Store *store, SegmentId segment);
uint64_t store_pinned_bytes(const Store *store);
uint64_t store_pin_capacity(Store *store);

/* The end releases the segments that have not been pinned again since the beginning, and returns how many. */
void store_begin_pinning(Store *store);
size_t store_end_pinning(Store *store);

/* Count the bytes of a segment that were prefetched for a dataset, and those of them that have been read. */
void store_note_prefetched(Store *store, SegmentId segment, uint32_t size, nsec_t now);
void store_note_prefetched_read(Store *store, SegmentId segment, uint32_t size);

/* Spares the prefetched segments that were written since then. The others go before any that is not overdue, however
 * often their other bytes are read. FOREVER, as at the start, spares none. */
void store_spare_prefetched(Store *store, nsec_t since);

/* The bytes that prefetching may add. */
uint64_t store_prefetch_room(Store *store);

bool store_is_live(const Store *store, SegmentId segment);

/* False if the segment is gone or its disk is out of service. */
bool store_is_readable(const Store *store, SegmentId segment);
Extent store_locate(const Store *store, SegmentId segment, uint32_t offset);
void store_note_read(Store *store, SegmentId segment, int error);

/* Tells of an operation that has become overdue, and again when it ends. */
void store_note_overdue(Store *store, SegmentId segment, DiskAccess access, bool is_overdue);

/* The first disk counts as degraded while it has no index. */
void store_note_index(Store *store, bool is_lost);
bool store_is_degraded(const Store *store, size_t disk_number);
bool store_is_broken(const Store *store, size_t disk_number); /* See health_is_broken(). */
bool store_has_index(const Store *store);

/* Tells eviction that a client used a block, which lies in that segment or was missed: SEGMENT_NONE. */
void store_note_visit(Store *store, uint64_t block_hash, uint32_t block_size, SegmentId segment);
