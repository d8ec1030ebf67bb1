#include "daemon/service/upload/parallel/uploader.h"

#include <dirent.h>

#include "base/log.h"
#include "base/thread.h"
#include "daemon/service/upload/parallel/advance.h"
#include "daemon/service/upload/parallel/journal.h"

#define UPLOADS_MAX 1024
#define OUTCOMES_MAX 512 /* Older ones are dropped early, so that they leave room for new uploads. */
#define TICK SECOND
#define IDLE_IN_MEMORY MINUTE
#define SESSION_LIFETIME (7 * 24 * 60 * MINUTE) /* As in GCS. */
#define OUTCOME_LIFETIME (5 * MINUTE)           /* For a client that has lost its last reply. */
#define CLEANING_AT_STOP (2 * SECOND)

DEFINE_CLEANUP(DIR *, closedir)

static bool is_sending(const ParallelUpload *upload)
{
    const StagedPart *part;

    TAILQ_FOREACH (part, &upload->parts.full, link)
        if (part->sending)
            return true;
    return buffered_request_is_under_way(&upload->call);
}

/* Moves an open session from memory to the state directory. Returns false for any other upload, and on failure. */
static bool park(ParallelUpload *upload)
{
    if (!upload->plan.is_resumable || upload_group(upload) == GROUP_OPENING || upload_has_ended(upload) ||
        upload->cancellation.status != 0)
        return false;
    if (write_bracket_is_open(&upload->session->bracket)) {
        upload->session->is_in_doubt = true;
        upload_end_write(upload, NULL);
    }
    upload->may_be_completing |= upload->stage == STAGE_COMPLETING;
    if (upload->stage == STAGE_CONTINUING)
        upload->stage = STAGE_RESIZING; /* That gets its memory back. */

    int r = upload->journal.is_parked ? 0 : journal_park(upload);
    if (r < 0) {
        log_warning_limited("cannot save the upload of gs://%s in state-dir: %s", upload->plan.key, strerror(-r));
        return false;
    }
    timer_stop(upload->uploader->loop, &upload->pause);
    buffered_request_clear(&upload->call);
    buffer_clear(&upload->body);
    journal_stop_reading(upload);
    parts_release(&upload->parts);
    session_publish(upload->session, NULL);
    return true;
}

static void abandon(ParallelUpload *upload, const char *message)
{
    if (upload->cancellation.status == 0)
        upload->cancellation = (Refusal){410, message};
    upload_advance(upload);
}

static void tend(ParallelUpload *upload)
{
    LOCK_SCOPE(&upload->session->lock);
    nsec_t idle = upload->idle_before + clock_now() - upload->touched_at;

    if (upload->handle || upload_has_ended(upload) || is_sending(upload))
        return;
    if (idle > SESSION_LIFETIME)
        abandon(upload, "The upload has expired. " START_AGAIN);
    else if (idle > IDLE_IN_MEMORY && !park(upload))
        abandon(upload, "gcscache could not save the idle upload. " START_AGAIN);
}

static bool can_be_forgotten(const ParallelUpload *upload, bool is_crowded)
{
    bool may_be_asked =
        upload->session->id && upload->outcome.status != 0 && clock_now() - upload->touched_at < OUTCOME_LIFETIME;

    return upload->holders == 0 && upload->stage == STAGE_CLEAN && !upload->is_scheduled &&
           (is_crowded || !may_be_asked);
}

/* Takes the upload out of its session, where workers find it, if it is done or the daemon stops. */
static bool detach(ParallelUpload *upload, bool is_crowded)
{
    UploadSession *session = upload->session;
    LOCK_SCOPE(&session->lock);

    if (!upload->uploader->is_stopping && !can_be_forgotten(upload, is_crowded))
        return false;
    if (session->parallel == upload) {
        session->is_in_doubt = true; /* Of a compose that is still under way. */
        upload_end_write(upload, NULL);
        session->parallel = NULL;
        session->is_closed = true;
    }
    return true;
}

static void forget_finished(Uploader *uploader)
{
    size_t newer = 0;

    for (ParallelUpload *upload = LIST_FIRST(&uploader->uploads), *next; upload; upload = next) {
        next = LIST_NEXT(upload, link);
        if (detach(upload, newer++ >= OUTCOMES_MAX)) {
            LIST_REMOVE(upload, link);
            upload_free(upload);
        }
    }
}

static void on_tick(Timer *timer)
{
    Uploader *uploader = CONTAINER_OF(timer, Uploader, tick);
    ParallelUpload *upload;

    if (uploader->is_stopping)
        return;
    LIST_FOREACH (upload, &uploader->uploads, link)
        tend(upload);
    forget_finished(uploader);
    if (!LIST_EMPTY(&uploader->uploads))
        timer_start(uploader->loop, timer, TICK, on_tick);
}

static void on_scheduled(Task *task)
{
    ParallelUpload *upload = CONTAINER_OF(task, ParallelUpload, scheduled);
    Uploader *uploader = upload->uploader;
    LOCK_SCOPE(&upload->session->lock);

    if (!upload->link.le_prev)
        LIST_INSERT_HEAD(&uploader->uploads, upload, link);
    if (!timer_is_running(&uploader->tick))
        timer_start(uploader->loop, &uploader->tick, TICK, on_tick);
    upload->is_scheduled = false;
    upload_advance(upload);
}

void uploader_schedule(ParallelUpload *upload)
{
    session_assert_locked(upload->session);
    if (!upload->is_scheduled)
        loop_post(upload->uploader->loop, &upload->scheduled, on_scheduled);
    upload->is_scheduled = true;
}

static void on_halt(Task *task)
{
    ParallelUpload *upload;

    LIST_FOREACH (upload, &CONTAINER_OF(task, Uploader, halt)->uploads, link) {
        LOCK_SCOPE(&upload->session->lock);
        upload_wake_handle(upload);
    }
}

static void on_stop(Task *task)
{
    CONTAINER_OF(task, Uploader, stop)->is_stopping = true;
}

static void put_away(ParallelUpload *upload)
{
    LOCK_SCOPE(&upload->session->lock);

    if (!park(upload))
        abandon(upload, "gcscache has stopped. " START_AGAIN);
}

static bool is_cleaning(Uploader *uploader)
{
    for (const ParallelUpload *upload = LIST_FIRST(&uploader->uploads); upload; upload = LIST_NEXT(upload, link))
        if (buffered_request_is_under_way(&upload->call) || upload->is_scheduled)
            return true;
    return false;
}

static void *run(void *context)
{
    Uploader *uploader = context;

    uploader->owner = pthread_self();
    while (!uploader->is_stopping)
        loop_run_once(uploader->loop, FOREVER);

    for (ParallelUpload *upload = LIST_FIRST(&uploader->uploads); upload; upload = LIST_NEXT(upload, link))
        put_away(upload);

    /* What is not cleaned up by then is left to the next start. */
    for (nsec_t end = clock_now() + CLEANING_AT_STOP; is_cleaning(uploader) && clock_now() < end;)
        loop_run_once(uploader->loop, 10 * MILLISECOND);
    return NULL;
}

static bool is_upload_id(const char *name)
{
    const char *digits = startswith(name, UPLOAD_ID_PREFIX);

    return digits && strlen(digits) == ID_DIGITS && strspn(digits, "0123456789abcdef") == ID_DIGITS;
}

static void load_upload(Uploader *uploader, const char *id)
{
    ParallelUpload *upload = upload_new(uploader, id);

    if (upload && journal_load(upload)) {
        LOCK_SCOPE(&upload->session->lock);
        if (!upload->journal.is_parked)
            upload_end(upload, 410, "gcscache was stopped before it could save the upload. " START_AGAIN);
        uploader_schedule(upload);
    } else if (upload) {
        upload_free(upload);
    }
}

static void load_earlier_uploads(Uploader *uploader)
{
    _cleanup_(closedirp) DIR *directory = uploader->directory ? opendir(uploader->directory) : NULL;

    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (is_upload_id(entry->d_name))
            load_upload(uploader, entry->d_name);
}

Uploader *uploader_start(Service *service)
{
    const Settings *settings = service->settings;
    UpstreamOptions upstream = {.url = settings->upstream,
                                .ca_file = settings->ca_file,
                                .credentials = service->credentials,
                                .stall_timeout = settings->stall_timeout};
    Uploader *uploader = xnew(Uploader);

    uploader->service = service;
    uploader->directory = settings->state_dir ? xasprintf("%s/uploads", settings->state_dir) : NULL;
    uploader->owner = pthread_self();
    uploader->places.limit = UPLOADS_MAX;
    uploader->reservations.limit = scratch_limit(service->cache) * 7 / 8; /* Reading ahead goes on, if slowly. */
    uploader->loop = loop_new();
    uploader->upstream = upstream_new(uploader->loop, &upstream);
    uploader->senders = senders_new(uploader->loop, settings->workers, &upstream);
    if (!settings->read_only)
        load_earlier_uploads(uploader);
    uploader->thread = thread_start("uploader", run, uploader);
    return uploader;
}

void uploader_halt(Uploader *uploader)
{
    uploader->is_halted = true;
    loop_post(uploader->loop, &uploader->halt, on_halt);
}

void uploader_stop(Uploader *uploader)
{
    loop_post(uploader->loop, &uploader->stop, on_stop);
    pthread_join(uploader->thread, NULL);

    forget_finished(uploader);
    timer_stop(uploader->loop, &uploader->tick);
    upstream_free(uploader->upstream);
    senders_free(uploader->senders);
    loop_free(uploader->loop);
    free(uploader->directory);
    free(uploader);
}
