#include "daemon/uploads/parallel/upload.h"

#include <inttypes.h>

#include "base/checksum.h"
#include "base/log.h"
#include "daemon/uploads/parallel/internal.h"

/* Of unknown length, an upload may then reach 156 GiB. Larger parts would leave small objects too few streams. */
#define GUESSED_PART_MAX (16 * MIB)
#define MEMORY_PER_GUESSED_PART 256

ParallelUpload *upload_new(Uploader *uploader, const char *id)
{
    ParallelUpload *upload = xnew(ParallelUpload);

    if (id)
        snprintf(upload->id, sizeof(upload->id), "%s", id);
    else
        snprintf(upload->id, sizeof(upload->id), UPLOAD_ID_PREFIX "%016" PRIx64 "%016" PRIx64, random_u64(),
                 random_u64());
    upload->uploader = uploader;
    upload->directory = -1;
    upload->old_generation = GENERATION_UNKNOWN;
    upload->etags = json_array();
    upload->touched_at = clock_now();
    TAILQ_INIT(&upload->full);
    TAILQ_INIT(&upload->spare);
    return upload;
}

void upload_free(ParallelUpload *upload)
{
    timer_stop(upload->uploader->loop, &upload->pause);
    buffered_request_clear(&upload->call);
    parts_release(upload);
    journal_stop_reading(upload);
    closep(&upload->directory);
    capture_free(upload->capture);
    plan_clear(&upload->plan);
    buffer_clear(&upload->body);
    json_decref(upload->etags);
    json_decref(upload->outcome.json);
    free(upload->outcome.message);
    free(upload->authorization);
    free(upload->multipart_id);
    free(upload);
}

static void on_scheduled(Task *task)
{
    ParallelUpload *upload = CONTAINER_OF(task, ParallelUpload, scheduled);
    LOCK_SCOPE(&upload->lock);

    upload->is_scheduled = false;
    uploader_keep_ticking(upload->uploader);
    upload_advance(upload);
}

void upload_schedule(ParallelUpload *upload)
{
    if (!upload->is_scheduled)
        loop_post(upload->uploader->loop, &upload->scheduled, on_scheduled);
    upload->is_scheduled = true;
}

void upload_wake_handle(ParallelUpload *upload)
{
    if (upload->handle && upload->handle->is_waiting) {
        upload->handle->is_waiting = false;
        task_post(&upload->handle->waiter);
    }
}

void upload_end_write(ParallelUpload *upload, Lane *lane)
{
    bool is_committed = upload->outcome.status == 200;

    if (!upload->is_writing)
        return;
    if (is_committed && upload->capture && lane)
        capture_publish(upload->capture, lane, &upload->committed);
    if (is_committed)
        upload->capture = capture_free(upload->capture);
    cache_write_end(upload->uploader->service->cache, upload->plan.key, false, is_committed || !upload->is_in_doubt);
    upload->is_writing = false;
}

static void cancel(ParallelUpload *upload, int status, const char *message)
{
    if (upload->cancellation.status == 0)
        upload->cancellation = (Refusal){status, message};
    upload_schedule(upload);
}

static void arrive(ParallelUpload *upload, const Request *request, UploadHandle *handle)
{
    LOCK_SCOPE(&upload->lock);

    upload_wake_handle(upload);
    upload->handle = handle;
    upload->handle_number++;
    handle->upload = upload;
    upload->pending_status = 0;
    upload->idle_before = 0;
    upload->retry = (Retry){0};
    upload->touched_at = clock_now();
    if (request->has_token) {
        free(upload->authorization);
        upload->authorization = xstrdup(request_header(request, "Authorization"));
    }
    /* Under the same lock, or the arrival could set off the commit that it is meant to prevent. */
    if (handle->cancels)
        cancel(upload, 499, CANCELLED);
    upload_schedule(upload);
}

static uint64_t choose_part_size(uint64_t length, uint64_t memory)
{
    uint64_t size = length == UPLOAD_SIZE_UNKNOWN ? MIN(memory / MEMORY_PER_GUESSED_PART, GUESSED_PART_MAX)
                                                  : DIV_ROUND_UP(length, UPLOAD_PARTS_MAX);

    return ROUND_UP(MAX(size, PART_MIN), SCRATCH_BYTES);
}

bool upload_begin(Uploader *uploader, UploadPlan *plan, const Request *request, UploadHandle *handle)
{
    const Settings *settings = uploader->service->settings;
    ParallelUpload *upload = upload_new(uploader, NULL);

    upload->plan = *plan;
    *plan = (UploadPlan){0};
    upload->part_size = choose_part_size(upload->plan.length, settings->memory);
    upload->holders = 1;
    if (settings_policy(settings, upload->plan.key)->cache)
        upload->capture = capture_new(handle->lane, upload->plan.key);
    if (!uploader_add(uploader, upload)) {
        log_warning_limited("too many parallel uploads are open: gs://%s goes in one stream", upload->plan.key);
        upload_free(upload);
        return false;
    }
    arrive(upload, request, handle);
    return true;
}

static ParallelUpload *hold(Uploader *uploader, const char *id, const char *bucket)
{
    LOCK_SCOPE(&uploader->lock);
    ParallelUpload *upload;

    LIST_FOREACH (upload, &uploader->uploads, link)
        if (streq(upload->id, id) && upload->plan.is_resumable &&
            slice_equal((Slice){upload->plan.key, plan_bucket_length(&upload->plan)},
                        (Slice){bucket, strlen(bucket)})) {
            upload->holders++;
            return upload;
        }
    return NULL;
}

bool upload_join(Uploader *uploader, const char *id, const Request *request, UploadHandle *handle)
{
    ParallelUpload *upload = hold(uploader, id, request->bucket);

    if (upload)
        arrive(upload, request, handle);
    return upload;
}

static void depart(ParallelUpload *upload, const UploadHandle *handle)
{
    LOCK_SCOPE(&upload->lock);

    if (upload->handle != handle)
        return;
    if (upload_has_ended(upload))
        upload_end_write(upload, handle->lane);
    else if (!upload->plan.is_resumable || upload->stage < UPLOAD_RECEIVING)
        cancel(upload, 499, "The client has left.");
    upload->handle = NULL;
    upload->touched_at = clock_now();
}

void upload_leave(UploadHandle *handle)
{
    ParallelUpload *upload = TAKE_PTR(handle->upload);

    if (!upload)
        return;
    depart(upload, handle);

    LOCK_SCOPE(&upload->uploader->lock);
    upload->holders--;
}

const char *upload_id(const UploadHandle *handle)
{
    return handle->upload->id;
}

static HandleResult await_change(UploadHandle *handle)
{
    handle->is_waiting = true;
    return HANDLE_WAIT;
}

static HandleResult assess(ParallelUpload *upload, UploadHandle *handle)
{
    if (upload_has_ended(upload))
        return upload->outcome.status == 0 ? HANDLE_DECLINED : HANDLE_OVER;
    if (upload->handle != handle || upload->uploader->is_halted)
        return HANDLE_OVER;
    if (upload->cancellation.status != 0)
        return await_change(handle);
    if (upload->pending_status != 0)
        return HANDLE_OVER;
    if (upload->stage != UPLOAD_RECEIVING || upload->is_sealed || upload->is_parked)
        return await_change(handle);
    return HANDLE_OPEN;
}

HandleResult upload_check(UploadHandle *handle, uint64_t *ret_size, uint64_t *ret_length)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->lock);

    *ret_size = upload->size;
    *ret_length = upload->plan.length;
    return assess(upload, handle);
}

static bool begin_part(ParallelUpload *upload)
{
    if (upload->part_count == UPLOAD_PARTS_MAX) {
        cancel(upload, 413, "The object needs more than 10000 parts. State its length, or turn parallel-upload off.");
        return false;
    }
    upload->filling = parts_obtain(upload);
    if (!upload->filling)
        return false;
    upload->filling->number = ++upload->part_count;
    json_array_append_new(upload->etags, json_null());
    return true;
}

static void end_part(ParallelUpload *upload)
{
    StagedPart *part = TAKE_PTR(upload->filling);

    TAILQ_INSERT_TAIL(&upload->full, part, link);
    upload_schedule(upload);
}

HandleResult upload_write(UploadHandle *handle, uint64_t offset, const void *data, size_t size, size_t *ret_taken)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->lock);

    HandleResult result = assess(upload, handle);
    if (result != HANDLE_OPEN)
        return result;
    assert(offset <= upload->size);
    if (offset < upload->size) {
        *ret_taken = MIN(size, upload->size - offset);
        return HANDLE_OPEN;
    }
    if (!upload->filling && !begin_part(upload))
        return await_change(handle);

    size_t count = part_append(upload->filling, data, size);
    upload->crc = crc32c(upload->crc, data, count);
    upload->size += count;
    if (upload->capture)
        capture_append(upload->capture, handle->lane, data, count);
    if (upload->filling->size == upload->part_size)
        end_part(upload);
    *ret_taken = count;
    return HANDLE_OPEN;
}

void upload_expect_end(UploadHandle *handle, const Request *request)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->lock);

    if (upload->handle == handle && !upload->is_sealed && !plan_add_headers(&upload->plan, request))
        cancel(upload, 400,
               "An MD5 cannot be checked under parallel-upload. Use CRC32C, or state the MD5 at the start.");
}

void upload_seal(UploadHandle *handle)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->lock);

    if (assess(upload, handle) != HANDLE_OPEN) {
        handle->is_waiting = false;
    } else if (!plan_accepts_crc32c(&upload->plan, upload->crc)) {
        cancel(upload, 400, "The provided CRC32C does not match that of the bytes received.");
    } else {
        /* Even an empty object has a part. */
        if (upload->filling || (upload->part_count == 0 && begin_part(upload)))
            end_part(upload);
        upload->is_sealed = true;
        upload_schedule(upload);
    }
}

void upload_reply(UploadHandle *handle, const Request *request, const char *host, Reply *reply)
{
    ParallelUpload *upload = handle->upload;
    const Outcome *outcome = &upload->outcome;
    LOCK_SCOPE(&upload->lock);

    if (!upload_has_ended(upload) || outcome->status == 0) {
        bool is_token = upload->pending_status == 401;
        reply_error(request, is_token ? 401 : 503,
                    is_token ? "GCS has rejected the token." : "gcscache cannot go on with the upload just now.",
                    reply);
        return;
    }

    upload_end_write(upload, handle->lane);
    if (outcome->status == 200) {
        plan_reply(&upload->plan, request, host, outcome->json, reply);
    } else if (outcome->json && request->api == API_JSON) {
        reply->status = outcome->status;
        headers_add(&reply->headers, "Content-Type", JSON_CONTENT_TYPE);
        json_append(&reply->body, outcome->json, true);
    } else {
        reply_error(request, outcome->status, outcome->message, reply);
    }
}
