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
    assert(!walk->is_listing);
    end_source(walk);
}

void walk_fork(Walk *walk, const Walk *from)
{
    assert(!from->is_listing);
    walk->position = from->position;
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

static void on_page_done(Call *call, ReadError error)
{
    Walk *walk = CONTAINER_OF(call, Walk, call);

    free((char *)call->key);
    if (error == ERROR_NO_MEMORY) {
        timer_start(walk->worker->loop, &walk->pause, MEMORY_PAUSE, list_page);
        return;
    }

    if (call->refusal)
        walk->failed(walk, walk->source.text, call->refusal, false);
    else if (error < 0)
        walk->failed(walk, walk->source.text, "cannot get a listing from GCS; the daemon's log has the cause", true);
    else if (!walk->page_token && !walk->has_found_any)
        walk->failed(walk, walk->source.text, "it matches no object", false);

    if (error < 0 || !walk->page_token)
        end_source(walk);
    walk->is_listing = false;
    walk->listed(walk);
}

static void list_page(Timer *timer)
{
    Walk *walk = CONTAINER_OF(timer, Walk, pause);
    const WarmSource *source = &walk->source;

    walk->is_listing = true;
    walk->call = (Call){.kind = CALL_PAGE,
                        .priority = PRIORITY_AHEAD,
                        .key = xstrndup(source->text, source->stem_length),
                        .page = {.glob = source->kind == SOURCE_GLOB ? source->text + source->name_start : NULL,
                                 .token = walk->page_token},
                        .answered = on_page,
                        .done = on_page_done};
    walk->worker->origin->start(walk->worker->origin, &walk->call);
}

void walk_cancel(Walk *walk)
{
    if (!walk->is_listing)
        return;
    if (timer_is_running(&walk->pause)) {
        timer_stop(walk->worker->loop, &walk->pause);
        list_page(&walk->pause);
    }
    walk->worker->origin->cancel(walk->worker->origin, &walk->call);
}

void walk_step(Walk *walk)
{
    assert(!walk->is_listing && !walk_has_ended(walk));
    if (!walk->source.text) {
        const char *problem = source_read_line(walk->lines, &walk->position, &walk->source);
        assert(!problem);
    }
    if (walk->source.kind != SOURCE_OBJECT) {
        list_page(&walk->pause);
        return;
    }
    walk->found(walk, walk->source.text, 0, 0);
    end_source(walk);
}
