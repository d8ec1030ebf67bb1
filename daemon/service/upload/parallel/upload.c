#include "daemon/service/upload/parallel/upload.h"

#include "base/checksum.h"
#include "base/log.h"
#include "daemon/service/upload/parallel/state.h"

#define GUESSED_PART_MAX (16 * MIB) /* Larger parts would leave small objects too few streams. */
#define MEMORY_PER_GUESSED_PART 256

static void cancel(ParallelUpload *upload, int status, const char *message)
{
    if (upload->cancellation.status == 0)
        upload->cancellation = (Refusal){status, message};
    uploader_schedule(upload);
}

static void arrive(ParallelUpload *upload, const Request *request, UploadHandle *handle)
{
    upload_wake_handle(upload);
    upload->handle = handle;
    upload->handle_number++;
    upload->holders++;
    handle->upload = upload;
    upload->pending_status = 0;
    upload->idle_before = 0;
    upload->retry = (Retry){0};
    upload->touched_at = clock_now();
    if (request->has_token) {
        free(upload->plan.authorization);
        upload->plan.authorization = xstrdup(request_header(request, "Authorization"));
    }
    /* Under the same lock, or the arrival could set off the commit that it is meant to prevent. */
    if (handle->cancels)
        cancel(upload, 499, CANCELLED);
    uploader_schedule(upload);
}

static uint64_t choose_part_size(uint64_t length, uint64_t memory)
{
    uint64_t size = length == UPLOAD_SIZE_UNKNOWN ? MIN(memory / MEMORY_PER_GUESSED_PART, GUESSED_PART_MAX)
                                                  : DIV_ROUND_UP(length, UPLOAD_PARTS_MAX);

    return ROUND_UP(MAX(size, PART_MIN), SCRATCH_BYTES);
}

static void attach(Uploader *uploader, UploadSession *session, const Request *request)
{
    assert(!session->parallel && session->size == 0);

    UploadPlan *plan = &session->plan;
    ParallelUpload *upload = session->parallel = upload_new(uploader, NULL);

    if (!upload) {
        log_warning_limited("too many parallel uploads are open: gs://%s goes in one stream", plan->key);
        return;
    }
    session->references++;
    upload->session = session;
    upload->gcs_session = plan->is_resumable ? xstrdup(request->upstream_target) : NULL;
    upload->parts.size = choose_part_size(plan->length, uploader->service->settings->memory);
    upload->plan = *plan;
    *plan = (UploadPlan){0};
}

bool upload_begin(Uploader *uploader, UploadPlan *plan, const Request *request, UploadHandle *handle)
{
    const Service *service = uploader->service;
    _cleanup_(session_leavep) UploadSession *session =
        session_open(service->upload_sessions, plan->key, NULL, settings_policy(service->settings, plan->key)->cache);

    session->plan = *plan;
    *plan = (UploadPlan){0};
    return upload_take_over(uploader, session, request, handle);
}

bool upload_take_over(Uploader *uploader, UploadSession *session, const Request *request, UploadHandle *handle)
{
    LOCK_SCOPE(&session->lock);

    if (session->plan.key)
        attach(uploader, session, request);
    if (session->parallel)
        arrive(session->parallel, request, handle);
    return session->parallel;
}

bool upload_join(UploadSession *session, const Request *request, UploadHandle *handle)
{
    LOCK_SCOPE(&session->lock);

    if (session->parallel)
        arrive(session->parallel, request, handle);
    return session->parallel;
}

void upload_leave(UploadHandle *handle)
{
    ParallelUpload *upload = TAKE_PTR(handle->upload);

    if (!upload)
        return;

    LOCK_SCOPE(&upload->session->lock);
    assert(!handle->is_waiting);
    upload->holders--;
    if (upload->handle != handle)
        return;
    if (upload_has_ended(upload))
        upload_end_write(upload, handle->cache_worker);
    else if (!upload->plan.is_resumable)
        cancel(upload, 499, "The client has left.");
    upload->handle = NULL;
    upload->touched_at = clock_now();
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
    if (upload->stage != STAGE_RECEIVING || upload->is_sealed || upload->journal.is_parked)
        return await_change(handle);
    return HANDLE_OPEN;
}

HandleResult upload_check(UploadHandle *handle, uint64_t *ret_size, uint64_t *ret_length)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->session->lock);

    *ret_size = upload->session->size;
    *ret_length = upload->plan.length;
    return assess(upload, handle);
}

static bool begin_part(ParallelUpload *upload)
{
    if (json_array_size(upload->etags) == UPLOAD_PARTS_MAX) {
        if (!upload_has_filled_object(upload))
            cancel(upload, 413, "The object is larger than 5 TiB, or gcscache has had no memory for larger parts.");
        return false;
    }
    upload->parts.filling = parts_obtain(&upload->parts);
    if (!upload->parts.filling)
        return false;
    json_array_append_new(upload->etags, json_null());
    upload->parts.filling->number = (uint32_t)json_array_size(upload->etags);
    return true;
}

static void end_part(ParallelUpload *upload)
{
    StagedPart *part = TAKE_PTR(upload->parts.filling);

    TAILQ_INSERT_TAIL(&upload->parts.full, part, link);
    uploader_schedule(upload);
}

HandleResult upload_write(UploadHandle *handle, uint64_t offset, const void *data, size_t size, size_t *ret_taken)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->session->lock);

    HandleResult result = assess(upload, handle);
    if (result != HANDLE_OPEN)
        return result;
    *ret_taken = session_count_resent(upload->session, offset, size);
    if (*ret_taken > 0)
        return HANDLE_OPEN;
    if (!upload->parts.filling && !begin_part(upload))
        return await_change(handle);

    size_t count = part_append(upload->parts.filling, data, size);
    upload->crc = crc32c(upload->crc, data, count);
    session_append(upload->session, handle->cache_worker, data, count);
    if (upload->parts.filling->size == upload->parts.size)
        end_part(upload);
    *ret_taken = count;
    return HANDLE_OPEN;
}

void upload_expect_end(UploadHandle *handle, const Request *request)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->session->lock);

    if (upload->handle == handle && !upload->is_sealed && !plan_add_headers(&upload->plan, request))
        cancel(upload, 400,
               "An MD5 cannot be checked under parallel-upload. Use CRC32C, or state the MD5 at the start.");
}

void upload_seal(UploadHandle *handle)
{
    ParallelUpload *upload = handle->upload;
    LOCK_SCOPE(&upload->session->lock);

    if (assess(upload, handle) != HANDLE_OPEN) {
        handle->is_waiting = false;
    } else if (!plan_accepts_crc32c(&upload->plan, upload->crc)) {
        cancel(upload, 400, "The provided CRC32C does not match that of the bytes received.");
    } else {
        /* Even an empty object has a part. */
        if (upload->parts.filling || (json_array_size(upload->etags) == 0 && begin_part(upload)))
            end_part(upload);
        upload->is_sealed = true;
        uploader_schedule(upload);
    }
}

void upload_reply(UploadHandle *handle, const Request *request, const char *base_url, Reply *reply)
{
    ParallelUpload *upload = handle->upload;
    const UploadOutcome *outcome = &upload->outcome;
    LOCK_SCOPE(&upload->session->lock);

    if (!upload_has_ended(upload) || outcome->status == 0) {
        bool is_token = upload->pending_status == 401;
        reply_error(request, is_token ? 401 : 503,
                    is_token ? "GCS has rejected the token." : "gcscache cannot go on with the upload just now.",
                    reply);
        return;
    }

    upload_end_write(upload, handle->cache_worker);
    if (outcome->status == 200) {
        plan_reply(&upload->plan, request, base_url, outcome->json, reply);
    } else if (outcome->json && request->api == API_JSON) {
        reply->status = outcome->status;
        headers_add(&reply->headers, "Content-Type", JSON_CONTENT_TYPE);
        json_append(&reply->body, outcome->json, true);
    } else {
        reply_error(request, outcome->status, outcome->message, reply);
    }
}
