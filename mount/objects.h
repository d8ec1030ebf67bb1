/* What the mount asks the daemon about objects and folders. A key is "bucket/name", and a folder's has no final slash.
 *
 * Besides the errors of call_daemon(), all fail with -EACCES for a refusal, and with -EIO, logged, for a reply that
 * cannot be used. */
#pragma once
#include "mount/leases.h"

/* What a name stands for: a folder, or one generation of an object. */
typedef struct Identity {
    uint64_t generation; /* 0 for a folder. */
    uint64_t size;
} Identity;

static inline bool identity_is_folder(Identity identity)
{
    return identity.generation == 0;
}

static inline bool identity_equal(Identity a, Identity b)
{
    return a.generation == b.generation && a.size == b.size;
}

typedef struct ObjectRange {
    uint64_t generation, offset, length;
    bool reads_all; /* The other ranges are going to be read too. */
    bool may_pipe;  /* They are the whole reply to the operation. */
} ObjectRange;

typedef struct ListedName {
    char *name; /* Without its folder. It may be one that no file can have. */
    Identity identity;
    Lease lease;
} ListedName;

typedef struct FolderPage {
    ListedName *names;
    size_t count;
    char *next_token; /* NULL on the last page. */
} FolderPage;

/* By the rule for stats. Fails with -ENOENT. If it will be read, the daemon fetches its start in the same round trip.
 */
int object_stat(const Operation *operation, const char *key, bool will_be_read, Identity *ret, Lease *ret_lease);

/* Exactly those bytes of that generation, as the response's body. Fails with -ESTALE if it is gone, and with -EBADMSG
 * if bytes that were read earlier may have been damaged. */
int object_read(const Operation *operation, const char *key, const ObjectRange *range, Response *ret);

/* A stat and a read of all bytes in one, for an object that is not empty. Fails with -ESTALE unless it is the one that
 * was expected. */
int object_read_if_live(const Operation *operation, const char *key, Identity expected, Response *ret);

/* Adds the page's names to those that *page has. The token is NULL for the first. -ENOENT is for a missing bucket. */
int folder_list(const Operation *operation, const char *key, const char *token, FolderPage *page);
void folder_page_clear(FolderPage *page); /* Fits _cleanup_(). */

/* Fails with -ENOENT unless it is a bucket, or some name begins with it and a slash. */
int folder_find(const Operation *operation, const char *key, Lease *ret_lease);
