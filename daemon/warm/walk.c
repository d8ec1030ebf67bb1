#include "daemon/warm/walk.h"

#include <jansson.h>

#include "protocol/listing.h"
#include "protocol/url.h"

#define PAGE_QUERY "?maxResults=1000&prettyPrint=false&fields=nextPageToken,items(name,generation,metageneration,size)"

static void end_source(Walk *walk)
{
    source_clear(&walk->source);
    free(TAKE_PTR(walk->page_token));
    free(TAKE_PTR(walk->refusal));
    walk->has_found_any = false;
}

void walk_clear(Walk *walk)
{
    assert(!walk->is_listing);
    end_source(walk);
    buffer_clear(&walk->target);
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

static void on_item(void *context, const ListingItem *item)
{
    Walk *walk = context;
    _cleanup_free_ char *key = xasprintf("%.*s%s", (int)walk->source.name_start, walk->source.text, item->name);

    walk->has_found_any = true;
    walk->found(walk, key, item->facts.object.generation, item->facts.object.size);
}

static char *describe_refusal(int status, const char *body, size_t size)
{
    json_auto_t *reply = json_loadb(body, size, 0, NULL);
    const char *message = json_string_value(json_object_get(json_object_get(reply, "error"), "message"));

    return xasprintf("GCS refuses to list it (HTTP %d)%s%s", status, message ? ": " : "", message ?: "");
}

static int on_page(Document *document, int status, const char *body, size_t size)
{
    Walk *walk = CONTAINER_OF(document, Walk, document);
    ListingPage page;

    if (status != 200) {
        walk->refusal = describe_refusal(status, body, size);
        return -EACCES;
    }
    if (listing_walk(body, size, LISTING_NO_BLOBS, on_item, walk, &page) < 0)
        return -EAGAIN;
    free(walk->page_token);
    walk->page_token = page.next_page_token;
    return 0;
}

static void on_page_done(Document *document, int error)
{
    Walk *walk = CONTAINER_OF(document, Walk, document);

    if (walk->refusal)
        walk->failed(walk, walk->source.text, walk->refusal, false);
    else if (error < 0)
        walk->failed(walk, walk->source.text, "cannot get a listing from GCS; the daemon's log has the cause", true);
    else if (!walk->page_token && !walk->has_found_any)
        walk->failed(walk, walk->source.text, "it matches no object", false);
    if (error < 0 || !walk->page_token)
        end_source(walk);
    walk->is_listing = false;
    walk->listed(walk);
}

static void append_parameter(Buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "&%s=", name);
    url_append_encoded(out, value);
}

static void list_page(Walk *walk)
{
    const WarmSource *source = &walk->source;
    const char *name = source->text + source->name_start;
    _cleanup_free_ char *prefix = xstrndup(name, source->stem_length - source->name_start);

    walk->target.size = 0;
    buffer_printf(&walk->target, "/storage/v1/b/%.*s/o" PAGE_QUERY, (int)source->name_start - 1, source->text);
    append_parameter(&walk->target, "prefix", prefix);
    if (source->kind == SOURCE_GLOB)
        append_parameter(&walk->target, "matchGlob", name);
    if (walk->page_token)
        append_parameter(&walk->target, "pageToken", walk->page_token);

    walk->is_listing = true;
    walk->document = (Document){.target = walk->target.data, .arrived = on_page, .done = on_page_done};
    document_start(&walk->document, walk->worker->upstream,
                   &(FetchOptions){.subject = source->text, .is_awaited = true, .is_slow = true},
                   &walk->worker->service->buffers);
}

void walk_step(Walk *walk)
{
    assert(!walk->is_listing && !walk_has_ended(walk));
    if (!walk->source.text) {
        const char *problem = source_read_line(walk->lines, &walk->position, &walk->source);
        assert(!problem);
    }
    if (walk->source.kind != SOURCE_OBJECT) {
        list_page(walk);
        return;
    }
    walk->found(walk, walk->source.text, 0, 0);
    end_source(walk);
}
