/* One parallel upload, as the requests of its client see it. Thread-safe.
 *
 * The bytes go up as an XML multipart upload to a staging name. Once their size and CRC32C are confirmed there, one
 * compose gives them their real name and metadata, under the client's preconditions. Nothing else touches that name. */
#pragma once
#include "daemon/uploads/parallel/plan.h"
#include "daemon/uploads/parallel/uploader.h"

#define UPLOAD_ID_PREFIX "gcscache-"

typedef struct ParallelUpload ParallelUpload;

/* A request's hold on an upload. A later one displaces it, since the client has then given up on it. */
typedef struct Visit {
    ParallelUpload *upload;
    Lane *lane;
    Task waiter; /* Posted once after each VISIT_WAIT. */
    bool is_waiting;
    bool cancels; /* Ends the session with a 499, unless it turns out to be committed. */
} Visit;

typedef enum VisitResult {
    VISIT_WAIT,
    VISIT_OPEN,     /* It takes bytes. */
    VISIT_DECLINED, /* Only before it was ever open: forward the request instead. */
    VISIT_OVER,     /* For this request at least: upload_reply() tells how. */
} VisitResult;

/* Both take a visit with its lane and waiter set. The first takes over the plan, and returns false if there is no room;
 * the second returns false if there is no such session. */
bool upload_begin(Uploader *uploader, UploadPlan *plan, const Request *request, Visit *visit);
bool upload_visit(Uploader *uploader, const char *id, const Request *request, Visit *visit);

/* Never while waiting. Accepts a visit that has no upload. */
void upload_leave(Visit *visit);

const char *upload_id(const Visit *visit);

/* If it is open, tells how many bytes it has and its length, which may be UPLOAD_SIZE_UNKNOWN. */
VisitResult upload_check(Visit *visit, uint64_t *ret_size, uint64_t *ret_length);

/* The offset is at most the upload's size, and bytes that it has already are skipped. If open, it has taken some. */
VisitResult upload_write(Visit *visit, uint64_t offset, const void *data, size_t size, size_t *ret_taken);

/* Takes the checksum and metadata of the request that is to end it. Call it before that request's bytes are written,
 * since another may be left to seal it. */
void upload_expect_end(Visit *visit, const Request *request);

/* It has all its bytes, and is to be committed. */
void upload_seal(Visit *visit);

/* After VISIT_OVER; fills an empty reply. */
void upload_reply(Visit *visit, const Request *request, const char *host, Reply *reply);
