#include "daemon/service/warm/walk.h"

#define MEMORY_PAUSE SECOND

static void end_source(Walk *walk)
{
    source_clear(&walk->source);
    free(TAKE_PTR(walk->page_token));
    walk->has_found_any = false;
}

void walk_clear(Walk *walk)
{
    assert(!walk->is_busy);
    end_source(walk);
    buffer_clear(&walk->chunk);
}

void walk_seek(Walk *walk, uint64_t offset)
{
    walk_clear(walk);
    walk->chunk_offset = offset;
    walk->position = 0;
}

void walk_fork(Walk *walk, const Walk *from)
{
    assert(!from->is_busy);
    walk->chunk_offset = from->chunk_offset + from->position;
    walk->has_found_any = from->has_found_any;
    walk->source = from->source;
    walk->source.text = from->source.text ? xstrdup(from->source.text) : NULL;
    walk->page_token = from->page_token ? xstrdup(from->page_token) : NULL;
}

static uint64_t on_page(Call *call, const Answer *answer)
{
    Walk *walk = CONTAINER_OF(call, Walk, call);
    const ListedPage *page = &answer->page;

    for (const ListedObject *object = page->objects; object < page->objects + page->count; object++)
        walk->found(walk, object->key, object->info.generation, object->info.size);
    walk->has_found_any |= page->count > 0;
    free(walk->page_token);
    walk->page_token = page->next_token ? xstrdup(page->next_token) : NULL;
    return 0;
}

static void list_page(Timer *timer);

static void end_page(Walk *walk, bool has_failed)
{
    if (has_failed || !walk->page_token)
        end_source(walk);
    walk->retriable = (Retriable){0};
    walk->is_busy = false;
    walk->ready(walk);
}

static void retry_page(Retriable *retriable)
{
    list_page(&CONTAINER_OF(retriable, Walk, retriable)->pause);
}

static void give_up_page(Retriable *retriable)
{
    Walk *walk = CONTAINER_OF(retriable, Walk, retriable);

    walk->failed(walk, walk->source.text, "cannot get a listing from GCS; the daemon's log has the cause", true);
    end_page(walk, true);
}

static void on_page_done(Call *call, ReadError error)
{
    Walk *walk = CONTAINER_OF(call, Walk, call);

    free((char *)call->key);
    walk->is_calling = false;
    if (error == ERROR_NO_MEMORY) {
        timer_start(walk->worker->loop, &walk->pause, MEMORY_PAUSE, list_page);
        return;
    }
    if (error < 0 && !call->refusal) {
        if (error != ERROR_UNAVAILABLE || !retrier_hold(walk->retrier, &walk->retriable))
            give_up_page(&walk->retriable);
        return;
    }

    retrier_note_success(walk->retrier, &walk->retriable);
    if (call->refusal)
        walk->failed(walk, walk->source.text, call->refusal, false);
    else if (!walk->page_token && !walk->has_found_any)
        walk->failed(walk, walk->source.text, "it matches no object", false);
    end_page(walk, error < 0);
}

static void list_page(Timer *timer)
{
    Walk *walk = CONTAINER_OF(timer, Walk, pause);
    const WarmSource *source = &walk->source;

    walk->is_busy = walk->is_calling = true;
    walk->call = (Call){.kind = CALL_PAGE,
                        .priority = walk->retriable.has_failed ? PRIORITY_BACKGROUND : PRIORITY_AHEAD,
                        .key = xstrndup(source->text, source->stem_length),
                        .page = {.glob = source->kind == SOURCE_GLOB ? source->text + source->name_start : NULL,
                                 .token = walk->page_token},
                        .answered = on_page,
                        .done = on_page_done};
    walk->worker->origin->start(walk->worker->origin, &walk->call);
}

void walk_cancel(Walk *walk)
{
    if (timer_is_running(&walk->pause)) {
        timer_stop(walk->worker->loop, &walk->pause);
        list_page(&walk->pause);
    }
    if (walk->is_calling)
        walk->worker->origin->cancel(walk->worker->origin, &walk->call);
}

static void read_chunk(Offload *load)
{
    Walk *walk = CONTAINER_OF(load, Walk, load);

    walk->load_error = source_list_read(walk->list, walk->chunk_offset, &walk->chunk);
}

static void fail_list(Walk *walk)
{
    walk->failed(walk, walk->list->first_source, "the daemon cannot read the rest of this list from its state-dir",
                 false);
    walk_seek(walk, walk->list->size);
}

static void on_chunk_read(Offload *load)
{
    Walk *walk = CONTAINER_OF(load, Walk, load);

    walk->is_busy = false;
    if (walk->load_error < 0)
        fail_list(walk);
    walk->ready(walk);
}

static void load_chunk(Walk *walk)
{
    walk->chunk_offset += walk->position;
    walk->position = 0;
    walk->is_busy = walk->list->fd >= 0;
    if (walk->is_busy)
        offload_start(&walk->load, walk->worker->loop, read_chunk, on_chunk_read);
    else
        read_chunk(&walk->load);
}

void walk_step(Walk *walk)
{
    assert(!walk->is_busy && !walk_has_ended(walk));
    if (!walk->source.text && walk->position == walk->chunk.size) {
        load_chunk(walk);
        return;
    }
    if (!walk->source.text) {
        walk->source_offset = walk->chunk_offset + walk->position;
        if (source_read_line(&walk->chunk, &walk->position, &walk->source)) {
            fail_list(walk);
            return;
        }
    }
    if (walk->source.kind == SOURCE_OBJECT) {
        walk->found(walk, walk->source.text, 0, 0);
        end_source(walk);
        return;
    }
    walk->retriable =
        (Retriable){.key = walk->source.text, .is_listing = true, .retry = retry_page, .give_up = give_up_page};
    list_page(&walk->pause);
}
