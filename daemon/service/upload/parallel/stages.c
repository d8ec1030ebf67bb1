#include "daemon/service/upload/parallel/stages.h"

#include <inttypes.h>

#include "base/checksum.h"
#include "base/log.h"
#include "base/metrics.h"
#include "daemon/service/upload/parallel/journal.h"
#include "protocol/resource.h"
#include "protocol/url.h"

#define STAGING_PREFIX ".gcscache-upload-"
#define STAGING_DIGITS 16      /* No more: in records of version 0.1, the whole id is the session's credential. */
#define WAIT_MAX (30 * MINUTE) /* Google says that completing an upload can take several minutes. */
#define DELAY_MIN (50 * MILLISECOND)
#define DELAY_MAX (10 * SECOND)
#define DAMAGED_TRIES_MAX 3

#define OUTCOME_UNKNOWN \
    "A reply from GCS was lost, and gcscache cannot tell whether the object was committed. " START_AGAIN

UploadStage upload_end(ParallelUpload *upload, int status, const char *message)
{
    upload_assert_owned(upload);
    assert(!upload_has_ended(upload));
    journal_forget_parked(upload);
    parts_release(&upload->parts);
    upload->stage = !upload->multipart_id                      ? STAGE_CLEAN
                    : upload_group(upload) == GROUP_COMMITTING ? STAGE_DELETING
                                                               : STAGE_ABORTING;
    upload->outcome.status = status;
    upload->outcome.message = xstrdup(message);
    upload->touched_at = clock_now();
    upload->waiting_since = 0;

    if (status == 0) {
        upload->session->parallel = NULL;
    } else if (status != 200 || !upload->handle) {
        upload_end_write(upload, NULL); /* Only a worker can hand the bytes to the cache. */
        session_publish(upload->session, NULL);
    }
    upload_wake_handle(upload);
    return upload->stage;
}

UploadStage upload_decline(ParallelUpload *upload, const char *cause)
{
    assert(upload_group(upload) == GROUP_OPENING);
    log_warning_limited("uploading gs://%s in one stream: %s", upload->plan.key, cause);
    return upload_end(upload, 0, cause);
}

static UploadStage end_as_refused(ParallelUpload *upload, const BufferedRequest *call)
{
    _cleanup_free_ char *code = xml_error_code(call->reply.data ?: "", call->reply.size);
    _cleanup_free_ char *message =
        xasprintf("GCS answered %d (%s) to a step of a parallel upload. " START_AGAIN, call->status, code ?: "no code");

    log_warning_limited("uploading gs://%s: %s", upload->plan.key, message);
    return upload_end(upload, call->status >= 400 && call->status != 404 ? call->status : 410, message);
}

static bool is_passing_failure(const BufferedRequest *call)
{
    return call->status == 0 || call->status == 401 || status_is_transient(call->status);
}

/* Has the client ask again. If it has done so since the request was sent, it is owed new tries instead. */
static UploadStage report_failure(ParallelUpload *upload, const BufferedRequest *call, unsigned sent_for_handle)
{
    bool needs_token = call->status == 401 && !call->may_become_daemon && upload->plan.authorization;

    if (sent_for_handle == upload->handle_number) {
        upload->pending_status = needs_token ? 401 : 503;
        upload_wake_handle(upload);
    }
    return upload->stage;
}

/* Delays the next request, by more the longer it has waited. Returns false if it is time to give up. */
static bool wait_for_gcs(ParallelUpload *upload)
{
    nsec_t now = clock_now();

    upload->waiting_since = upload->waiting_since ?: now;
    if (now - upload->waiting_since > WAIT_MAX)
        return false;
    upload->delay = CLAMP((now - upload->waiting_since) / 2, DELAY_MIN, DELAY_MAX);
    return true;
}

/* A number of 0, which is the first object's, prints as nothing. */
static char *staged_name(const ParallelUpload *upload, size_t number)
{
    return xasprintf(STAGING_PREFIX "%.*s%s%.0zu", STAGING_DIGITS, upload->id + strlen(UPLOAD_ID_PREFIX),
                     number > 0 ? "-" : "", number);
}

/* The daemon's token may take over, since what is staged has no effect until the compose, which uses the client's. */
static void describe_staged(ParallelUpload *upload, BufferedRequest *call)
{
    _cleanup_free_ char *name = staged_name(upload, upload->earlier.count + (upload->stage == STAGE_CONTINUING));

    call->is_repeatable = true;
    call->may_become_daemon = upload_group(upload) != GROUP_OPENING;
    buffer_printf(&call->target, "/%.*s/%s", plan_bucket_length(&upload->plan), upload->plan.key, name);
}

static void describe_multipart(ParallelUpload *upload, BufferedRequest *call)
{
    describe_staged(upload, call);
    buffer_append_text(&call->target, "?uploadId=");
    url_append_encoded(&call->target, upload->multipart_id);
}

/* Names the generation, which a bucket with versioning would keep otherwise. */
static void describe_deletion(ParallelUpload *upload, BufferedRequest *call)
{
    describe_staged(upload, call);
    if (upload->staged_generation != 0)
        buffer_printf(&call->target, "?generation=%" PRIu64, upload->staged_generation);
}

static UploadStage judge_probe(ParallelUpload *upload, const BufferedRequest *call)
{
    return call->status == 404 ? STAGE_STARTING
                               : upload_decline(upload, "GCS does not confirm that a staged object could be deleted");
}

static void describe_start(ParallelUpload *upload, BufferedRequest *call)
{
    describe_staged(upload, call);
    buffer_append_text(&call->target, "?uploads");
}

static UploadStage begin_receiving(ParallelUpload *upload)
{
    metric_count(uploads_parallel_total);
    upload_wake_handle(upload);
    return STAGE_RECEIVING;
}

static char *multipart_id_in(const BufferedRequest *call)
{
    if (call->status != 200)
        return NULL;
    return upload_id_from_reply(UPLOAD_OPEN_PARTS, &call->reply_headers, call->reply.data ?: "", call->reply.size);
}

static UploadStage judge_start(ParallelUpload *upload, const BufferedRequest *call)
{
    upload->multipart_id = multipart_id_in(call);
    if (!upload->multipart_id)
        return upload_decline(upload, "GCS does not take a multipart upload to the bucket's root");

    int r = journal_create(upload);
    if (r < 0) {
        _cleanup_free_ char *cause = xasprintf("cannot write to state-dir: %s", strerror(-r));
        return upload_decline(upload, cause);
    }
    return upload->gcs_session ? STAGE_TAKING_OVER : begin_receiving(upload);
}

/* Once the daemon has forgotten the upload, a late request goes to GCS. It must fail there: an empty session would
 * answer 308, which some clients take for success at the end of a file. */
static void describe_takeover(ParallelUpload *upload, BufferedRequest *call)
{
    buffer_append_text(&call->target, upload->gcs_session);
    headers_add(&call->headers, "Content-Length", "0");
    call->is_repeatable = call->may_become_daemon = true;
}

static UploadStage judge_takeover(ParallelUpload *upload, const BufferedRequest *call)
{
    return call->status == 499 || call->status == 204 ? begin_receiving(upload)
                                                      : upload_decline(upload, "GCS does not cancel its session");
}

void stage_describe_part(ParallelUpload *upload, StagedPart *part)
{
    BufferedRequest *call = &part->call;

    buffered_request_clear(call);
    describe_multipart(upload, call);
    buffer_printf(&call->target, "&partNumber=%" PRIu32, part->number);
    call->method = "PUT";
    call->body = part->pieces;
    call->body_pieces = DIV_ROUND_UP(part->size, SCRATCH_BYTES);
    for (size_t i = 0; i < call->body_pieces; i++)
        part->pieces[i] = (Slice){part->scratches[i].data, MIN(SCRATCH_BYTES, part->size - i * SCRATCH_BYTES)};
    part->upload = upload;
    part->sent_for_handle = upload->handle_number;
}

static bool arrived_damaged(const StagedPart *part)
{
    uint32_t crc;

    return object_headers_crc32c(&part->call.reply_headers, &crc) && crc != part->crc;
}

void stage_judge_part(ParallelUpload *upload, StagedPart *part)
{
    const BufferedRequest *call = &part->call;
    json_auto_t *etag = json_string(headers_get(&call->reply_headers, "ETag"));

    if (is_passing_failure(call)) {
        report_failure(upload, call, part->sent_for_handle);
    } else if (call->status != 200 || !etag) {
        end_as_refused(upload, call);
    } else if (arrived_damaged(part)) {
        metric_count(upstream_checksum_errors_total);
        if (++part->damaged_tries >= DAMAGED_TRIES_MAX)
            report_failure(upload, call, part->sent_for_handle);
    } else {
        metric_count(upload_parts_total);
        json_array_set(upload->etags, part->number - 1, etag);
        TAILQ_REMOVE(&upload->parts.full, part, link);
        parts_recycle(&upload->parts, part);
        if (!upload->is_sealed)
            upload_wake_handle(upload);
    }
}

static void describe_completion(ParallelUpload *upload, BufferedRequest *call)
{
    Buffer *body = &upload->body;

    describe_multipart(upload, call);
    call->is_slow = true;
    headers_add(&call->headers, "Content-Type", "application/xml");
    buffer_append_text(body, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < json_array_size(upload->etags); i++) {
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

/* While GCS is at work on one completion, it may answer a repeat with 404 or 409. The staged object tells. */
static UploadStage judge_completion(ParallelUpload *upload, const BufferedRequest *call)
{
    upload->may_be_completing |= call->retry.failures > 0 || call->status == 0 || call->status == 409;
    if (is_passing_failure(call))
        return report_failure(upload, call, upload->sent_for_handle);
    if (call->status == 200 || call->status == 404 || call->status == 409)
        return STAGE_CHECKING;
    return end_as_refused(upload, call);
}

static bool completes_the_bytes(const ParallelUpload *upload, const ObjectFacts *staged)
{
    return upload->earlier.size + staged->size == upload->session->size && staged->has_crc32c &&
           (crc32c_shift(upload->earlier.crc, staged->size) ^ staged->crc32c) == upload->crc;
}

static UploadStage judge_check(ParallelUpload *upload, const BufferedRequest *call)
{
    ObjectReply staged;

    if (call->status == 404 && upload->session->is_in_doubt)
        return STAGE_CONFIRMING; /* A compose has deleted it, or else somebody has. */
    if (call->status == 404 && upload->may_be_completing && wait_for_gcs(upload))
        return STAGE_COMPLETING;
    if (call->status != 200)
        return end_as_refused(upload, call);

    if (upload->may_be_completing)
        upload->waiting_since = 0;
    upload->may_be_completing = false;
    if (object_reply_parse(200, &call->reply_headers, &staged) < 0 || !completes_the_bytes(upload, &staged.facts)) {
        metric_count(upstream_checksum_errors_total);
        log_warning_limited("uploading gs://%s: the parts do not add up to the bytes received", upload->plan.key);
        return upload_end(upload, 410, "The parts that GCS holds do not add up to the bytes received. " START_AGAIN);
    }
    upload->staged_generation = staged.facts.generation;
    if (!upload->is_sealed)
        return STAGE_RESIZING;
    return upload->session->is_in_doubt ? STAGE_COMPOSING : STAGE_LOOKING;
}

static UploadStage judge_continuation(ParallelUpload *upload, const BufferedRequest *call)
{
    char *multipart_id = multipart_id_in(call);
    EarlierObjects *earlier = &upload->earlier;

    if (!multipart_id)
        return end_as_refused(upload, call);
    free(upload->multipart_id);
    upload->multipart_id = multipart_id;
    earlier->generations[earlier->count++] = upload->staged_generation;
    earlier->size = upload->session->size;
    earlier->crc = upload->crc;
    upload->staged_generation = 0;
    json_array_clear(upload->etags);

    if (journal_update(upload) < 0)
        return upload_end(upload, 410, "gcscache cannot write to its state-dir. " START_AGAIN);
    upload_wake_handle(upload);
    return STAGE_RECEIVING;
}

static void describe_real_name(ParallelUpload *upload, BufferedRequest *call)
{
    plan_append_path(&upload->plan, &call->target);
    call->is_repeatable = true;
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
static UploadStage judge_look(ParallelUpload *upload, const BufferedRequest *call)
{
    upload->old_generation = generation_in(call);
    return STAGE_COMPOSING;
}

static void describe_compose(ParallelUpload *upload, BufferedRequest *call)
{
    const EarlierObjects *earlier = &upload->earlier;
    json_auto_t *sources = json_array();

    for (size_t i = 0; i <= earlier->count; i++) {
        _cleanup_free_ char *name = staged_name(upload, i);

        plan_add_source(sources, name, i < earlier->count ? earlier->generations[i] : upload->staged_generation);
    }
    plan_describe_compose(&upload->plan, sources, &call->target, &upload->body);
    headers_add(&call->headers, "Content-Type", JSON_CONTENT_TYPE);
    session_begin_write(upload->session, upload->uploader->service->cache);
}

/* Returns false, and notes nothing, unless the reply describes an object with the upload's bytes. */
static bool note_commit(ParallelUpload *upload, const BufferedRequest *call)
{
    json_auto_t *resource = resource_in(call);
    ResourceFacts facts;

    if (!resource || resource_from_json(resource, false, &facts, NULL) < 0 ||
        facts.object.size != upload->session->size || !facts.object.has_crc32c || facts.object.crc32c != upload->crc)
        return false;

    session_begin_write(upload->session, upload->uploader->service->cache);
    upload->session->committed = facts.object;
    upload->outcome.json = json_incref(resource);
    return true;
}

static UploadStage judge_compose(ParallelUpload *upload, const BufferedRequest *call)
{
    if (note_commit(upload, call))
        return upload_end(upload, 200, "");

    bool is_refusal = call->status >= 400 && !status_is_transient(call->status);
    bool is_in_doubt = upload->session->is_in_doubt |= !is_refusal;
    upload_end_write(upload, NULL);

    if (call->status == 401)
        return report_failure(upload, call, upload->sent_for_handle);
    if (call->status == 200)
        return STAGE_CONFIRMING; /* Composing again would only commit the object again. */
    if (!is_refusal) {
        /* The next stage looks whether the compose took effect, which makes it safe to repeat. */
        TryResult failure = {-EIO, &(TransferState){0}, REPEATABLE_ALWAYS, .is_awaited = true};

        if (!retry_is_due(&upload->retry, &failure, &upload->delay))
            report_failure(upload, call, upload->handle_number);
        return STAGE_CHECKING;
    }

    /* The refusal may be the work of an earlier compose, which is still under way or has succeeded. */
    if (is_in_doubt && (call->status == 404 || call->status == 409) && wait_for_gcs(upload))
        return STAGE_CHECKING;
    if (is_in_doubt && !upload->has_rechecked) {
        upload->has_rechecked = true;
        return STAGE_CHECKING;
    }

    json_t *error = upload->outcome.json = json_parse_object(call->reply.data, call->reply.size);
    return upload_end(upload, call->status,
                      json_member_text(json_object_get(error, "error"), "message") ?: "GCS has refused the object.");
}

/* The request names no generation: under versioning, that may outlive a compose. */
static UploadStage judge_withdrawal(ParallelUpload *upload, const BufferedRequest *call)
{
    if (call->status == 404)
        return STAGE_CONFIRMING;
    return call->status < 300 ? upload_end(upload, 499, CANCELLED) : upload_end(upload, 410, OUTCOME_UNKNOWN);
}

/* Success takes a new generation that the plan could have made. Size and CRC32C alone would not do: a job may save the
 * same bytes twice, and all files that end in their own CRC32C have the same one. */
static UploadStage judge_confirmation(ParallelUpload *upload, const BufferedRequest *call)
{
    json_auto_t *resource = resource_in(call);
    uint64_t generation = generation_in(call);
    bool can_tell = generation != GENERATION_UNKNOWN && upload->old_generation != GENERATION_UNKNOWN;

    if (can_tell && generation == upload->old_generation && upload->is_withdrawn)
        return upload_end(upload, 499, CANCELLED);
    if (can_tell && generation == upload->old_generation)
        return upload_end(upload, 410, "The object is not in GCS, and its parts have been deleted. " START_AGAIN);
    if (can_tell && plan_could_have_made(&upload->plan, resource) && note_commit(upload, call))
        return upload_end(upload, 200, "");
    return upload_end(upload, 410, OUTCOME_UNKNOWN);
}

static UploadStage judge_cleaning(ParallelUpload *upload, const BufferedRequest *call)
{
    bool is_abort = upload->stage == STAGE_ABORTING;
    bool found_nothing = call->status == 404 || (call->status == 409 && is_abort);

    if (is_passing_failure(call) && wait_for_gcs(upload))
        return upload->stage;
    if (is_passing_failure(call))
        journal_close(upload, false);
    if (call->status / 100 != 2 && !found_nothing)
        log_warning_limited("cannot remove what the upload of gs://%s has staged as " STAGING_PREFIX "*: status %d",
                            upload->plan.key, call->status);

    /* While a completion may be under way, the staged object may yet appear. */
    upload->may_be_completing &= found_nothing;
    if (is_abort)
        return STAGE_DELETING;
    if (upload->may_be_completing && wait_for_gcs(upload))
        return STAGE_ABORTING;
    if (upload->earlier.count == 0)
        return STAGE_CLEAN;
    upload->may_be_completing = false;
    upload->staged_generation = upload->earlier.generations[--upload->earlier.count];
    return STAGE_DELETING;
}

static const struct Stage {
    StageGroup group;
    const char *method; /* NULL if it has no request of its own. */
    void (*describe)(ParallelUpload *upload, BufferedRequest *call);
    UploadStage (*judge)(ParallelUpload *upload, const BufferedRequest *call);
    bool
        judges_failures; /* Otherwise a passing failure is reported, and the client's next request repeats the stage. */
} stages[] = {
    [STAGE_ADMITTING] = {.group = GROUP_OPENING},
    [STAGE_PROBING] = {GROUP_OPENING, "DELETE", describe_staged, judge_probe, true},
    [STAGE_STARTING] = {GROUP_OPENING, "POST", describe_start, judge_start, true},
    [STAGE_TAKING_OVER] = {GROUP_OPENING, "DELETE", describe_takeover, judge_takeover, false},
    [STAGE_RECEIVING] = {.group = GROUP_STAGING},
    [STAGE_COMPLETING] = {GROUP_STAGING, "POST", describe_completion, judge_completion, true},
    [STAGE_CHECKING] = {GROUP_STAGING, "HEAD", describe_staged, judge_check, false},
    [STAGE_RESIZING] = {.group = GROUP_STAGING},
    [STAGE_CONTINUING] = {GROUP_STAGING, "POST", describe_start, judge_continuation, false},
    [STAGE_LOOKING] = {GROUP_COMMITTING, "GET", describe_real_name, judge_look, false},
    [STAGE_COMPOSING] = {GROUP_COMMITTING, "POST", describe_compose, judge_compose, true},
    [STAGE_WITHDRAWING] = {GROUP_COMMITTING, "DELETE", describe_staged, judge_withdrawal, false},
    [STAGE_CONFIRMING] = {GROUP_COMMITTING, "GET", describe_real_name, judge_confirmation, false},
    [STAGE_ABORTING] = {GROUP_CLEANING, "DELETE", describe_multipart, judge_cleaning, true},
    [STAGE_DELETING] = {GROUP_CLEANING, "DELETE", describe_deletion, judge_cleaning, true},
    [STAGE_CLEAN] = {.group = GROUP_CLEANING},
};

StageGroup upload_group(const ParallelUpload *upload)
{
    return stages[upload->stage].group;
}

bool stage_describe(ParallelUpload *upload)
{
    const struct Stage *stage = &stages[upload->stage];
    BufferedRequest *call = &upload->call;

    if (!stage->method)
        return false;
    stage->describe(upload, call);
    upload->body_piece = (Slice){upload->body.data, upload->body.size};
    upload->sent_for_handle = upload->handle_number;
    call->method = stage->method;
    call->body = &upload->body_piece;
    call->body_pieces = 1;
    return true;
}

void stage_judge(ParallelUpload *upload)
{
    const struct Stage *stage = &stages[upload->stage];

    upload->delay = 0;
    if (!stage->judges_failures && is_passing_failure(&upload->call))
        report_failure(upload, &upload->call, upload->sent_for_handle);
    else
        upload->stage = stage->judge(upload, &upload->call);
}
