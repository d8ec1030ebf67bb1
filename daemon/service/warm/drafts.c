#include "daemon/service/warm/drafts.h"

/* The program that writes a list to the command may be slow. */
#define DRAFT_IDLE_MAX (30 * MINUTE)
#define ID_MAX 1000000000

static Draft *find(Drafts *drafts, uint64_t id)
{
    for (Draft *draft = drafts->places; draft < drafts->places + DRAFTS_MAX; draft++)
        if (draft->list ? draft->id == id && !draft->is_busy : id == 0)
            return draft;
    return NULL;
}

static void on_expired(Timer *timer)
{
    source_list_free(TAKE_PTR(CONTAINER_OF(timer, Draft, expiry)->list));
}

static void append(Offload *offload)
{
    DraftPart *part = CONTAINER_OF(offload, DraftPart, offload);

    part->error =
        source_list_append(part->draft->list, part->lines, part->drafts->worker->service->settings->state_dir);
}

static void on_appended(Offload *offload)
{
    DraftPart *part = CONTAINER_OF(offload, DraftPart, offload);
    Draft *draft = part->draft;

    draft->is_busy = false;
    if (part->error < 0)
        source_list_free(TAKE_PTR(draft->list));
    else
        timer_start(part->drafts->worker->loop, &draft->expiry, DRAFT_IDLE_MAX, on_expired);
    part->done(part, part->error);
}

int drafts_append(Drafts *drafts, DraftPart *part)
{
    Draft *draft = find(drafts, part->id);

    if (!draft)
        return part->id == 0 ? -EBUSY : -ENOENT;
    if (!draft->list) {
        draft->id = part->id = part->new_id ?: random_u64() % ID_MAX + 1;
        draft->list = source_list_new(&drafts->worker->service->buffers, &(Buffer){0});
    }
    draft->is_busy = true;
    timer_stop(drafts->worker->loop, &draft->expiry);
    part->drafts = drafts;
    part->draft = draft;
    offload_start(&part->offload, drafts->worker->loop, append, on_appended);
    return 0;
}

SourceList *drafts_take(Drafts *drafts, uint64_t id)
{
    Draft *draft = find(drafts, id);

    if (!draft)
        return NULL;
    timer_stop(drafts->worker->loop, &draft->expiry);
    return TAKE_PTR(draft->list);
}

void drafts_clear(Drafts *drafts)
{
    for (Draft *draft = drafts->places; draft < drafts->places + DRAFTS_MAX; draft++) {
        assert(!draft->is_busy);
        source_list_free(drafts_take(drafts, draft->id));
    }
}
