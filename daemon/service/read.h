/* The read service: one read, stat or listing through the cache, for any front end.
 *
 * It holds the rules of a correct read: what may be cached, when a failed condition is checked again, and when a read
 * starts over. The front end says what its client asked, and turns the result into its own protocol:
 *
 *     read_start() --> read_poll() --> read_body()... --> read_close()
 *                        ^     |
 *                        `-wake'  READ_WAIT
 *
 * A Read belongs to one worker, and is one allocation. It may be closed at any moment. */
#pragma once

#include "cache/names/version.h"
#include "cache/read/plan.h"
#include "daemon/service/service.h"
#include "daemon/service/usage/usage.h"
#include "protocol/range.h"

typedef struct Read Read;

typedef enum ReadKind {
    READ_BYTES,
    READ_HEAD,    /* What a read of the bytes would be told, without them. */
    READ_STAT,    /* The object's resource. */
    READ_LISTING, /* One page, as the version's resource. That is empty for a folder that is known to be. */
} ReadKind;

typedef enum ReadStatus {
    READ_WAIT, /* Poll again after the wake. */

    /* These four come with a version. */
    READ_READY,
    READ_NOT_MODIFIED,
    READ_CONDITION_FAILED,
    READ_BAD_RANGE,

    READ_NOT_FOUND,

    /* After these two, relay the client's own request: GCS words its refusals, and may accept the client's token. */
    READ_DENIED,
    READ_NOT_CACHEABLE,

    READ_NO_MEMORY,
    READ_UNAVAILABLE, /* GCS gave no answer, after all tries. */
    READ_STOPPING,
    READ_CORRUPT,     /* The bytes do not match GCS's checksum. */
    READ_QUARANTINED, /* They recently did not, so a download may not be resumed. */
} ReadStatus;

static inline bool read_status_has_version(ReadStatus status)
{
    return status == READ_READY || status == READ_NOT_MODIFIED || status == READ_CONDITION_FAILED ||
           status == READ_BAD_RANGE;
}

typedef struct ByteSpan {
    uint64_t offset, length;
} ByteSpan;

/* The front end's part. Both get the owner that was given to read_start(). */
typedef struct ReadClient {
    /* Tests the client's conditions and range against a version, by the rules of the client's API. Returns a status
     * that comes with a version, or READ_NOT_CACHEABLE. May be called again for a newer one. NULL accepts any. */
    ReadStatus (*judge)(void *owner, const Version *version, ByteSpan *ret_span);
    void (*wake)(void *owner); /* Never runs inside a call of this module. */
} ReadClient;

/* Its strings must last until read_close(). */
typedef struct ReadRequest {
    ReadKind kind;
    Account *account; /* Is told what the read waits for, and which blocks it sends. May be NULL. */
    const char *bucket;
    const char *key;     /* "bucket/name"; for a listing, "bucket/prefix". */
    const char *project; /* Who pays, or NULL. */
    uint64_t generation; /* 0 for the live one. */
    bool wants_lease;    /* It is a mount's: see protocol/lease.h. */

    Range range;          /* READ_BYTES: what will be read, so that the first request to GCS can bring it. */
    bool takes_no_file;   /* READ_BYTES: the plan is never PLAN_FILE. */
    bool expects_all;     /* The client is going to read the whole object, in some order. */
    bool full_projection; /* READ_STAT: with the ACL. */

    struct {
        const char *target;    /* Path and query on the JSON API. */
        const char *cache_key; /* Equal for the listings that GCS answers alike. */
        bool is_directory_probe;
    } listing;
} ReadRequest;

typedef struct ReadHead {
    Outcome outcome;        /* A hit, revalidated, or a miss. */
    const Version *version; /* Lasts until the read is closed. */
    ByteSpan span;          /* As judged. */
    Plan plan;              /* Only for READ_BYTES that is READ_READY, with a span that is not empty. */
    bool wait_is_short;     /* With READ_WAIT: it is for a disk, and not for GCS. */
} ReadHead;

Read *read_start(Worker *worker, const ReadRequest *request, const ReadClient *client, void *owner);

/* Bytes are READ_READY only once the first of them are in hand, so that a failure until then is a clean error. */
ReadStatus read_poll(Read *read, ReadHead *ret);
/* For a front end that cannot use the file of a PLAN_FILE. The next poll gives another plan. */
void read_decline_file(Read *read, const Plan *plan);

/* Once it has a version: for how long a mount may repeat what it was told of the object, or of the listed names. */
nsec_t read_lease(const Read *read);

/* For PLAN_STREAM. Returns a count of bytes, 0 to be called again after the wake, or -1 if the rest cannot be had. */
ssize_t read_body(Read *read, void *buffer, size_t size);
/* The next bytes without a copy, if they are at hand. If it returns false, read_body() must follow at once. */
bool read_borrow(Read *read, Loan *ret);

/* How many bytes have come from that tier since the last call. */
uint64_t read_take_served(Read *read, Tier tier);

/* No wake follows. Accepts NULL; returns NULL. */
Read *read_close(Read *read);
