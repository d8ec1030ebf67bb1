/* An upload session: the bytes of one object on their way to GCS, over one request or many, on any workers.
 *
 *                                  .--> relay (tap.h): each request is forwarded as it is
 *     requests --> UploadSession --+
 *                        |         `--> compose (parallel/): parts, and then one compose
 *                        `--> UploadCapture --> the cache, once GCS has committed the same bytes
 *
 * A resumable session is opened in GCS, and so begins relayed. Its first chunk may switch it to the compose sink.
 *
 * The table is thread-safe. It forgets a session that nobody refers to once that is idle for long, or the idlest of
 * too many, which costs only misses. No thread holds the table's lock and a session's lock at once. */
#pragma once
#include "base/loop.h"
#include "cache/capture/capture.h"
#include "daemon/service/upload/plan.h"
#include "daemon/service/write_bracket.h"

#define SESSION_IDLE_MAX (10 * MINUTE)

typedef struct UploadSessions UploadSessions;

typedef struct UploadSession {
    UploadSessions *table;
    char *key; /* "bucket/name" */
    char *id;  /* Or NULL, if it has one request and so is not listed. */
    _Atomic unsigned references;
    _Atomic bool is_closed; /* It leaves the table with the next session_leave(). */

    /* Under the table's lock. */
    bool is_listed;
    nsec_t used_at;
    TAILQ_ENTRY(UploadSession) link;

    /* Guards the rest, and the compose sink: a client may repeat a chunk while the first try is still arriving. */
    Lock lock;
    struct ParallelUpload *parallel; /* The compose sink, or NULL while the session is relayed. */
    UploadPlan plan;                 /* Has a key for as long as the compose sink could take over. */
    uint64_t size;                   /* Of the bytes so far. */
    bool keeps_bytes;
    UploadCapture *capture;
    struct NumberedPart *parts; /* Of a client's own XML multipart upload, in order. */
    size_t part_count;
    Change change; /* Of its key, for the bracket. */
    WriteBracket bracket;
    bool is_in_doubt;      /* A commit whose reply never came may have taken effect. */
    ObjectFacts committed; /* Has a generation once GCS has described the new object. */
} UploadSession;

/* Both on the thread of that loop, which forgets the idle ones. */
UploadSessions *sessions_new(Loop *loop, nsec_t idle_max);
void sessions_free(UploadSessions *table); /* Once no session is referred to. Accepts NULL. */

/* Both return a new reference. */
UploadSession *session_open(UploadSessions *table, const char *key, const char *id, bool keeps_bytes);
/* Or NULL. The bucket is NULL where the request does not name it. */
UploadSession *session_find(UploadSessions *table, const char *bucket, const char *id);

/* Gives up a reference. Accepts NULL. */
void session_leave(UploadSession *session);
DEFINE_CLEANUP(UploadSession *, session_leave)

/* For a request that is relayed, which says nothing about a session that is composed. The first passes over bytes that
 * the session has had already, and those beyond a gap. The second keeps the object, if it has a generation. */
void session_add_relayed(UploadSession *session, CacheWorker *cache_worker, uint64_t offset, const void *data,
                         size_t size);
void session_close_relayed(UploadSession *session, CacheWorker *cache_worker, const ObjectFacts *committed);

/* The rest need the session's lock. */

static inline void session_assert_locked(UploadSession *session)
{
    int r = pthread_mutex_trylock(&session->lock);

    assert(r == EBUSY);
}

/* How many of the bytes at that offset it has had already. The offset is at most its size. */
size_t session_count_resent(UploadSession *session, uint64_t offset, size_t size);
void session_append(UploadSession *session, CacheWorker *cache_worker, const void *data, size_t size);

/* Takes over an ended part, in place of any with that number. */
void session_set_part(UploadSession *session, uint32_t number, UploadCapture *part);

/* Hands the bytes to the cache if they are those of the committed object, and returns whether they were. Without a
 * cache worker it drops them. Either way it keeps no more. */
bool session_publish(UploadSession *session, CacheWorker *cache_worker);

/* Bracket a commit that the daemon sends itself. A relayed request opens one of its own. Both may be repeated. The
 * second publishes a committed object. */
void session_begin_write(UploadSession *session, Cache *cache);
void session_end_write(UploadSession *session, CacheWorker *cache_worker);
