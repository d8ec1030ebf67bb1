#include "daemon/service/upload/parallel/state.h"

#include <inttypes.h>

ParallelUpload *upload_new(Uploader *uploader, const char *id)
{
    if (!budget_take(&uploader->places, 1))
        return NULL;

    ParallelUpload *upload = xnew(ParallelUpload);
    if (id)
        snprintf(upload->id, sizeof(upload->id), "%s", id);
    else
        snprintf(upload->id, sizeof(upload->id), UPLOAD_ID_PREFIX "%016" PRIx64 "%016" PRIx64, random_u64(),
                 random_u64());
    upload->uploader = uploader;
    upload->stage = STAGE_ADMITTING;
    upload->journal.directory = -1;
    upload->old_generation = GENERATION_UNKNOWN;
    upload->etags = json_array();
    upload->touched_at = clock_now();
    upload->parts = (Parts){.cache = uploader->service->cache, .reservations = &uploader->reservations};
    TAILQ_INIT(&upload->parts.full);
    TAILQ_INIT(&upload->parts.spare);
    return upload;
}

void upload_free(ParallelUpload *upload)
{
    assert(upload->holders == 0);
    timer_stop(upload->uploader->loop, &upload->pause);
    buffered_request_clear(&upload->call);
    parts_release(&upload->parts);
    if (upload->journal.parked_parts)
        fclose(upload->journal.parked_parts);
    closep(&upload->journal.directory);
    session_leave(upload->session);
    plan_clear(&upload->plan);
    buffer_clear(&upload->body);
    json_decref(upload->etags);
    json_decref(upload->outcome.json);
    free(upload->outcome.message);
    free(upload->gcs_session);
    free(upload->multipart_id);
    budget_give(&upload->uploader->places, 1);
    free(upload);
}

void upload_wake_handle(ParallelUpload *upload)
{
    session_assert_locked(upload->session);
    if (upload->handle && upload->handle->is_waiting) {
        upload->handle->is_waiting = false;
        task_post(&upload->handle->waiter);
    }
}

void upload_end_write(ParallelUpload *upload, CacheWorker *cache_worker)
{
    session_end_write(upload->session, cache_worker);
}
