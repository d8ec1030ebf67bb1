/* The lister: bulk revalidation for a group. Each member owns too few of the names on a page for a listing of its own
 * to pay, so the member that owns a folder lists it for all, and vouches for the versions that it has seen.
 * Thread-safe.
 *
 * A folder is divided into ranges of at most a page, which are found by listing them. A range is listed once its checks
 * have cost as much as that would, after a read of one of its objects has shown that the group may still read there. */
#pragma once
#include "base/loop.h"
#include "cache/origin.h"

#define NO_VOUCHER FOREVER

typedef struct Lister Lister;

/* Whether a version was live at most that long ago; or with both generations 0, whether the name was that of an object
 * and of no folder. The caller fills in the first part, and keeps it until done(). */
typedef struct Inquiry {
    Lister *lister;
    Loop *loop;
    Origin *origin; /* That loop's. */
    const char *key;
    uint64_t generation, metageneration;
    nsec_t max_age;

    /* Once, on the loop. The age is that of the listing when the inquiry began, or NO_VOUCHER. */
    void (*done)(struct Inquiry *inquiry, nsec_t age);

    nsec_t began_at;
    Task task;
} Inquiry;

Lister *lister_new(uint64_t memory);
void lister_free(Lister *lister); /* Once it is idle. */
bool lister_is_idle(const Lister *lister);

/* It may wait a few seconds for a listing, and cannot be withdrawn. */
void lister_inquire(Inquiry *inquiry);

/* "bucket/" and the key's folders. The caller frees it. */
char *lister_folder_of(const char *key);
