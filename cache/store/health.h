/* The health of one disk: whether to give it reads and writes, judged by how the latest ones went. It logs each change,
 * and keeps the count of degraded disks. For store.c. Thread-safe, and takes no lock. */
#pragma once
#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"

typedef enum DiskAccess {
    DISK_READ,
    DISK_WRITE,
} DiskAccess;

typedef struct AccessHealth {
    _Atomic unsigned failures_in_a_row;
    _Atomic nsec_t retry_at;
    _Atomic unsigned overdue_count;
} AccessHealth;

/* Zeroed, with a path, it is healthy. */
typedef struct Health {
    const char *path;
    AccessHealth reading, writing; /* Kept apart, since a full disk can still be read. */
    _Atomic nsec_t overdue_at;     /* When an operation last became overdue. */
    _Atomic bool has_lost_index;
    _Atomic bool is_degraded;
} Health;

/* Takes 0 or an error. After three errors in a row, that kind of access is tried only after a pause. */
void health_note_outcome(Health *health, DiskAccess access, int error);

/* Tells of an operation that has become overdue, and again when it ends. A disk takes no writes while one of them is
 * overdue, and no work at all while two reads are, so that a hung one cannot soak up the pool. */
void health_note_overdue(Health *health, DiskAccess access, bool is_overdue);
void health_note_index(Health *health, bool is_lost);

bool health_allows(const Health *health, DiskAccess access);

/* Whether the disk is worse than slow for the moment: its writes fail, or it has hung for half a minute. */
bool health_is_broken(const Health *health);
