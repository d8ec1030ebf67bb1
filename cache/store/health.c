#include "cache/store/health.h"

#include "base/log.h"
#include "base/metrics.h"

#define FAILURES_TO_DEGRADE 3
#define OVERDUE_READS_TO_DEGRADE 2
#define RETRY_DELAY (250 * MILLISECOND)
#define READ_RETRY_DELAY (5 * SECOND)
#define HANG_TO_BREAK (30 * SECOND)

static bool is_failing(const AccessHealth *kind)
{
    return kind->failures_in_a_row >= FAILURES_TO_DEGRADE;
}

static bool is_worth_trying(const AccessHealth *kind)
{
    return !is_failing(kind) || clock_now() >= kind->retry_at;
}

static bool has_hung_reads(const Health *health)
{
    return health->reading.overdue_count >= OVERDUE_READS_TO_DEGRADE;
}

static bool is_hung(const Health *health)
{
    return has_hung_reads(health) || health->writing.overdue_count > 0;
}

static bool should_be_degraded(const Health *health)
{
    return is_failing(&health->reading) || is_failing(&health->writing) || is_hung(health) || health->has_lost_index;
}

/* Brings is_degraded, the metric and the log up to date. It loops because other threads change the facts meanwhile. */
static void report(Health *health)
{
    for (bool is_degraded; (is_degraded = should_be_degraded(health)) != health->is_degraded;) {
        if (atomic_exchange(&health->is_degraded, is_degraded) == is_degraded)
            continue;
        metric_add(disks_degraded, is_degraded ? 1 : -1);
        if (is_degraded)
            log_warning_limited("cache disk %s is degraded%s: GCS serves its share", health->path,
                                is_hung(health) ? ", since it is slower than disk-timeout" : "");
        else
            log_every(10 * SECOND, LOG_INFO, "cache disk %s is back in service", health->path);
    }
}

void health_note_outcome(Health *health, DiskAccess access, int error)
{
    AccessHealth *reading = &health->reading, *kind = access == DISK_READ ? reading : &health->writing;

    /* A good write lets a disk with failing reads back in, until its next bad read. No read might ever come to clear
     * it, since what could not be read has been fetched again and stored elsewhere. */
    if (access == DISK_WRITE && error == 0 && is_failing(reading) &&
        (is_failing(kind) || clock_now() > reading->retry_at + READ_RETRY_DELAY))
        reading->failures_in_a_row = FAILURES_TO_DEGRADE - 1;

    if (error < 0) {
        metric_count(disk_errors_total);
        log_warning_limited("cannot %s cache disk %s: %s", access == DISK_READ ? "read" : "write to", health->path,
                            strerror(-error));
        kind->retry_at = clock_now() + RETRY_DELAY;
        kind->failures_in_a_row++;
    } else if (kind->failures_in_a_row > 0)
        kind->failures_in_a_row = 0;
    report(health);
}

void health_note_overdue(Health *health, DiskAccess access, bool is_overdue)
{
    AccessHealth *kind = access == DISK_READ ? &health->reading : &health->writing;

    assert(is_overdue || kind->overdue_count > 0);
    if (is_overdue) {
        health->overdue_at = clock_now();
        kind->overdue_count++;
    } else
        kind->overdue_count--;
    report(health);
}

void health_note_index(Health *health, bool is_lost)
{
    health->has_lost_index = is_lost;
    report(health);
}

bool health_allows(const Health *health, DiskAccess access)
{
    if (access == DISK_READ)
        return !has_hung_reads(health) && is_worth_trying(&health->reading);
    return !is_hung(health) && is_worth_trying(&health->writing);
}

bool health_is_broken(const Health *health)
{
    return is_failing(&health->writing) || (is_hung(health) && clock_now() > health->overdue_at + HANG_TO_BREAK);
}
