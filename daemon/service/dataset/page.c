#include "daemon/service/dataset/page.h"

#include "protocol/listing.h"
#include "protocol/url.h"

#define PAGE_OBJECTS_MAX 1000
#define PAGE_FIELDS "nextPageToken,items(name,generation,metageneration,size,storageClass,timeFinalized)"

static void add_object(void *context, const ListingItem *item)
{
    PageRequest *request = context;
    const char *folder = request->call.key;
    const ResourceFacts *facts = &item->facts;
    char *key = xasprintf("%.*s/%s", (int)strcspn(folder, "/"), folder, item->name);
    bool is_fit = !facts->has_retrieval_fee && (facts->is_finalized || !facts->object.is_rapid);

    if (request->count == PAGE_OBJECTS_MAX || !startswith(key, folder)) {
        free(key);
        return;
    }
    request->objects[request->count++] = (PageObject){key, facts->object.generation, facts->object.size,
                                                      .state = is_fit ? OBJECT_ABSENT : OBJECT_IGNORED};
}

static uint64_t on_answered(Call *call, const Answer *answer)
{
    PageRequest *request = CONTAINER_OF(call, PageRequest, call);
    ListingPage page = {0};

    request->objects = xcalloc(PAGE_OBJECTS_MAX, sizeof(PageObject));
    request->is_malformed =
        listing_walk(answer->blob.data, answer->blob.size, LISTING_NO_BLOBS, add_object, request, &page) < 0;
    request->is_last = !page.next_page_token;
    free(page.next_page_token);
    return 0;
}

static void on_done(Call *call, ReadError error)
{
    PageRequest *request = CONTAINER_OF(call, PageRequest, call);
    _cleanup_free_ PageObject *objects = TAKE_PTR(request->objects);
    size_t count = request->count;

    free((char *)call->key);
    free((char *)call->target);
    request->is_under_way = false;
    if (error == 0 && request->is_malformed)
        error = ERROR_UNAVAILABLE;
    request->done(request, error, objects, error < 0 ? 0 : count);
    for (size_t i = 0; i < count; i++)
        free(objects[i].key);
}

static void append_name(Buffer *target, const char *parameter, const char *key)
{
    if (!key)
        return;
    buffer_printf(target, "&%s=", parameter);
    url_append_encoded(target, strchr(key, '/') + 1);
}

void page_request_start(PageRequest *request, const char *folder, const char *first_key, const char *end_key)
{
    Buffer target = {0};

    assert(!request->is_under_way);
    buffer_printf(&target, "/storage/v1/b/%.*s/o?maxResults=%d&prettyPrint=false&fields=" PAGE_FIELDS,
                  (int)strcspn(folder, "/"), folder, PAGE_OBJECTS_MAX);
    append_name(&target, "prefix", folder);
    append_name(&target, "startOffset", first_key);
    append_name(&target, "endOffset", end_key);
    *request = (PageRequest){request->origin, request->done, .is_under_way = true};
    request->call = (Call){.kind = CALL_LISTING,
                           .priority = PRIORITY_GUESS,
                           .key = xstrdup(folder),
                           .target = buffer_take(&target),
                           .answered = on_answered,
                           .done = on_done};
    request->origin->start(request->origin, &request->call);
}

void page_request_cancel(PageRequest *request)
{
    if (request->is_under_way)
        request->origin->cancel(request->origin, &request->call);
}
