#include "daemon/uploads/parallel/uploader.h"

#include <dirent.h>

#include "base/log.h"
#include "base/thread.h"
#include "daemon/uploads/parallel/internal.h"

#define UPLOADS_MAX 1024
#define OUTCOMES_MAX 512 /* Older ones are dropped early, so that they leave room for new uploads. */
#define TICK SECOND
#define IDLE_IN_MEMORY MINUTE
#define SESSION_LIFETIME (7 * 24 * 60 * MINUTE) /* As in GCS. */
#define OUTCOME_LIFETIME (5 * MINUTE)           /* For a client that has lost its last reply. */
#define CLEANING_AT_STOP (2 * SECOND)

DEFINE_CLEANUP(DIR *, closedir)

bool uploader_add(Uploader *uploader, ParallelUpload *upload)
{
    LOCK_SCOPE(&uploader->lock);

    if (uploader->count >= UPLOADS_MAX)
        return false;
    LIST_INSERT_HEAD(&uploader->uploads, upload, link);
    uploader->count++;
    return true;
}

static bool is_sending(const ParallelUpload *upload)
{
    const StagedPart *part;

    TAILQ_FOREACH (part, &upload->full, link)
        if (buffered_request_is_under_way(&part->call))
            return true;
    return buffered_request_is_under_way(&upload->call);
}

/* Moves a session from memory to the state directory. */
static bool park(ParallelUpload *upload)
{
    if (upload->is_writing) {
        upload->is_in_doubt = true;
        upload_end_write(upload, NULL);
    }
    upload->may_be_completing |= upload->stage == UPLOAD_COMPLETING;

    int r = upload->is_parked ? 0 : journal_park(upload);
    if (r < 0) {
        log_warning_limited("cannot save the upload of gs://%s in state-dir: %s", upload->plan.key, strerror(-r));
        return false;
    }
    timer_stop(upload->uploader->loop, &upload->pause);
    buffered_request_clear(&upload->call);
    buffer_clear(&upload->body);
    journal_stop_reading(upload);
    parts_release(upload);
    upload->capture = capture_free(upload->capture);
    return true;
}

static bool is_open_session(const ParallelUpload *upload)
{
    return upload->plan.is_resumable && upload->stage >= UPLOAD_RECEIVING && !upload_has_ended(upload) &&
           upload->cancellation.status == 0;
}

static void abandon(ParallelUpload *upload, const char *message)
{
    if (upload->cancellation.status == 0)
        upload->cancellation = (Refusal){410, message};
    upload_advance(upload);
}

static void tend(ParallelUpload *upload)
{
    LOCK_SCOPE(&upload->lock);
    nsec_t idle = upload->idle_before + clock_now() - upload->touched_at;

    if (upload->handle || !is_open_session(upload) || is_sending(upload))
        return;
    if (idle > SESSION_LIFETIME)
        abandon(upload, "The upload has expired. Start the upload again.");
    else if (idle > IDLE_IN_MEMORY && !park(upload))
        abandon(upload, "gcscache could not save the idle upload. Start the upload again.");
}

static bool can_be_forgotten(ParallelUpload *upload, bool is_crowded)
{
    LOCK_SCOPE(&upload->lock);
    bool may_be_asked =
        upload->plan.is_resumable && upload->outcome.status != 0 && clock_now() - upload->touched_at < OUTCOME_LIFETIME;

    return upload->holders == 0 && upload->stage == UPLOAD_CLEAN && !upload->is_scheduled &&
           (is_crowded || !may_be_asked);
}

/* Only this thread removes uploads, and others add them at the head. So it can walk the list without the lock. */
static ParallelUpload *first_upload(Uploader *uploader)
{
    LOCK_SCOPE(&uploader->lock);

    return LIST_FIRST(&uploader->uploads);
}

static void forget_if_done(Uploader *uploader, ParallelUpload *upload, bool is_crowded)
{
    LOCK_SCOPE(&uploader->lock);

    if (!can_be_forgotten(upload, is_crowded))
        return;
    LIST_REMOVE(upload, link);
    uploader->count--;
    upload_free(upload);
}

static void on_tick(Timer *timer)
{
    Uploader *uploader = CONTAINER_OF(timer, Uploader, tick);
    size_t newer = 0;

    for (ParallelUpload *upload = first_upload(uploader), *next; upload; upload = next) {
        next = LIST_NEXT(upload, link);
        tend(upload);
        forget_if_done(uploader, upload, newer++ >= OUTCOMES_MAX);
    }
    if (first_upload(uploader))
        uploader_keep_ticking(uploader);
}

void uploader_keep_ticking(Uploader *uploader)
{
    if (!timer_is_running(&uploader->tick))
        timer_start(uploader->loop, &uploader->tick, TICK, on_tick);
}

static void on_stop(Task *task)
{
    CONTAINER_OF(task, Uploader, stop)->is_stopping = true;
}

static void put_away(ParallelUpload *upload)
{
    LOCK_SCOPE(&upload->lock);

    if (!is_open_session(upload) || !park(upload))
        abandon(upload, "gcscache has stopped. Start the upload again.");
}

static bool is_cleaning(Uploader *uploader)
{
    for (const ParallelUpload *upload = first_upload(uploader); upload; upload = LIST_NEXT(upload, link))
        if (buffered_request_is_under_way(&upload->call) || upload->is_scheduled)
            return true;
    return false;
}

static void *run(void *context)
{
    Uploader *uploader = context;

    while (!uploader->is_stopping)
        loop_run_once(uploader->loop, FOREVER);

    for (ParallelUpload *upload = first_upload(uploader); upload; upload = LIST_NEXT(upload, link))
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

static void load_earlier_uploads(Uploader *uploader)
{
    _cleanup_(closedirp) DIR *directory = uploader->directory ? opendir(uploader->directory) : NULL;

    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        ParallelUpload *upload = is_upload_id(entry->d_name) ? journal_load(uploader, entry->d_name) : NULL;

        if (upload && uploader_add(uploader, upload))
            upload_schedule(upload);
        else if (upload)
            upload_free(upload);
    }
}

Uploader *uploader_start(Service *service)
{
    const Settings *settings = service->settings;
    Uploader *uploader = xnew(Uploader);

    uploader->service = service;
    uploader->directory = settings->state_dir ? xasprintf("%s/uploads", settings->state_dir) : NULL;
    uploader->reservations.limit = scratch_limit(service->cache) * 7 / 8; /* Reading ahead goes on, if slowly. */
    uploader->loop = loop_new();
    uploader->upstream = upstream_new(uploader->loop, &(UpstreamOptions){.url = settings->upstream,
                                                                         .ca_file = settings->ca_file,
                                                                         .credentials = service->credentials,
                                                                         .stall_timeout = settings->stall_timeout});
    if (!settings->read_only)
        load_earlier_uploads(uploader);
    uploader->thread = thread_start("uploader", run, uploader);
    return uploader;
}

void uploader_halt(Uploader *uploader)
{
    LOCK_SCOPE(&uploader->lock);
    ParallelUpload *upload;

    uploader->is_halted = true;
    LIST_FOREACH (upload, &uploader->uploads, link) {
        LOCK_SCOPE(&upload->lock);
        upload_wake_handle(upload);
    }
}

void uploader_stop(Uploader *uploader)
{
    loop_post(uploader->loop, &uploader->stop, on_stop);
    pthread_join(uploader->thread, NULL);

    for (ParallelUpload *upload = LIST_FIRST(&uploader->uploads), *next; upload; upload = next) {
        next = LIST_NEXT(upload, link);
        upload->is_in_doubt = true;
        upload_end_write(upload, NULL);
        upload_free(upload);
    }
    timer_stop(uploader->loop, &uploader->tick);
    upstream_free(uploader->upstream);
    loop_free(uploader->loop);
    free(uploader->directory);
    free(uploader);
}
