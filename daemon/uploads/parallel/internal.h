/* What a ParallelUpload and the Uploader are made of. Workers fill parts (upload.c); the uploader's thread does the
 * rest. */
#pragma once
#include <stdio.h>

#include "cache/write/capture.h"
#include "cache/write/scratch.h"
#include "daemon/uploads/parallel/upload.h"
#include "protocol/limits.h"
#include "upstream/buffered_request.h"

#define STAGING_PREFIX ".gcscache-upload-"
#define PART_MIN (5 * MIB) /* That GCS allows. */
#define ID_DIGITS 32
#define STAGING_DIGITS 16 /* The rest of the id stays secret, since it is the session's credential. */
#define GENERATION_UNKNOWN UINT64_MAX
#define CANCELLED "The upload was cancelled."

typedef struct StagedPart {
    ParallelUpload *upload;
    TAILQ_ENTRY(StagedPart) link;
    uint32_t number; /* From 1. */
    uint32_t crc;
    uint64_t size;
    BufferedRequest call;
    unsigned sent_for_handle;
    unsigned damaged_tries;
    Slice *pieces;
    size_t scratch_count;
    Scratch scratches[];
} StagedPart;

typedef TAILQ_HEAD(PartList, StagedPart) PartList;

/* In their order, but that a compose of unknown outcome leads back to CHECKING. */
typedef enum UploadStage {
    UPLOAD_ADMITTING, /* Getting the memory for one part, so that it need never wait for another upload. */
    UPLOAD_PROBING,
    UPLOAD_STARTING,
    UPLOAD_RECEIVING,
    UPLOAD_COMPLETING,
    UPLOAD_CHECKING,
    UPLOAD_LOOKING, /* At the version to be replaced, lest it be taken for the new one if a reply is lost. */
    UPLOAD_COMPOSING,
    UPLOAD_WITHDRAWING, /* Only if cancelled in doubt: deleting the staged object settles whether it is composed. */
    UPLOAD_CONFIRMING,
    UPLOAD_ABORTING, /* From here on the outcome is known. */
    UPLOAD_DELETING,
    UPLOAD_CLEAN,
} UploadStage;

typedef struct Outcome {
    int status; /* 0 if it was declined. */
    char *message;
    json_t *json; /* The resource, or an error of the JSON API; or NULL. */
} Outcome;

struct ParallelUpload {
    Uploader *uploader;
    char id[sizeof(UPLOAD_ID_PREFIX) + ID_DIGITS];
    uint64_t part_size;
    LIST_ENTRY(ParallelUpload) link; /* These two are under the uploader's lock. */
    unsigned holders;

    Lock lock; /* Guards the rest, and is taken after the uploader's. */
    UploadPlan plan;
    UploadStage stage;
    Outcome outcome;
    UploadHandle *handle;
    unsigned handle_number;
    char *authorization; /* The client's latest, or NULL. */
    nsec_t touched_at;
    nsec_t idle_before; /* In earlier runs of the daemon. */
    Refusal cancellation;
    int pending_status; /* What to answer now. Nothing goes on until the client asks again. */

    uint64_t size;
    uint32_t crc;
    bool is_sealed;
    uint32_t part_count;
    json_t *etags; /* By part; null until GCS has it. */
    UploadCapture *capture;

    bool is_admitted; /* Counted in the uploader's reservations. */
    size_t parts_held;
    StagedPart *filling;
    PartList full, spare;

    char *multipart_id;
    uint64_t staged_generation;
    uint64_t old_generation; /* Of the real name before any compose: 0 if there was none, or GENERATION_UNKNOWN. */
    bool is_withdrawn;       /* Cancelled while in doubt. */
    bool is_in_doubt;        /* A compose may have taken effect. */
    bool has_rechecked;      /* After a refusal that such a compose may have caused. */
    bool may_be_completing;  /* GCS may still be at work on a completion whose reply never came. */
    nsec_t waiting_since;    /* For GCS to finish such work, or to let it clean up; or 0. */
    bool is_writing;         /* Between cache_write_begin() and cache_write_end(). */
    ObjectInfo committed;

    int directory;       /* Its own under the state directory, locked; or -1. */
    bool is_parked;      /* Its unsent parts are on disk. */
    FILE *parked_parts;  /* While they are being read back. */
    size_t parked_count; /* In the file; and of those, read back: */
    size_t unparked_count;

    Task scheduled;
    bool is_scheduled;
    BufferedRequest call; /* Of the stage. */
    unsigned sent_for_handle;
    Buffer body;
    Slice body_piece;
    Retry retry;
    Timer pause;
};

struct Uploader {
    Service *service;
    char *directory; /* Or NULL. */
    Loop *loop;
    Upstream *upstream;
    pthread_t thread;
    Budget reservations; /* In scratches: one part for each upload that is not parked. */
    _Atomic bool is_halted;
    Task stop;
    bool is_stopping;
    Timer tick;

    Lock lock;
    LIST_HEAD(, ParallelUpload) uploads;
    size_t count;
};

static inline bool upload_has_ended(const ParallelUpload *upload)
{
    return upload->stage >= UPLOAD_ABORTING;
}

/* All of these need the upload's lock, but for the first two. */

/* upload.c. A NULL id draws a new one. */
ParallelUpload *upload_new(Uploader *uploader, const char *id);
void upload_free(ParallelUpload *upload);
void upload_schedule(ParallelUpload *upload);
void upload_wake_handle(ParallelUpload *upload);
void upload_end_write(ParallelUpload *upload, Lane *lane); /* Without a lane, nothing is kept. */

/* parts.c */
bool parts_admit(ParallelUpload *upload); /* Keeps what it has got so far, and returns true once that is a part. */
StagedPart *parts_obtain(ParallelUpload *upload);
void parts_recycle(ParallelUpload *upload, StagedPart *part);
void parts_trim(ParallelUpload *upload);
void parts_release(ParallelUpload *upload);
size_t part_append(StagedPart *part, const void *data, size_t size);

/* journal.c. These let go of the lock while they use the disk, so that a disk that hangs stops no worker. */
int journal_create(ParallelUpload *upload);
int journal_park(ParallelUpload *upload);
int journal_read_part(ParallelUpload *upload, StagedPart *part); /* The next of those parked. */
void journal_stop_reading(ParallelUpload *upload);
void journal_forget_parked(ParallelUpload *upload);
void journal_close(ParallelUpload *upload); /* Leaves the record for the next start. */
void journal_remove(ParallelUpload *upload);
ParallelUpload *journal_load(Uploader *uploader, const char *id); /* NULL if it is not ours to take. Needs no lock. */

/* steps.c */
void upload_advance(ParallelUpload *upload);
void upload_end(ParallelUpload *upload, int status, const char *message);

/* uploader.c. The first takes the uploader's lock, and fails if there are too many. */
bool uploader_add(Uploader *uploader, ParallelUpload *upload);
void uploader_keep_ticking(Uploader *uploader);
