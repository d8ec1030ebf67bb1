#include "cache/names/change_log.h"

#include <inttypes.h>

#include "base/lock.h"

#define CHANGES_KEPT 4096

struct ChangeLog {
    Lock lock;
    uint64_t first, next; /* Cursors. They start at random, which tells one run's from another's. */
    uint64_t damage_mark; /* It starts at random too: the last run may have found damage that no mount heard of. */
    uint64_t changes[CHANGES_KEPT];
};

ChangeLog *change_log_new(void)
{
    ChangeLog *log = xnew(ChangeLog);

    log->first = log->next = log->damage_mark = random_u64() / 2 + 1;
    return log;
}

void change_log_add(ChangeLog *log, uint64_t change)
{
    LOCK_SCOPE(&log->lock);

    log->changes[log->next++ % CHANGES_KEPT] = change;
}

void change_log_note_damage(ChangeLog *log)
{
    LOCK_SCOPE(&log->lock);

    log->damage_mark++;
}

void change_log_format(ChangeLog *log, uint64_t cursor, Buffer *out)
{
    LOCK_SCOPE(&log->lock);

    buffer_printf(out, "%" PRIu64 "\n%" PRIu64 "\n", log->next, log->damage_mark);
    if (cursor < log->first || cursor > log->next || log->next - cursor > CHANGES_KEPT)
        buffer_printf(out, "%" PRIu64 "\n", ALL_NAMES);
    else
        for (; cursor < log->next; cursor++)
            buffer_printf(out, "%" PRIu64 "\n", log->changes[cursor % CHANGES_KEPT]);
}
