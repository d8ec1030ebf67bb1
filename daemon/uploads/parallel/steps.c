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
#define MOST_DAMAGED_TRIES 3

#define START_AGAIN "Start the upload again."
#define OUTCOME_UNKNOWN \
    "A reply from GCS was lost, and gcscache cannot tell whether the object was committed. " START_AGAIN

static char *staged_name(const ParallelUpload *upload)
{
    return xasprintf(STAGING_PREFIX "%.*s", STAGING_DIGITS, upload->id + strlen(UPLOAD_ID_PREFIX));
}

static bool is_passing_failure(const Errand *errand)
{
    return errand->status == 0 || errand->status == 401 || status_is_transient(errand->status);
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

static void set_back(ParallelUpload *upload, int status)
{
    upload->setback = status;
    upload_wake_visit(upload);
}

/* A client that has asked again since the errand was sent is owed new tries, and not the failure of the old ones. */
static void report_failure(ParallelUpload *upload, unsigned sent_in_visit, int status)
{
    if (sent_in_visit == upload->visit_count)
        set_back(upload, status);
}

static void ask_for_token(ParallelUpload *upload)
{
    report_failure(upload, upload->sent_in_visit, upload->authorization ? 401 : 503);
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
    if (status != 200 || !upload->visit) {
        upload_end_write(upload, NULL);
        upload->intake = intake_free(upload->intake);
    }
    upload_wake_visit(upload);
}

static void decline(ParallelUpload *upload, const char *cause)
{
    log_warning_limited("uploading gs://%s in one stream: %s", upload->plan.key, cause);
    upload_end(upload, 0, cause);
}

static void end_as_refused(ParallelUpload *upload, const Errand *errand)
{
    _cleanup_free_ char *code = xml_error_code(errand->reply.data ?: "", errand->reply.size);
    _cleanup_free_ char *message = xasprintf("GCS answered %d (%s) to a step of a parallel upload. " START_AGAIN,
                                             errand->status, code ?: "no code");

    log_warning_limited("uploading gs://%s: %s", upload->plan.key, message);
    upload_end(upload, errand->status >= 400 && errand->status != 404 ? errand->status : 410, message);
}

static void send_errand(ParallelUpload *upload, Errand *errand, const char *method, void (*done)(Errand *errand))
{
    errand->method = method;
    errand->done = done;
    errand->authorization = upload->authorization;
    if (upload->plan.project)
        headers_add(&errand->headers, "x-goog-user-project", upload->plan.project);
    errand_start(errand, upload->uploader->upstream);
}

/* What is staged has no effect until the compose, which GCS judges under the client's own token. */
static void address_staged(const ParallelUpload *upload, Errand *errand)
{
    _cleanup_free_ char *name = staged_name(upload);

    errand->is_repeatable = true;
    errand->may_become_daemon = upload->stage >= UPLOAD_RECEIVING;
    buffer_printf(&errand->target, "/%.*s/%s", plan_bucket_length(&upload->plan), upload->plan.key, name);
}

static void address_multipart(const ParallelUpload *upload, Errand *errand)
{
    address_staged(upload, errand);
    buffer_append_text(&errand->target, "?uploadId=");
    url_append_encoded(&errand->target, upload->multipart_id);
}

static bool arrived_damaged(const StagedPart *part)
{
    const Headers *headers = &part->errand.reply_headers;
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

static void on_part_done(Errand *errand)
{
    StagedPart *part = CONTAINER_OF(errand, StagedPart, errand);
    ParallelUpload *upload = part->upload;
    LOCK_SCOPE(&upload->lock);
    json_auto_t *etag = json_string(headers_get(&errand->reply_headers, "ETag"));

    if (is_passing_failure(errand)) {
        report_failure(upload, part->sent_in_visit, 503);
    } else if (errand->status != 200 || !etag) {
        end_as_refused(upload, errand);
    } else if (arrived_damaged(part)) {
        metric_count(upstream_checksum_errors_total);
        if (++part->damaged_tries >= MOST_DAMAGED_TRIES)
            report_failure(upload, part->sent_in_visit, 503);
    } else {
        metric_count(upload_parts_total);
        json_array_set(upload->etags, part->number - 1, etag);
        TAILQ_REMOVE(&upload->full, part, link);
        parts_recycle(upload, part);
        if (!upload->is_sealed)
            upload_wake_visit(upload);
    }
    upload_advance(upload);
}

static void send_part(ParallelUpload *upload, StagedPart *part)
{
    Errand *errand = &part->errand;

    errand_clear(errand);
    address_multipart(upload, errand);
    buffer_printf(&errand->target, "&partNumber=%" PRIu32, part->number);
    errand->body = part->pieces;
    errand->body_pieces = DIV_ROUND_UP(part->size, SCRATCH_BYTES);
    for (size_t i = 0; i < errand->body_pieces; i++)
        part->pieces[i] = (Slice){part->scratches[i].data, MIN(SCRATCH_BYTES, part->size - i * SCRATCH_BYTES)};
    part->sent_in_visit = upload->visit_count;
    send_errand(upload, errand, "PUT", on_part_done);
}

static void judge_start(ParallelUpload *upload, const Errand *errand)
{
    if (errand->status == 200)
        upload->multipart_id = upload_id_from_reply(UPLOAD_OPEN_PARTS, &errand->reply_headers, errand->reply.data ?: "",
                                                    errand->reply.size);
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
    upload_wake_visit(upload);
}

/* While GCS is at work on one completion, it may answer a repeat with 404 or 409. The staged object tells. */
static void judge_completion(ParallelUpload *upload, const Errand *errand)
{
    upload->may_be_completing |= errand->retry.failures > 0 || errand->status == 0 || errand->status == 409;
    if (is_passing_failure(errand))
        report_failure(upload, upload->sent_in_visit, 503);
    else if (errand->status == 200 || errand->status == 404 || errand->status == 409)
        upload->stage = UPLOAD_CHECKING;
    else
        end_as_refused(upload, errand);
}

static void judge_check(ParallelUpload *upload, const Errand *errand)
{
    ObjectReply staged;

    if (errand->status == 200) {
        upload->waiting_since = upload->may_be_completing ? 0 : upload->waiting_since;
        upload->may_be_completing = false;
    }
    if (errand->status == 404 && upload->is_in_doubt) {
        upload->stage = UPLOAD_CONFIRMING; /* A compose has deleted it, or else somebody has. */
    } else if (errand->status == 404 && upload->may_be_completing && wait_for_gcs(upload)) {
        upload->stage = UPLOAD_COMPLETING;
    } else if (errand->status != 200) {
        end_as_refused(upload, errand);
    } else if (object_reply_parse(200, &errand->reply_headers, &staged) < 0 || staged.facts.size != upload->size ||
               !staged.facts.has_crc32c || staged.facts.crc32c != upload->crc) {
        metric_count(upstream_checksum_errors_total);
        log_warning_limited("uploading gs://%s: the parts do not add up to the bytes received", upload->plan.key);
        upload_end(upload, 410, "The parts that GCS holds do not add up to the bytes received. " START_AGAIN);
    } else {
        upload->staged_generation = staged.facts.generation;
        upload->stage = upload->is_in_doubt ? UPLOAD_COMPOSING : UPLOAD_LOOKING;
    }
}

static json_t *resource_in(const Errand *errand)
{
    return errand->status == 200 ? json_parse_object(errand->reply.data, errand->reply.size) : NULL;
}

static uint64_t generation_in(const Errand *errand)
{
    json_auto_t *resource = resource_in(errand);
    uint64_t generation;

    if (errand->status == 404)
        return 0;
    return parse_u64(json_member_text(resource, "generation"), &generation) ? generation : GENERATION_UNKNOWN;
}

/* An identity may write what it may not read, so a refusal does not end the upload. */
static void judge_look(ParallelUpload *upload, const Errand *errand)
{
    upload->old_generation = generation_in(errand);
    upload->stage = UPLOAD_COMPOSING;
}

static void begin_write(ParallelUpload *upload)
{
    if (!upload->is_writing)
        cache_write_begin(upload->uploader->service->cache, upload->plan.key, false);
    upload->is_writing = true;
}

/* Returns false unless the reply describes an object with the upload's bytes. */
static bool end_as_committed(ParallelUpload *upload, const Errand *errand)
{
    json_auto_t *resource = resource_in(errand);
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

static void judge_compose(ParallelUpload *upload, const Errand *errand)
{
    nsec_t pause;

    if (end_as_committed(upload, errand))
        return;

    bool is_refusal = errand->status >= 400 && !status_is_transient(errand->status);
    upload->is_in_doubt |= !is_refusal;
    upload_end_write(upload, NULL);

    if (errand->status == 401) {
        ask_for_token(upload);
    } else if (errand->status == 200) {
        upload->stage = UPLOAD_CONFIRMING; /* Composing again would only commit the object again. */
    } else if (upload->is_in_doubt && (errand->status == 404 || errand->status == 409) && wait_for_gcs(upload)) {
        upload->stage = UPLOAD_CHECKING; /* The earlier compose may still be under way. */
    } else if (!is_refusal) {
        upload->stage = UPLOAD_CHECKING;
        if (retry_after_failure(&upload->retry, true, &pause))
            pause_for(upload, pause);
        else
            set_back(upload, 503);
    } else if (upload->is_in_doubt && !upload->has_rechecked) {
        upload->has_rechecked = true;
        upload->stage = UPLOAD_CHECKING;
    } else {
        json_t *error = upload->outcome.json = json_parse_object(errand->reply.data, errand->reply.size);
        upload_end(upload, errand->status,
                   json_member_text(json_object_get(error, "error"), "message") ?: "GCS has refused the object.");
    }
}

static void judge_withdrawal(ParallelUpload *upload, const Errand *errand)
{
    if (errand->status < 300)
        upload_end(upload, 499, CANCELLED);
    else if (errand->status == 404)
        upload->stage = UPLOAD_CONFIRMING;
    else
        upload_end(upload, 410, OUTCOME_UNKNOWN);
}

/* The staged object is gone. Size and CRC32C alone would not show that the compose took it: a job may save the same
 * bytes twice, and all files that end in their own CRC32C have the same one. */
static void judge_confirmation(ParallelUpload *upload, const Errand *errand)
{
    json_auto_t *resource = resource_in(errand);
    uint64_t generation = generation_in(errand);
    bool can_tell = generation != GENERATION_UNKNOWN && upload->old_generation != GENERATION_UNKNOWN;

    if (can_tell && generation == upload->old_generation && upload->is_withdrawn)
        upload_end(upload, 499, CANCELLED);
    else if (can_tell && generation == upload->old_generation)
        upload_end(upload, 410, "The object is not in GCS, and its parts have been deleted. " START_AGAIN);
    else if (!can_tell || !plan_could_have_made(&upload->plan, resource) || !end_as_committed(upload, errand))
        upload_end(upload, 410, OUTCOME_UNKNOWN);
}

static void judge_cleaning(ParallelUpload *upload, const Errand *errand)
{
    bool is_absent = errand->status == 404 || (errand->status == 409 && upload->stage == UPLOAD_ABORTING);

    if (is_passing_failure(errand)) {
        if (wait_for_gcs(upload))
            return;
        journal_close(upload); /* The next start tries again. */
    }
    upload->may_be_completing &= is_absent;
    if (upload->stage == UPLOAD_DELETING && upload->may_be_completing && wait_for_gcs(upload)) {
        upload->stage = UPLOAD_ABORTING; /* The staged object may yet appear. */
        return;
    }
    if (errand->status / 100 != 2 && !is_absent)
        log_warning_limited("cannot remove what the upload of gs://%s has staged as " STAGING_PREFIX "*: status %d",
                            upload->plan.key, errand->status);
    upload->stage++;
}

static void judge(ParallelUpload *upload, const Errand *errand)
{
    if (upload->stage == UPLOAD_PROBING && errand->status == 404)
        upload->stage = UPLOAD_STARTING;
    else if (upload->stage == UPLOAD_PROBING)
        decline(upload, "GCS does not confirm that a staged object could be deleted");
    else if (upload->stage == UPLOAD_STARTING)
        judge_start(upload, errand);
    else if (upload->stage == UPLOAD_COMPOSING)
        judge_compose(upload, errand);
    else if (upload->stage == UPLOAD_COMPLETING)
        judge_completion(upload, errand);
    else if (upload_has_ended(upload))
        judge_cleaning(upload, errand);
    else if (errand->status == 401 && !errand->may_become_daemon)
        ask_for_token(upload);
    else if (is_passing_failure(errand))
        report_failure(upload, upload->sent_in_visit, 503);
    else if (upload->stage == UPLOAD_CHECKING)
        judge_check(upload, errand);
    else if (upload->stage == UPLOAD_LOOKING)
        judge_look(upload, errand);
    else if (upload->stage == UPLOAD_WITHDRAWING)
        judge_withdrawal(upload, errand);
    else
        judge_confirmation(upload, errand);
}

static void on_step_done(Errand *errand)
{
    ParallelUpload *upload = CONTAINER_OF(errand, ParallelUpload, errand);
    LOCK_SCOPE(&upload->lock);

    judge(upload, errand);
    errand_clear(errand);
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
static const char *describe_step(ParallelUpload *upload, Errand *errand)
{
    switch (upload->stage) {
    case UPLOAD_STARTING:
        address_staged(upload, errand);
        buffer_append_text(&errand->target, "?uploads");
        return "POST";
    case UPLOAD_COMPLETING:
        address_multipart(upload, errand);
        list_parts(upload, &upload->body);
        errand->is_slow = true;
        headers_add(&errand->headers, "Content-Type", "application/xml");
        return "POST";
    case UPLOAD_CHECKING:
        address_staged(upload, errand);
        return "HEAD";
    case UPLOAD_COMPOSING: {
        _cleanup_free_ char *name = staged_name(upload);

        plan_describe_compose(&upload->plan, name, upload->staged_generation, &errand->target, &upload->body);
        headers_add(&errand->headers, "Content-Type", JSON_CONTENT_TYPE);
        begin_write(upload);
        return "POST";
    }
    case UPLOAD_LOOKING:
    case UPLOAD_CONFIRMING:
        plan_append_path(&upload->plan, &errand->target);
        errand->is_repeatable = true;
        return "GET";
    case UPLOAD_WITHDRAWING:
        address_staged(upload, errand); /* By name alone: under versioning, its generation outlives a compose. */
        return "DELETE";
    case UPLOAD_ABORTING:
        address_multipart(upload, errand);
        return "DELETE";
    default:
        address_staged(upload, errand);
        /* Otherwise a bucket with versioning would keep it. */
        if (upload->staged_generation != 0)
            buffer_printf(&errand->target, "?generation=%" PRIu64, upload->staged_generation);
        return "DELETE";
    }
}

static void send_step(ParallelUpload *upload)
{
    const char *method = describe_step(upload, &upload->errand);

    upload->body_piece = (Slice){upload->body.data, upload->body.size};
    upload->errand.body = &upload->body_piece;
    upload->errand.body_pieces = 1;
    upload->sent_in_visit = upload->visit_count;
    send_errand(upload, &upload->errand, method, on_step_done);
}

/* Returns false, and arranges what follows, if the memory is not there yet. */
static bool get_admitted(ParallelUpload *upload)
{
    if (parts_admit(upload))
        return true;
    if (upload->is_admitted && clock_now() - upload->touched_at < MEMORY_PATIENCE)
        pause_for(upload, MEMORY_POLL);
    else if (upload->is_parked)
        set_back(upload, 503);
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
        upload_wake_visit(upload);
    }
}

static void send_parts(ParallelUpload *upload)
{
    StagedPart *part;

    TAILQ_FOREACH (part, &upload->full, link)
        if (!errand_is_under_way(&part->errand))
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
    upload->setback = 0;
    upload->is_withdrawn = true;
    upload->stage = MAX(upload->stage, UPLOAD_WITHDRAWING);
}

void upload_advance(ParallelUpload *upload)
{
    if (errand_is_under_way(&upload->errand) || timer_is_running(&upload->pause))
        return;

    if (!upload_has_ended(upload) && upload->cancellation.status != 0)
        heed_cancellation(upload);
    if (!upload_has_ended(upload)) {
        if (upload->setback != 0 || upload->uploader->is_halted || (upload->is_parked && !upload->visit))
            return;
        make_progress(upload);
    }

    if (upload->stage == UPLOAD_CLEAN)
        journal_remove(upload);
    else if (upload->stage != UPLOAD_ADMITTING && upload->stage != UPLOAD_RECEIVING)
        send_step(upload);
}
