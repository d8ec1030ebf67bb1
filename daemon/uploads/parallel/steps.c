/* The uploader's side of an upload: one request for each stage, and its parts. */
#include <inttypes.h>

#include "base/log.h"
#include "base/metrics.h"
#include "daemon/uploads/parallel/internal.h"
#include "protocol/resource.h"
#include "protocol/url.h"

#define MEMORY_PATIENCE (2 * SECOND)
#define MEMORY_POLL (5 * MILLISECOND)
#define WAIT_MAX (30 * MINUTE) /* Google says that completing an upload can take several minutes. */
#define PAUSE_MIN (50 * MILLISECOND)
#define PAUSE_MAX (10 * SECOND)
#define DAMAGED_TRIES_MAX 3

#define START_AGAIN "Start the upload again."
#define OUTCOME_UNKNOWN \
    "A reply from GCS was lost, and gcscache cannot tell whether the object was committed. " START_AGAIN

static char *staged_name(const ParallelUpload *upload)
{
    return xasprintf(STAGING_PREFIX "%.*s", STAGING_DIGITS, upload->id + strlen(UPLOAD_ID_PREFIX));
}

static bool is_passing_failure(const BufferedRequest *call)
{
    return call->status == 0 || call->status == 401 || status_is_transient(call->status);
}

static void on_pause_over(Timer *timer)
{
    ParallelUpload *upload = CONTAINER_OF(timer, ParallelUpload, pause);
    LOCK_SCOPE(&upload->lock);

    upload_advance(upload);
}

static void pause_for(ParallelUpload *upload, nsec_t pause)
{
    timer_start(upload->uploader->loop, &upload->pause, pause, on_pause_over);
}

/* Pauses before the next request, for longer the longer it has waited. Returns false if it is time to give up. */
static bool wait_for_gcs(ParallelUpload *upload)
{
    nsec_t now = clock_now();

    upload->waiting_since = upload->waiting_since ?: now;
    if (now - upload->waiting_since > WAIT_MAX)
        return false;
    pause_for(upload, CLAMP((now - upload->waiting_since) / 2, PAUSE_MIN, PAUSE_MAX));
    return true;
}

static void set_pending_status(ParallelUpload *upload, int status)
{
    upload->pending_status = status;
    upload_wake_handle(upload);
}

/* A client that has asked again since the request was sent is owed new tries, and not the failure of the old ones. */
static void report_failure(ParallelUpload *upload, unsigned sent_for_handle, int status)
{
    if (sent_for_handle == upload->handle_number)
        set_pending_status(upload, status);
}

static void ask_for_token(ParallelUpload *upload)
{
    report_failure(upload, upload->sent_for_handle, upload->authorization ? 401 : 503);
}

void upload_end(ParallelUpload *upload, int status, const char *message)
{
    bool has_parts = upload->multipart_id && upload->stage <= UPLOAD_CHECKING;

    journal_forget_parked(upload);
    upload->waiting_since = 0;
    upload->stage = has_parts ? UPLOAD_ABORTING : upload->multipart_id ? UPLOAD_DELETING : UPLOAD_CLEAN;
    upload->outcome.status = status;
    upload->outcome.message = xstrdup(message);
    upload->touched_at = clock_now();
    timer_stop(upload->uploader->loop, &upload->pause);
    parts_release(upload);

    /* Only a worker can hand the bytes to the cache. */
    if (status != 200 || !upload->handle) {
        upload_end_write(upload, NULL);
        upload->capture = capture_free(upload->capture);
    }
    upload_wake_handle(upload);
}

static void decline(ParallelUpload *upload, const char *cause)
{
    log_warning_limited("uploading gs://%s in one stream: %s", upload->plan.key, cause);
    upload_end(upload, 0, cause);
}

static void end_as_refused(ParallelUpload *upload, const BufferedRequest *call)
{
    _cleanup_free_ char *code = xml_error_code(call->reply.data ?: "", call->reply.size);
    _cleanup_free_ char *message =
        xasprintf("GCS answered %d (%s) to a step of a parallel upload. " START_AGAIN, call->status, code ?: "no code");

    log_warning_limited("uploading gs://%s: %s", upload->plan.key, message);
    upload_end(upload, call->status >= 400 && call->status != 404 ? call->status : 410, message);
}

static void send_request(ParallelUpload *upload, BufferedRequest *call, const char *method,
                         void (*done)(BufferedRequest *call))
{
    call->method = method;
    call->done = done;
    call->authorization = upload->authorization;
    if (upload->plan.project)
        headers_add(&call->headers, "x-goog-user-project", upload->plan.project);
    buffered_request_start(call, upload->uploader->upstream);
}

/* What is staged has no effect until the compose, which GCS judges under the client's own token. */
static void address_staged(const ParallelUpload *upload, BufferedRequest *call)
{
    _cleanup_free_ char *name = staged_name(upload);

    call->is_repeatable = true;
    call->may_become_daemon = upload->stage >= UPLOAD_RECEIVING;
    buffer_printf(&call->target, "/%.*s/%s", plan_bucket_length(&upload->plan), upload->plan.key, name);
}

static void address_multipart(const ParallelUpload *upload, BufferedRequest *call)
{
    address_staged(upload, call);
    buffer_append_text(&call->target, "?uploadId=");
    url_append_encoded(&call->target, upload->multipart_id);
}

static bool arrived_damaged(const StagedPart *part)
{
    const Headers *headers = &part->call.reply_headers;
    uint32_t crc;
    size_t length;

    for (size_t i = 0; i < headers->count; i++) {
        const char *list = strcasecmp(headers->items[i].name, "x-goog-hash") == 0 ? headers->items[i].value : "";

        for (const char *hash; (hash = header_list_next(&list, &length));)
            if (startswith(hash, "crc32c=") && object_crc32c_parse(hash + 7, length - 7, &crc))
                return crc != part->crc;
    }
    return false;
}

static void on_part_done(BufferedRequest *call)
{
    StagedPart *part = CONTAINER_OF(call, StagedPart, call);
    ParallelUpload *upload = part->upload;
    LOCK_SCOPE(&upload->lock);
    json_auto_t *etag = json_string(headers_get(&call->reply_headers, "ETag"));

    if (is_passing_failure(call)) {
        report_failure(upload, part->sent_for_handle, 503);
    } else if (call->status != 200 || !etag) {
        end_as_refused(upload, call);
    } else if (arrived_damaged(part)) {
        metric_count(upstream_checksum_errors_total);
        if (++part->damaged_tries >= DAMAGED_TRIES_MAX)
            report_failure(upload, part->sent_for_handle, 503);
    } else {
        metric_count(upload_parts_total);
        json_array_set(upload->etags, part->number - 1, etag);
        TAILQ_REMOVE(&upload->full, part, link);
        parts_recycle(upload, part);
        if (!upload->is_sealed)
            upload_wake_handle(upload);
    }
    upload_advance(upload);
}

static void send_part(ParallelUpload *upload, StagedPart *part)
{
    BufferedRequest *call = &part->call;

    buffered_request_clear(call);
    address_multipart(upload, call);
    buffer_printf(&call->target, "&partNumber=%" PRIu32, part->number);
    call->body = part->pieces;
    call->body_pieces = DIV_ROUND_UP(part->size, SCRATCH_BYTES);
    for (size_t i = 0; i < call->body_pieces; i++)
        part->pieces[i] = (Slice){part->scratches[i].data, MIN(SCRATCH_BYTES, part->size - i * SCRATCH_BYTES)};
    part->sent_for_handle = upload->handle_number;
    send_request(upload, call, "PUT", on_part_done);
}

static void judge_start(ParallelUpload *upload, const BufferedRequest *call)
{
    if (call->status == 200)
        upload->multipart_id =
            upload_id_from_reply(UPLOAD_OPEN_PARTS, &call->reply_headers, call->reply.data ?: "", call->reply.size);
    if (!upload->multipart_id) {
        decline(upload, "GCS does not take a multipart upload to the bucket's root");
        return;
    }

    int r = journal_create(upload);
    if (r < 0) {
        _cleanup_free_ char *cause = xasprintf("cannot write to state-dir: %s", strerror(-r));
        decline(upload, cause);
        return;
    }
    metric_count(uploads_parallel_total);
    upload->stage = UPLOAD_RECEIVING;
    upload_wake_handle(upload);
}

/* While GCS is at work on one completion, it may answer a repeat with 404 or 409. The staged object tells. */
static void judge_completion(ParallelUpload *upload, const BufferedRequest *call)
{
    upload->may_be_completing |= call->retry.failures > 0 || call->status == 0 || call->status == 409;
    if (is_passing_failure(call))
        report_failure(upload, upload->sent_for_handle, 503);
    else if (call->status == 200 || call->status == 404 || call->status == 409)
        upload->stage = UPLOAD_CHECKING;
    else
        end_as_refused(upload, call);
}

static void judge_check(ParallelUpload *upload, const BufferedRequest *call)
{
    ObjectReply staged;

    if (call->status == 200) {
        upload->waiting_since = upload->may_be_completing ? 0 : upload->waiting_since;
        upload->may_be_completing = false;
    }
    if (call->status == 404 && upload->is_in_doubt) {
        upload->stage = UPLOAD_CONFIRMING; /* A compose has deleted it, or else somebody has. */
    } else if (call->status == 404 && upload->may_be_completing && wait_for_gcs(upload)) {
        upload->stage = UPLOAD_COMPLETING;
    } else if (call->status != 200) {
        end_as_refused(upload, call);
    } else if (object_reply_parse(200, &call->reply_headers, &staged) < 0 || staged.facts.size != upload->size ||
               !staged.facts.has_crc32c || staged.facts.crc32c != upload->crc) {
        metric_count(upstream_checksum_errors_total);
        log_warning_limited("uploading gs://%s: the parts do not add up to the bytes received", upload->plan.key);
        upload_end(upload, 410, "The parts that GCS holds do not add up to the bytes received. " START_AGAIN);
    } else {
        upload->staged_generation = staged.facts.generation;
        upload->stage = upload->is_in_doubt ? UPLOAD_COMPOSING : UPLOAD_LOOKING;
    }
}

static json_t *resource_in(const BufferedRequest *call)
{
    return call->status == 200 ? json_parse_object(call->reply.data, call->reply.size) : NULL;
}

static uint64_t generation_in(const BufferedRequest *call)
{
    json_auto_t *resource = resource_in(call);
    uint64_t generation;

    if (call->status == 404)
        return 0;
    return parse_u64(json_member_text(resource, "generation"), &generation) ? generation : GENERATION_UNKNOWN;
}

/* An identity may write what it may not read, so a refusal does not end the upload. */
static void judge_look(ParallelUpload *upload, const BufferedRequest *call)
{
    upload->old_generation = generation_in(call);
    upload->stage = UPLOAD_COMPOSING;
}

static void begin_write(ParallelUpload *upload)
{
    if (!upload->is_writing)
        cache_write_begin(upload->uploader->service->cache, upload->plan.key, false);
    upload->is_writing = true;
}

/* Returns false unless the reply describes an object with the upload's bytes. */
static bool end_as_committed(ParallelUpload *upload, const BufferedRequest *call)
{
    json_auto_t *resource = resource_in(call);
    ResourceFacts facts;
    const ObjectFacts *object = &facts.object;

    if (!resource || resource_from_json(resource, false, &facts, NULL) < 0 || object->size != upload->size ||
        !object->has_crc32c || object->crc32c != upload->crc)
        return false;

    begin_write(upload);
    upload->committed =
        (ObjectInfo){object->generation, object->metageneration, object->size, object->crc32c, .has_crc32c = true};
    upload->outcome.json = json_incref(resource);
    upload_end(upload, 200, "");
    return true;
}

static void judge_compose(ParallelUpload *upload, const BufferedRequest *call)
{
    nsec_t pause;

    if (end_as_committed(upload, call))
        return;

    bool is_refusal = call->status >= 400 && !status_is_transient(call->status);
    upload->is_in_doubt |= !is_refusal;
    upload_end_write(upload, NULL);

    if (call->status == 401) {
        ask_for_token(upload);
    } else if (call->status == 200) {
        upload->stage = UPLOAD_CONFIRMING; /* Composing again would only commit the object again. */
    } else if (upload->is_in_doubt && (call->status == 404 || call->status == 409) && wait_for_gcs(upload)) {
        upload->stage = UPLOAD_CHECKING; /* The earlier compose may still be under way. */
    } else if (!is_refusal) {
        upload->stage = UPLOAD_CHECKING;
        if (retry_after_failure(&upload->retry, true, &pause))
            pause_for(upload, pause);
        else
            set_pending_status(upload, 503);
    } else if (upload->is_in_doubt && !upload->has_rechecked) {
        upload->has_rechecked = true;
        upload->stage = UPLOAD_CHECKING;
    } else {
        json_t *error = upload->outcome.json = json_parse_object(call->reply.data, call->reply.size);
        upload_end(upload, call->status,
                   json_member_text(json_object_get(error, "error"), "message") ?: "GCS has refused the object.");
    }
}

static void judge_withdrawal(ParallelUpload *upload, const BufferedRequest *call)
{
    if (call->status < 300)
        upload_end(upload, 499, CANCELLED);
    else if (call->status == 404)
        upload->stage = UPLOAD_CONFIRMING;
    else
        upload_end(upload, 410, OUTCOME_UNKNOWN);
}

/* The staged object is gone. Size and CRC32C alone would not show that the compose took it: a job may save the same
 * bytes twice, and all files that end in their own CRC32C have the same one. */
static void judge_confirmation(ParallelUpload *upload, const BufferedRequest *call)
{
    json_auto_t *resource = resource_in(call);
    uint64_t generation = generation_in(call);
    bool can_tell = generation != GENERATION_UNKNOWN && upload->old_generation != GENERATION_UNKNOWN;

    if (can_tell && generation == upload->old_generation && upload->is_withdrawn)
        upload_end(upload, 499, CANCELLED);
    else if (can_tell && generation == upload->old_generation)
        upload_end(upload, 410, "The object is not in GCS, and its parts have been deleted. " START_AGAIN);
    else if (!can_tell || !plan_could_have_made(&upload->plan, resource) || !end_as_committed(upload, call))
        upload_end(upload, 410, OUTCOME_UNKNOWN);
}

static void judge_cleaning(ParallelUpload *upload, const BufferedRequest *call)
{
    bool is_absent = call->status == 404 || (call->status == 409 && upload->stage == UPLOAD_ABORTING);

    if (is_passing_failure(call)) {
        if (wait_for_gcs(upload))
            return;
        journal_close(upload); /* The next start tries again. */
    }
    upload->may_be_completing &= is_absent;
    if (upload->stage == UPLOAD_DELETING && upload->may_be_completing && wait_for_gcs(upload)) {
        upload->stage = UPLOAD_ABORTING; /* The staged object may yet appear. */
        return;
    }
    if (call->status / 100 != 2 && !is_absent)
        log_warning_limited("cannot remove what the upload of gs://%s has staged as " STAGING_PREFIX "*: status %d",
                            upload->plan.key, call->status);
    upload->stage++;
}

static void judge(ParallelUpload *upload, const BufferedRequest *call)
{
    if (upload->stage == UPLOAD_PROBING && call->status == 404)
        upload->stage = UPLOAD_STARTING;
    else if (upload->stage == UPLOAD_PROBING)
        decline(upload, "GCS does not confirm that a staged object could be deleted");
    else if (upload->stage == UPLOAD_STARTING)
        judge_start(upload, call);
    else if (upload->stage == UPLOAD_COMPOSING)
        judge_compose(upload, call);
    else if (upload->stage == UPLOAD_COMPLETING)
        judge_completion(upload, call);
    else if (upload_has_ended(upload))
        judge_cleaning(upload, call);
    else if (call->status == 401 && !call->may_become_daemon)
        ask_for_token(upload);
    else if (is_passing_failure(call))
        report_failure(upload, upload->sent_for_handle, 503);
    else if (upload->stage == UPLOAD_CHECKING)
        judge_check(upload, call);
    else if (upload->stage == UPLOAD_LOOKING)
        judge_look(upload, call);
    else if (upload->stage == UPLOAD_WITHDRAWING)
        judge_withdrawal(upload, call);
    else
        judge_confirmation(upload, call);
}

static void on_step_done(BufferedRequest *call)
{
    ParallelUpload *upload = CONTAINER_OF(call, ParallelUpload, call);
    LOCK_SCOPE(&upload->lock);

    judge(upload, call);
    buffered_request_clear(call);
    buffer_clear(&upload->body);
    upload_advance(upload);
}

static void list_parts(const ParallelUpload *upload, Buffer *body)
{
    buffer_append_text(body, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < upload->part_count; i++) {
        buffer_printf(body, "<Part><PartNumber>%zu</PartNumber><ETag>", i + 1);
        for (const char *c = json_string_value(json_array_get(upload->etags, i)) ?: ""; *c; c++)
            if (*c == '&' || *c == '<')
                buffer_printf(body, "&#%d;", *c);
            else
                buffer_append_char(body, *c);
        buffer_append_text(body, "</ETag></Part>");
    }
    buffer_append_text(body, "</CompleteMultipartUpload>");
}

/* Returns the method. */
static const char *describe_step(ParallelUpload *upload, BufferedRequest *call)
{
    switch (upload->stage) {
    case UPLOAD_STARTING:
        address_staged(upload, call);
        buffer_append_text(&call->target, "?uploads");
        return "POST";
    case UPLOAD_COMPLETING:
        address_multipart(upload, call);
        list_parts(upload, &upload->body);
        call->is_slow = true;
        headers_add(&call->headers, "Content-Type", "application/xml");
        return "POST";
    case UPLOAD_CHECKING:
        address_staged(upload, call);
        return "HEAD";
    case UPLOAD_COMPOSING: {
        _cleanup_free_ char *name = staged_name(upload);

        plan_describe_compose(&upload->plan, name, upload->staged_generation, &call->target, &upload->body);
        headers_add(&call->headers, "Content-Type", JSON_CONTENT_TYPE);
        begin_write(upload);
        return "POST";
    }
    case UPLOAD_LOOKING:
    case UPLOAD_CONFIRMING:
        plan_append_path(&upload->plan, &call->target);
        call->is_repeatable = true;
        return "GET";
    case UPLOAD_WITHDRAWING:
        address_staged(upload, call); /* By name alone: under versioning, its generation outlives a compose. */
        return "DELETE";
    case UPLOAD_ABORTING:
        address_multipart(upload, call);
        return "DELETE";
    default:
        address_staged(upload, call);
        /* Otherwise a bucket with versioning would keep it. */
        if (upload->staged_generation != 0)
            buffer_printf(&call->target, "?generation=%" PRIu64, upload->staged_generation);
        return "DELETE";
    }
}

static void send_step(ParallelUpload *upload)
{
    const char *method = describe_step(upload, &upload->call);

    upload->body_piece = (Slice){upload->body.data, upload->body.size};
    upload->call.body = &upload->body_piece;
    upload->call.body_pieces = 1;
    upload->sent_for_handle = upload->handle_number;
    send_request(upload, &upload->call, method, on_step_done);
}

/* Returns false, and arranges what follows, if the memory is not there yet. */
static bool get_admitted(ParallelUpload *upload)
{
    if (parts_admit(upload))
        return true;
    if (upload->is_admitted && clock_now() - upload->touched_at < MEMORY_PATIENCE)
        pause_for(upload, MEMORY_POLL);
    else if (upload->is_parked)
        set_pending_status(upload, 503);
    else
        decline(upload, "no memory is free for its parts; raise the memory setting");
    return false;
}

/* Takes as many parts back into memory as there is room for. The others follow as these are sent. */
static void unpark(ParallelUpload *upload)
{
    for (StagedPart *part; upload->unparked_count < upload->parked_count && (part = parts_obtain(upload));) {
        TAILQ_INSERT_TAIL(&upload->full, part, link);
        if (journal_read_part(upload, part) < 0) {
            log_warning_limited("the saved parts of gs://%s are damaged", upload->plan.key);
            upload_end(upload, 410, "The parts that gcscache had saved are damaged. " START_AGAIN);
            return;
        }
        if (part->size < upload->part_size && !upload->is_sealed) {
            TAILQ_REMOVE(&upload->full, part, link);
            upload->filling = part;
        }
    }
    if (upload->unparked_count == upload->parked_count) {
        journal_forget_parked(upload);
        upload_wake_handle(upload);
    }
}

static void send_parts(ParallelUpload *upload)
{
    StagedPart *part;

    TAILQ_FOREACH (part, &upload->full, link)
        if (!buffered_request_is_under_way(&part->call))
            send_part(upload, part);
    if (!TAILQ_EMPTY(&upload->full))
        return;
    parts_trim(upload);
    if (upload->is_sealed && !upload->is_parked) {
        parts_release(upload);
        upload->stage = UPLOAD_COMPLETING;
    }
}

static void make_progress(ParallelUpload *upload)
{
    if (upload->stage == UPLOAD_ADMITTING && get_admitted(upload))
        upload->stage = UPLOAD_PROBING;
    if (upload->is_parked && (upload->stage > UPLOAD_RECEIVING || get_admitted(upload)))
        unpark(upload);
    if (upload->stage == UPLOAD_RECEIVING)
        send_parts(upload);
}

/* A 499 tells a session's client that nothing was committed, so it has to wait until that is known. Meanwhile the
 * session stays open: GCS may fail, and the client ask again. */
static void heed_cancellation(ParallelUpload *upload)
{
    if (!upload->is_in_doubt || !upload->plan.is_resumable || upload->cancellation.status != 499) {
        upload_end(upload, upload->cancellation.status, upload->cancellation.message);
        return;
    }
    upload->cancellation = (Refusal){0};
    upload->pending_status = 0;
    upload->is_withdrawn = true;
    upload->stage = MAX(upload->stage, UPLOAD_WITHDRAWING);
}

void upload_advance(ParallelUpload *upload)
{
    if (buffered_request_is_under_way(&upload->call) || timer_is_running(&upload->pause))
        return;

    if (!upload_has_ended(upload) && upload->cancellation.status != 0)
        heed_cancellation(upload);
    if (!upload_has_ended(upload)) {
        if (upload->pending_status != 0 || upload->uploader->is_halted || (upload->is_parked && !upload->handle))
            return;
        make_progress(upload);
    }

    if (upload->stage == UPLOAD_CLEAN)
        journal_remove(upload);
    else if (upload->stage != UPLOAD_ADMITTING && upload->stage != UPLOAD_RECEIVING)
        send_step(upload);
}
