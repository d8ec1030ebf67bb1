#include "daemon/service/upload/parallel/advance.h"

#include "base/log.h"
#include "daemon/service/upload/parallel/journal.h"

/* Memory comes back whenever any reader lets go of a page. That path wakes nobody, so admission polls. */
#define MEMORY_WAIT_MAX (2 * SECOND)
#define MEMORY_POLL (5 * MILLISECOND)

static void on_pause_over(Timer *timer)
{
    ParallelUpload *upload = CONTAINER_OF(timer, ParallelUpload, pause);
    LOCK_SCOPE(&upload->session->lock);

    upload_advance(upload);
}

static void prepare_request(ParallelUpload *upload, BufferedRequest *call, void (*done)(BufferedRequest *call))
{
    call->done = done;
    call->authorization = upload->plan.authorization;
    if (upload->plan.project)
        headers_add(&call->headers, "x-goog-user-project", upload->plan.project);
}

static void on_part_done(BufferedRequest *call)
{
    StagedPart *part = CONTAINER_OF(call, StagedPart, call);
    ParallelUpload *upload = part->upload;
    LOCK_SCOPE(&upload->session->lock);

    part->sending = NULL;
    stage_judge_part(upload, part);
    upload_advance(upload);
}

static void on_stage_done(BufferedRequest *call)
{
    ParallelUpload *upload = CONTAINER_OF(call, ParallelUpload, call);
    LOCK_SCOPE(&upload->session->lock);

    stage_judge(upload);
    buffered_request_clear(call);
    buffer_clear(&upload->body);
    if (upload->delay > 0)
        timer_start(upload->uploader->loop, &upload->pause, upload->delay, on_pause_over);
    upload_advance(upload);
}

/* Returns false, and arranges what follows, if the memory is not there yet. */
static bool get_admitted(ParallelUpload *upload)
{
    if (parts_admit(&upload->parts))
        return true;
    if (upload->parts.is_admitted && clock_now() - upload->touched_at < MEMORY_WAIT_MAX) {
        timer_start(upload->uploader->loop, &upload->pause, MEMORY_POLL, on_pause_over);
    } else if (upload_group(upload) != GROUP_OPENING) {
        upload->pending_status = 503;
        upload_wake_handle(upload);
    } else {
        upload_decline(upload, "no memory is free for its parts; raise the memory setting");
    }
    return false;
}

/* Takes as many parts back into memory as there is room for. The others follow as these are sent. */
static void unpark(ParallelUpload *upload)
{
    const Journal *journal = &upload->journal;
    Parts *parts = &upload->parts;

    for (StagedPart *part; journal->unparked_count < journal->parked_count && (part = parts_obtain(parts));) {
        TAILQ_INSERT_TAIL(&parts->full, part, link);
        if (journal_read_part(upload, part) < 0) {
            log_warning_limited("the saved parts of gs://%s are damaged", upload->plan.key);
            upload_end(upload, 410, "The parts that gcscache had saved are damaged. " START_AGAIN);
            return;
        }
        if (part->size < parts->size && !upload->is_sealed) {
            TAILQ_REMOVE(&parts->full, part, link);
            parts->filling = part;
        }
    }
    if (journal->unparked_count == journal->parked_count) {
        journal_forget_parked(upload);
        upload_wake_handle(upload);
    }
}

static void send_parts(ParallelUpload *upload)
{
    StagedPart *part;

    TAILQ_FOREACH (part, &upload->parts.full, link)
        if (!part->sending) {
            stage_describe_part(upload, part);
            prepare_request(upload, &part->call, on_part_done);
            part->sending = senders_start(upload->uploader->senders, &part->call);
        }
    if (!TAILQ_EMPTY(&upload->parts.full))
        return;
    parts_trim(&upload->parts);
    if (!upload_has_filled_object(upload) || upload->journal.is_parked)
        return;
    if (upload->is_sealed)
        parts_release(&upload->parts);
    upload->stage = STAGE_COMPLETING;
}

static void resize_parts(ParallelUpload *upload)
{
    uint64_t parts_left = (COMPOSE_SOURCES_MAX - 1 - upload->earlier.count) * UPLOAD_PARTS_MAX;
    uint64_t bytes_left = UPLOAD_SIZE_MAX - MIN(upload->session->size, UPLOAD_SIZE_MAX);

    parts_enlarge(&upload->parts, ROUND_UP(DIV_ROUND_UP(bytes_left, parts_left), SCRATCH_BYTES));
    upload->stage = STAGE_CONTINUING;
}

static void make_progress(ParallelUpload *upload)
{
    if (upload->stage == STAGE_ADMITTING && get_admitted(upload))
        upload->stage = STAGE_PROBING;
    if (upload->journal.is_parked && (upload->stage != STAGE_RECEIVING || get_admitted(upload)))
        unpark(upload);
    if (upload->stage == STAGE_RECEIVING)
        send_parts(upload);
    if (upload->stage == STAGE_RESIZING && get_admitted(upload))
        resize_parts(upload);
}

/* A 499 tells a session's client that nothing was committed, so it has to wait until that is known. Meanwhile the
 * session stays open: GCS may fail, and the client ask again. */
static void heed_cancellation(ParallelUpload *upload)
{
    if (!upload->session->is_in_doubt || !upload->plan.is_resumable || upload->cancellation.status != 499) {
        upload_end(upload, upload->cancellation.status, upload->cancellation.message);
        return;
    }
    upload->cancellation = (Refusal){0};
    upload->pending_status = 0;
    upload->is_withdrawn = true;
    if (upload->stage != STAGE_CONFIRMING)
        upload->stage = STAGE_WITHDRAWING;
}

void upload_advance(ParallelUpload *upload)
{
    upload_assert_owned(upload);
    if (buffered_request_is_under_way(&upload->call) || timer_is_running(&upload->pause))
        return;

    if (!upload_has_ended(upload) && upload->cancellation.status != 0)
        heed_cancellation(upload);
    if (!upload_has_ended(upload)) {
        if (upload->pending_status != 0 || upload->uploader->is_halted ||
            (upload->journal.is_parked && !upload->handle))
            return;
        make_progress(upload);
    }

    if (stage_describe(upload)) {
        prepare_request(upload, &upload->call, on_stage_done);
        buffered_request_start(&upload->call, upload->uploader->upstream);
    } else if (upload->stage == STAGE_CLEAN) {
        journal_close(upload, true);
    }
}
