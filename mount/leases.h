/* Leases: whether something that the daemon has said may still be repeated. See protocol/lease.h. Thread-safe.
 *
 * Changes are kept in a fixed table by hash, so a collision costs one needless question. */
#pragma once
#include "mount/connection.h"

typedef struct Leases Leases;

/* A zeroed one has ended. */
typedef struct Lease {
    nsec_t asked_at, ends_at;
} Lease;

Leases *leases_new(void); /* One allocation. */

Lease lease_of_response(const Response *response);

/* Reads the daemon's log of changes, unless that has only just been done. Fails as call_daemon() does, or with -ENOSYS
 * if the daemon keeps no such log. */
int leases_catch_up(const Operation *operation);

/* Only after leases_catch_up() for the same operation. */
bool lease_holds(const Operation *operation, Lease lease, const char *key);
