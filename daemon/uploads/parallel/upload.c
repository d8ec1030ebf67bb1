#include "daemon/uploads/parallel/upload.h"

#include <inttypes.h>

#include "base/checksum.h"
#include "base/log.h"
#include "daemon/uploads/parallel/internal.h"

/* Of unknown length, an upload may then reach 156 GiB. Larger parts would leave small objects too few streams. */
#define LARGEST_GUESSED_PART (16 * MIB)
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
    errand_clear(&upload->errand);
    parts_release(upload);
    journal_stop_reading(upload);
    closep(&upload->directory);
    intake_free(upload->intake);
    plan_clear(&upload->plan);
    buffer_clear(&upload->body);
    json_decref(upload->etags);
    json_decref(upload->outcome.json);
    free(upload->outcome.message);
    free(upload->authorization);
    free(upload->multipart_id);
    free(upload);
}

static void on_nudge(Task *task)
{
    ParallelUpload *upload = CONTAINER_OF(task, ParallelUpload, nudge);
    LOCK_SCOPE(&upload->lock);

    upload->is_nudged = false;
    uploader_keep_ticking(upload->uploader);
    upload_advance(upload);
}

void upload_nudge(ParallelUpload *upload)
{
    if (!upload->is_nudged)
        loop_post(upload->uploader->loop, &upload->nudge, on_nudge);
    upload->is_nudged = true;
}

void upload_wake_visit(ParallelUpload *upload)
{
    if (upload->visit && upload->visit->is_waiting) {
        upload->visit->is_waiting = false;
        task_post(&upload->visit->waiter);
    }
}

void upload_end_write(ParallelUpload *upload, Lane *lane)
{
    bool is_committed = upload->outcome.status == 200;

    if (!upload->is_writing)
        return;
    if (is_committed && upload->intake && lane)
        intake_publish(upload->intake, lane, &upload->committed);
    if (is_committed)
        upload->intake = intake_free(upload->intake);
    cache_write_end(upload->uploader->service->cache, upload->plan.key, false, is_committed || !upload->is_in_doubt);
    upload->is_writing = false;
}

static void cancel(ParallelUpload *upload, int status, const char *message)
{
    if (upload->cancellation.status == 0)
        upload->cancellation = (Refusal){status, message};
    upload_nudge(upload);
}

static void arrive(ParallelUpload *upload, const Request *request, Visit *visit)
{
    LOCK_SCOPE(&upload->lock);

    upload_wake_visit(upload);
    upload->visit = visit;
    upload->visit_count++;
    visit->upload = upload;
    upload->setback = 0;
    upload->idle_before = 0;
    upload->retry = (Retry){0};
    upload->touched_at = clock_now();
    if (request->has_token) {
        free(upload->authorization);
        upload->authorization = xstrdup(request_header(request, "Authorization"));
    }
    /* Under the same lock, or the arrival could set off the commit that it is meant to prevent. */
    if (visit->cancels)
        cancel(upload, 499, CANCELLED);
    upload_nudge(upload);
}

static uint64_t choose_part_size(uint64_t length, uint64_t memory)
{
    uint64_t size = length == UPLOAD_SIZE_UNKNOWN ? MIN(memory / MEMORY_PER_GUESSED_PART, LARGEST_GUESSED_PART)
                                                  : DIV_ROUND_UP(length, UPLOAD_PARTS_MOST);

    return ROUND_UP(MAX(size, SMALLEST_PART), SCRATCH_BYTES);
}

bool upload_begin(Uploader *uploader, UploadPlan *plan, const Request *request, Visit *visit)
{
    const Settings *settings = uploader->service->settings;
    ParallelUpload *upload = upload_new(uploader, NULL);

    upload->plan = *plan;
    *plan = (UploadPlan){0};
    upload->part_size = choose_part_size(upload->plan.length, settings->memory);
    upload->holders = 1;
    if (settings_policy(settings, upload->plan.key)->cache)
        upload->intake = intake_new(visit->lane, upload->plan.key);
    if (!uploader_add(uploader, upload)) {
        log_warning_limited("too many parallel uploads are open: gs://%s goes in one stream", upload->plan.key);
        upload_free(upload);
        return false;
    }
    arrive(upload, request, visit);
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

bool upload_visit(Uploader *uploader, const char *id, const Request *request, Visit *visit)
{
    ParallelUpload *upload = hold(uploader, id, request->bucket);

    if (upload)
        arrive(upload, request, visit);
    return upload;
}

static void depart(ParallelUpload *upload, const Visit *visit)
{
    LOCK_SCOPE(&upload->lock);

    if (upload->visit != visit)
        return;
    if (upload_has_ended(upload))
        upload_end_write(upload, visit->lane);
    else if (!upload->plan.is_resumable || upload->stage < UPLOAD_RECEIVING)
        cancel(upload, 499, "The client has left.");
    upload->visit = NULL;
    upload->touched_at = clock_now();
}

void upload_leave(Visit *visit)
{
    ParallelUpload *upload = TAKE_PTR(visit->upload);

    if (!upload)
        return;
    depart(upload, visit);

    LOCK_SCOPE(&upload->uploader->lock);
    upload->holders--;
}

const char *upload_id(const Visit *visit)
{
    return visit->upload->id;
}

static VisitResult await_change(Visit *visit)
{
    visit->is_waiting = true;
    return VISIT_WAIT;
}

static VisitResult assess(ParallelUpload *upload, Visit *visit)
{
    if (upload_has_ended(upload))
        return upload->outcome.status == 0 ? VISIT_DECLINED : VISIT_OVER;
    if (upload->visit != visit || upload->uploader->is_halted)
        return VISIT_OVER;
    if (upload->cancellation.status != 0)
        return await_change(visit);
    if (upload->setback != 0)
        return VISIT_OVER;
    if (upload->stage != UPLOAD_RECEIVING || upload->is_sealed || upload->is_parked)
        return await_change(visit);
    return VISIT_OPEN;
}

VisitResult upload_check(Visit *visit, uint64_t *ret_size, uint64_t *ret_length)
{
    ParallelUpload *upload = visit->upload;
    LOCK_SCOPE(&upload->lock);

    *ret_size = upload->size;
    *ret_length = upload->plan.length;
    return assess(upload, visit);
}

static bool begin_part(ParallelUpload *upload)
{
    if (upload->part_count == UPLOAD_PARTS_MOST) {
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
    upload_nudge(upload);
}

VisitResult upload_write(Visit *visit, uint64_t offset, const void *data, size_t size, size_t *ret_taken)
{
    ParallelUpload *upload = visit->upload;
    LOCK_SCOPE(&upload->lock);

    VisitResult result = assess(upload, visit);
    if (result != VISIT_OPEN)
        return result;
    assert(offset <= upload->size);
    if (offset < upload->size) {
        *ret_taken = MIN(size, upload->size - offset);
        return VISIT_OPEN;
    }
    if (!upload->filling && !begin_part(upload))
        return await_change(visit);

    size_t count = part_append(upload->filling, data, size);
    upload->crc = crc32c(upload->crc, data, count);
    upload->size += count;
    if (upload->intake)
        intake_append(upload->intake, visit->lane, data, count);
    if (upload->filling->size == upload->part_size)
        end_part(upload);
    *ret_taken = count;
    return VISIT_OPEN;
}

void upload_expect_end(Visit *visit, const Request *request)
{
    ParallelUpload *upload = visit->upload;
    LOCK_SCOPE(&upload->lock);

    if (upload->visit == visit && !upload->is_sealed && !plan_add_headers(&upload->plan, request))
        cancel(upload, 400,
               "An MD5 cannot be checked under parallel-upload. Use CRC32C, or state the MD5 at the start.");
}

void upload_seal(Visit *visit)
{
    ParallelUpload *upload = visit->upload;
    LOCK_SCOPE(&upload->lock);

    if (assess(upload, visit) != VISIT_OPEN) {
        visit->is_waiting = false;
    } else if (!plan_accepts_crc32c(&upload->plan, upload->crc)) {
        cancel(upload, 400, "The provided CRC32C does not match that of the bytes received.");
    } else {
        /* Even an empty object has a part. */
        if (upload->filling || (upload->part_count == 0 && begin_part(upload)))
            end_part(upload);
        upload->is_sealed = true;
        upload_nudge(upload);
    }
}

void upload_reply(Visit *visit, const Request *request, const char *host, Reply *reply)
{
    ParallelUpload *upload = visit->upload;
    const Outcome *outcome = &upload->outcome;
    LOCK_SCOPE(&upload->lock);

    if (!upload_has_ended(upload) || outcome->status == 0) {
        bool is_token = upload->setback == 401;
        reply_error(request, is_token ? 401 : 503,
                    is_token ? "GCS has rejected the token." : "gcscache cannot go on with the upload just now.",
                    reply);
        return;
    }

    upload_end_write(upload, visit->lane);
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
