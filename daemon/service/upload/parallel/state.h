/* What a ParallelUpload and the Uploader are made of. Each file calls only those after it:
 *
 *     handler --> upload --> uploader --> advance --> stages --> journal --> state --> parts
 *     `- on workers -'       `------------ on the uploader's thread ------------'
 *
 * Workers fill parts and ask for things. Only the uploader's thread changes the stage, talks to GCS, uses the state
 * directory and frees an upload. */
#pragma once
#include <stdio.h>

#include "daemon/service/upload/parallel/stages.h"
#include "daemon/service/upload/parallel/upload.h"
#include "protocol/limits.h"

#define ID_DIGITS 32
#define GENERATION_UNKNOWN UINT64_MAX

typedef struct UploadOutcome {
    int status; /* 0 if it was declined. */
    char *message;
    json_t *json; /* The resource, or an error of the JSON API; or NULL. */
} UploadOutcome;

typedef struct Journal {
    int directory;       /* The upload's own, locked; or -1. */
    bool is_parked;      /* The unsent parts are on disk. */
    FILE *parked_parts;  /* While they are being read back. */
    size_t parked_count; /* In the file; and of those, read back: */
    size_t unparked_count;
} Journal;

/* The staged objects before the present one, each of UPLOAD_PARTS_MAX parts. */
typedef struct EarlierObjects {
    uint64_t generations[COMPOSE_SOURCES_MAX - 1];
    size_t count;
    uint64_t size; /* Of them all; and likewise: */
    uint32_t crc;
} EarlierObjects;

struct ParallelUpload {
    Uploader *uploader;
    UploadSession *session; /* Its lock guards the rest. */
    char id[sizeof(UPLOAD_ID_PREFIX) + ID_DIGITS];
    UploadPlan plan;
    UploadStage stage;
    UploadOutcome outcome;
    Journal journal;

    /* The client. */
    UploadHandle *handle;   /* Of its latest request, while that lasts. */
    unsigned handle_number; /* Counts its requests. */
    unsigned holders;       /* The handles that refer to the upload, displaced ones too. */
    nsec_t touched_at;
    nsec_t idle_before; /* In earlier runs of the daemon. */
    Refusal cancellation;
    int pending_status; /* What to answer now. Nothing goes on until the client asks again. */

    /* Its bytes. */
    uint32_t crc;
    bool is_sealed;
    Parts parts;
    json_t *etags; /* One for each part of the present staged object; null until GCS has that. */

    /* What is known of GCS. */
    char *gcs_session; /* The target of the resumable session that it takes over, or NULL. */
    EarlierObjects earlier;
    char *multipart_id;
    uint64_t staged_generation;
    uint64_t old_generation; /* Of the real name before any compose: 0 if there was none, or GENERATION_UNKNOWN. */
    bool may_be_completing;  /* GCS may still be at work on a completion whose reply never came. */
    bool is_withdrawn;       /* Cancelled while in doubt. */
    bool has_rechecked;      /* After a refusal that an earlier compose may have caused. */

    /* The stage's request. */
    BufferedRequest call;
    Buffer body;
    Slice body_piece;
    unsigned sent_for_handle;
    Retry retry;          /* Of the compose. */
    nsec_t waiting_since; /* For GCS to finish slow work, or to let it clean up; or 0. */
    nsec_t delay;         /* Before the next request. */
    Timer pause;

    Task scheduled;
    bool is_scheduled;
    LIST_ENTRY(ParallelUpload) link; /* From the first time that it is scheduled. */
};

struct Uploader {
    Service *service;
    char *directory; /* Or NULL. */
    Budget places;   /* One for each upload. */
    Budget reservations;
    _Atomic bool is_halted;
    pthread_t thread;
    Loop *loop;
    Task halt, stop;

    pthread_t owner; /* Of the rest: that thread, or the main one before it starts. */
    Upstream *upstream;
    Senders *senders; /* Of the parts. */
    bool is_stopping;
    Timer tick;
    LIST_HEAD(, ParallelUpload) uploads; /* The newest first. */
};

static inline void upload_assert_owned(ParallelUpload *upload)
{
    assert(pthread_equal(upload->uploader->owner, pthread_self()));
    session_assert_locked(upload->session);
}

/* Whether the present staged object takes no more bytes. */
static inline bool upload_has_filled_object(const ParallelUpload *upload)
{
    return upload->is_sealed || (json_array_size(upload->etags) == UPLOAD_PARTS_MAX && !upload->parts.filling &&
                                 upload->earlier.count < ELEMENTSOF(upload->earlier.generations));
}

/* Neither needs the lock. A NULL id draws a new one. Returns NULL if too many are open. */
ParallelUpload *upload_new(Uploader *uploader, const char *id);
void upload_free(ParallelUpload *upload);

void upload_wake_handle(ParallelUpload *upload);
void upload_end_write(ParallelUpload *upload, CacheWorker *cache_worker); /* Without a cache worker, nothing is kept. */
