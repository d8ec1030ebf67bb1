/* The compose sink of an upload session, as the requests of its client see it. Thread-safe.
 *
 * The bytes go up as an XML multipart upload to a staging name. Once their size and CRC32C are confirmed there, one
 * compose gives them their real name and metadata, under the client's preconditions. Nothing else touches that name. */
#pragma once
#include "daemon/service/upload/parallel/uploader.h"
#include "daemon/service/upload/plan.h"
#include "daemon/service/upload/session.h"

#define UPLOAD_ID_PREFIX "gcscache-"

/* A request's hold on an upload. A later one displaces it, since the client has then given up on it. */
typedef struct UploadHandle {
    ParallelUpload *upload;
    CacheWorker *cache_worker;
    Task waiter; /* Posted once after each HANDLE_WAIT. */
    bool is_waiting;
    bool cancels; /* Ends the session with a 499, unless it turns out to be committed. */
} UploadHandle;

typedef enum HandleResult {
    HANDLE_WAIT,
    HANDLE_OPEN,     /* It takes bytes. */
    HANDLE_DECLINED, /* Only before it was ever open: forward the request instead. */
    HANDLE_OVER,     /* For this request at least: upload_reply() tells how. */
} HandleResult;

/* Each takes a handle with its cache worker and waiter set, and returns false if the request is to be forwarded
 * instead. The first is for an upload of one request, and takes over the plan. The second is for the first chunk of a
 * resumable session, and the third for its later requests. */
bool upload_begin(Uploader *uploader, UploadPlan *plan, const Request *request, UploadHandle *handle);
bool upload_take_over(Uploader *uploader, UploadSession *session, const Request *request, UploadHandle *handle);
bool upload_join(UploadSession *session, const Request *request, UploadHandle *handle);

/* Never while waiting. Accepts a handle that has no upload. */
void upload_leave(UploadHandle *handle);

/* If it is open, tells how many bytes it has and its length, which may be UPLOAD_SIZE_UNKNOWN. */
HandleResult upload_check(UploadHandle *handle, uint64_t *ret_size, uint64_t *ret_length);

/* The offset is at most the upload's size, and bytes that it has already are skipped. If open, it has taken some. */
HandleResult upload_write(UploadHandle *handle, uint64_t offset, const void *data, size_t size, size_t *ret_taken);

/* Takes the checksum and metadata of the request that is to end it. Call it before that request's bytes are written,
 * since another may be left to seal it. */
void upload_expect_end(UploadHandle *handle, const Request *request);

/* It has all its bytes, and is to be committed. */
void upload_seal(UploadHandle *handle);

/* After HANDLE_OVER; fills an empty reply. */
void upload_reply(UploadHandle *handle, const Request *request, const char *base_url, Reply *reply);
