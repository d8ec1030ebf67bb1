#include "mount/leases.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/name_hash.h"
#include "mount/call.h"
#include "mount/nodes.h"
#include "protocol/lease.h"

/* How late a change may show. A busy mount reads the log this often, and an idle one never. */
#define NEWS_AGE_MAX (10 * MILLISECOND)
#define NAME_SLOTS 65536

struct Leases {
    _Atomic uint64_t cursor;     /* All changes before it are in the table, */
    _Atomic nsec_t caught_up_at; /* and all that were made before this. */
    _Atomic nsec_t all_changed_at;
    _Atomic nsec_t changed_at[NAME_SLOTS];
};

Leases *leases_new(void)
{
    return xnew(Leases);
}

Lease lease_of_response(const Response *response)
{
    uint64_t milliseconds = 0;

    parse_u64(headers_get(&response->headers, LEASE_HEADER), &milliseconds);
    return (Lease){response->asked_at, response->asked_at + MIN(milliseconds, FOREVER / 2 / MILLISECOND) * MILLISECOND};
}

static void raise_to(_Atomic nsec_t *time, nsec_t least)
{
    for (nsec_t seen = *time; seen < least && !atomic_compare_exchange_weak(time, &seen, least);)
        ;
}

static bool scan_line(const char **text, uint64_t *ret)
{
    return scan_u64(text, ret) && *(*text)++ == '\n';
}

/* Threads that catch up together each apply all of their own replies, so their order does not matter. */
int leases_catch_up(const Operation *operation)
{
    Leases *leases = operation->mount->leases;

    if (leases->caught_up_at + NEWS_AGE_MAX > operation->started_at)
        return 0;

    _cleanup_(response_clear) Response response = {0};
    _cleanup_free_ char *target = xasprintf("/_gcscache/" CHANGES_ROUTE "?after=%" PRIu64, leases->cursor);
    int r = call_daemon(operation, &(DaemonCall){"GET", .target = target}, &response);
    if (r < 0)
        return r;

    const char *text = response.body.data;
    uint64_t cursor, damage_mark, change;
    if (response.status != 200 || !scan_line(&text, &cursor) || !scan_line(&text, &damage_mark))
        return -ENOSYS;
    nodes_note_damage_mark(operation->mount->nodes, damage_mark);
    for (nsec_t now = clock_now(); scan_line(&text, &change);)
        raise_to(change == ALL_NAMES ? &leases->all_changed_at : &leases->changed_at[change % NAME_SLOTS], now);
    leases->cursor = cursor;
    raise_to(&leases->caught_up_at, response.asked_at);
    return 0;
}

bool lease_holds(const Operation *operation, Lease lease, const char *key)
{
    Leases *leases = operation->mount->leases;

    return operation->started_at < lease.ends_at && lease.asked_at > leases->all_changed_at &&
           lease.asked_at > leases->changed_at[name_hash(key, strlen(key)) % NAME_SLOTS];
}
