#include "upstream/gcs_origin.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/metrics.h"
#include "protocol/listing.h"
#include "protocol/url.h"
#include "upstream/buffered_get.h"
#include "upstream/download.h"
#include "upstream/internal.h"

#define PAGE_QUERY                       \
    "?maxResults=1000&prettyPrint=false" \
    "&fields=nextPageToken,items(name,generation,metageneration,size,crc32c,storageClass,timeFinalized)"

typedef struct GcsOrigin {
    Origin origin;
    Upstream *upstream;
    Budget *buffers;
} GcsOrigin;

/* A Call under way. It is a download or a buffered GET, or both in turn when it has to get past an edge cache. */
typedef struct GcsCall {
    GcsOrigin *gcs;
    Call *call;
    FetchOptions options;
    Fetch *fetch; /* Of the one that is under way. */

    Download download;
    ObjectFacts live; /* From a stat, after an edge cache has answered. Else its generation is 0. */
    bool has_stale_headers;

    BufferedGet get;
    char *bucket, *refusal;
    Buffer target;
    bool describes_objects, hides_no_names;
    ListingBlobs blobs;
} GcsCall;

/* A listing's objects, whose keys and resources are copies. */
typedef struct Gathering {
    const char *bucket;
    ListedObject *objects;
    size_t count, capacity;
} Gathering;

static ObjectInfo info_from_facts(const ObjectFacts *facts, bool is_finalized)
{
    return (ObjectInfo){
        .generation = facts->generation,
        .metageneration = facts->metageneration,
        .size = facts->size,
        .crc32c = facts->crc32c,
        .has_crc32c = facts->has_crc32c,
        .may_grow = facts->is_rapid && !is_finalized,
    };
}

static void end_call(GcsCall *gcs_call, ReadError error)
{
    _cleanup_free_ char *refusal = gcs_call->refusal;
    Call *call = gcs_call->call;

    buffer_clear(&gcs_call->target);
    free(gcs_call->bucket);
    free(gcs_call);
    call->handle = NULL;
    call->refusal = refusal;
    call->done(call, error);
}

static uint64_t on_object_answered(Download *download, const ObjectFacts *facts, const Headers *headers)
{
    GcsCall *gcs_call = CONTAINER_OF(download, GcsCall, download);
    _cleanup_(buffer_clear) Buffer blob = {0};

    gcs_call->has_stale_headers = facts->metageneration < gcs_call->live.metageneration;
    if (gcs_call->has_stale_headers)
        return 0;

    object_headers_pack(headers, &blob);
    Answer answer = {
        .info = info_from_facts(facts, false),
        .blob = {blob.data, blob.size},
        .offset = download->offset,
        .length = download->length,
    };
    return gcs_call->call->answered(gcs_call->call, &answer);
}

static void on_object_received(Download *download, const void *data, size_t size)
{
    Call *call = CONTAINER_OF(download, GcsCall, download)->call;

    metric_add(fetched_bytes_total, size);
    call->received(call, data, size);
}

static void start_stat(GcsCall *gcs_call);

static void on_object_done(Download *download, ReadError error)
{
    GcsCall *gcs_call = CONTAINER_OF(download, GcsCall, download);
    bool was_replaced_since_stat = error == ERROR_NOT_FOUND && gcs_call->live.generation != 0 && !download->is_answered;

    /* No edge cache keeps a stat. The download is then repeated with the generation that the stat names. */
    if (download->met_edge_cache)
        start_stat(gcs_call);
    else
        end_call(gcs_call, gcs_call->has_stale_headers || was_replaced_since_stat ? ERROR_NOT_CACHEABLE : error);
}

static void start_download(GcsCall *gcs_call, uint64_t generation)
{
    const Call *call = gcs_call->call;
    Download *download = &gcs_call->download;

    *download = (Download){.key = call->key,
                           .generation = generation,
                           .answered = on_object_answered,
                           .received = on_object_received,
                           .done = on_object_done};
    if (call->kind == CALL_BYTES) {
        download->offset = call->offset;
        download->length = call->length;
        download->is_suffix = call->is_suffix;
    }
    metric_count(fetched_gets_total);
    gcs_call->fetch = &download->fetch;
    download_start(download, gcs_call->gcs->upstream, &gcs_call->options);
}

/* Tells a reply that was damaged on its way from one that merely lacks what we look for. */
static bool is_json(const char *body, size_t size)
{
    json_auto_t *value = json_loadb(body, size, JSON_ALLOW_NUL, NULL);

    return value;
}

static int on_resource(BufferedGet *get, int status, const char *body, size_t size)
{
    static const char no_bucket[] = "bucket does not exist";
    GcsCall *gcs_call = CONTAINER_OF(get, GcsCall, get);
    Call *call = gcs_call->call;
    _cleanup_(buffer_clear) Buffer blob = {0};
    ResourceFacts facts;

    if (status == 404 && !memmem(body, size, no_bucket, strlen(no_bucket)))
        return ERROR_NOT_FOUND;
    if (status != 200)
        return ERROR_DENIED;
    if (resource_parse(body, size, call->full_projection, &facts, &blob) < 0)
        return is_json(body, size) ? ERROR_NOT_CACHEABLE : ERROR_UNAVAILABLE;
    if (call->generation != 0 && facts.object.generation != call->generation)
        return ERROR_UNAVAILABLE;
    if (facts.has_customer_encryption)
        return ERROR_NOT_CACHEABLE;

    if (call->kind == CALL_RESOURCE)
        call->answered(call, &(Answer){.info = info_from_facts(&facts.object, facts.is_finalized),
                                       .blob = {blob.data, blob.size}});
    else
        gcs_call->live = facts.object;
    return 0;
}

static void gather_object(void *context, const ListingItem *item)
{
    Gathering *gathering = context;

    if (gathering->count == gathering->capacity) {
        gathering->capacity = MAX(16, 2 * gathering->capacity);
        gathering->objects = xrealloc(gathering->objects, gathering->capacity * sizeof(ListedObject));
    }

    ListedObject *object = &gathering->objects[gathering->count++];
    *object = (ListedObject){
        .key = xasprintf("%s/%s", gathering->bucket, item->name),
        .info = info_from_facts(&item->facts.object, item->facts.is_finalized),
    };
    /* GCS lists encrypted objects without their checksums, so those items cannot answer a stat. */
    if (item->blob && item->facts.object.has_crc32c && !item->facts.has_customer_encryption)
        object->resource = (Slice){memcpy(xmalloc(item->blob_size), item->blob, item->blob_size), item->blob_size};
}

static void gathering_clear(Gathering *gathering)
{
    for (size_t i = 0; i < gathering->count; i++) {
        free((void *)gathering->objects[i].key);
        free((void *)gathering->objects[i].resource.data);
    }
    free(gathering->objects);
}

static char *describe_refusal(int status, const char *body, size_t size)
{
    json_auto_t *reply = json_loadb(body, size, 0, NULL);
    const char *message = json_string_value(json_object_get(json_object_get(reply, "error"), "message"));

    return xasprintf("GCS refuses to list it (HTTP %d)%s%s", status, message ? ": " : "", message ?: "");
}

static int on_listing(BufferedGet *get, int status, const char *body, size_t size)
{
    GcsCall *gcs_call = CONTAINER_OF(get, GcsCall, get);
    Call *call = gcs_call->call;
    _cleanup_(gathering_clear) Gathering gathering = {.bucket = gcs_call->bucket};
    Answer answer = {.blob = {body, call->kind == CALL_LISTING ? size : 0}};
    ListingPage page = {0};

    if (status != 200) {
        gcs_call->refusal = describe_refusal(status, body, size);
        return ERROR_DENIED;
    }
    if (gcs_call->describes_objects && listing_walk(body, size, gcs_call->blobs, gather_object, &gathering, &page) >= 0)
        answer.page = (ListedPage){
            .objects = gathering.objects,
            .count = gathering.count,
            .hides_no_names = gcs_call->hides_no_names,
            .is_last = !page.next_page_token,
            .next_token = page.next_page_token,
            .is_empty = !page.next_page_token && page.item_count == 0 && page.prefix_count == 0,
        };
    else if (call->kind == CALL_PAGE || !is_json(body, size))
        return ERROR_UNAVAILABLE;

    call->answered(call, &answer);
    free(page.next_page_token);
    return 0;
}

static void on_get_done(BufferedGet *get, ReadError error)
{
    GcsCall *gcs_call = CONTAINER_OF(get, GcsCall, get);

    if (error == 0 && gcs_call->live.generation != 0)
        start_download(gcs_call, gcs_call->live.generation);
    else
        end_call(gcs_call, error);
}

static void start_get(GcsCall *gcs_call, int (*arrived)(BufferedGet *, int, const char *, size_t))
{
    BufferedGet *get = &gcs_call->get;

    *get = (BufferedGet){.target = gcs_call->target.data, .arrived = arrived, .done = on_get_done};
    gcs_call->fetch = &get->fetch;
    buffered_get_start(get, gcs_call->gcs->upstream, &gcs_call->options, gcs_call->gcs->buffers);
}

/* Returns the key's name. */
static const char *begin_target(GcsCall *gcs_call)
{
    const char *key = gcs_call->call->key, *slash = strchr(key, '/');

    gcs_call->bucket = xstrndup(key, (size_t)(slash - key));
    buffer_printf(&gcs_call->target, "/storage/v1/b/%s/o", gcs_call->bucket);
    return slash + 1;
}

static void start_stat(GcsCall *gcs_call)
{
    const Call *call = gcs_call->call;
    const char *name = begin_target(gcs_call);

    buffer_append_char(&gcs_call->target, '/');
    url_append_encoded(&gcs_call->target, name);
    buffer_printf(&gcs_call->target, "?prettyPrint=false&projection=%s", call->full_projection ? "full" : "noAcl");
    if (call->generation != 0)
        buffer_printf(&gcs_call->target, "&generation=%" PRIu64, call->generation);
    metric_count(fetched_gets_total);
    start_get(gcs_call, on_resource);
}

static void append_parameter(Buffer *target, const char *name, const char *value)
{
    if (!value)
        return;
    buffer_printf(target, "&%s=", name);
    url_append_encoded(target, value);
}

static void describe_page(GcsCall *gcs_call)
{
    const PageQuery *query = &gcs_call->call->page;
    const char *prefix = begin_target(gcs_call);
    Buffer *target = &gcs_call->target;

    buffer_append_text(target, PAGE_QUERY);
    append_parameter(target, "prefix", prefix);
    append_parameter(target, "startOffset", query->first_name);
    append_parameter(target, "endOffset", query->end_name);
    append_parameter(target, "matchGlob", query->glob);
    append_parameter(target, "pageToken", query->token);
    gcs_call->describes_objects = true;
    gcs_call->hides_no_names = !query->glob;
}

static void describe_client_listing(GcsCall *gcs_call)
{
    _cleanup_(request_freep) Request *request = request_parse("GET", gcs_call->call->target, NULL, 0);

    buffer_append_text(&gcs_call->target, request->upstream_target);
    gcs_call->bucket = xstrdup(request->bucket ?: "");
    if (request->kind != REQUEST_LISTING)
        return;

    ListingQuery query = listing_query(request);
    gcs_call->describes_objects = query.has_complete_items;
    gcs_call->hides_no_names = query.hides_no_names;
    if (gcs_call->call->wants_resources)
        gcs_call->blobs = request->full_projection ? LISTING_FULL_BLOBS : LISTING_NO_ACL_BLOBS;
}

static void start_listing(GcsCall *gcs_call)
{
    if (gcs_call->call->kind == CALL_PAGE)
        describe_page(gcs_call);
    else
        describe_client_listing(gcs_call);
    gcs_call->options.subject = gcs_call->bucket;
    gcs_call->options.is_slow = true;
    metric_count(fetched_listings_total);
    start_get(gcs_call, on_listing);
}

static void start(Origin *origin, Call *call)
{
    GcsCall *gcs_call = call->handle = xnew(GcsCall);

    gcs_call->gcs = CONTAINER_OF(origin, GcsOrigin, origin);
    gcs_call->call = call;
    gcs_call->options = (FetchOptions){
        .subject = call->key, .project = call->project, .priority = call->priority, .lead_bytes = call->lead_bytes};
    if (call->kind == CALL_BYTES)
        gcs_call->options.expected_bytes = MIN(call->likely_bytes ?: UINT64_MAX, call->length);
    if (call->kind == CALL_HEAD || call->kind == CALL_BYTES)
        start_download(gcs_call, call->generation);
    else if (call->kind == CALL_RESOURCE)
        start_stat(gcs_call);
    else
        start_listing(gcs_call);
}

static void promote(Origin *origin, Call *call)
{
    GcsCall *gcs_call = call->handle;

    gcs_call->options.priority = PRIORITY_DEMAND;
    fetch_promote(gcs_call->fetch);
}

static RunAdvice advise(Origin *origin)
{
    return scheduler_advise(CONTAINER_OF(origin, GcsOrigin, origin)->upstream->options.scheduler);
}

static void cancel(Origin *origin, Call *call)
{
    fetch_cancel(((GcsCall *)call->handle)->fetch);
}

Origin *gcs_origin_new(Upstream *upstream, Budget *buffers)
{
    GcsOrigin *gcs = xnew(GcsOrigin);

    *gcs = (GcsOrigin){.origin = {start, promote, cancel, advise}, .upstream = upstream, .buffers = buffers};
    return &gcs->origin;
}

void gcs_origin_free(Origin *origin)
{
    if (origin)
        free(CONTAINER_OF(origin, GcsOrigin, origin));
}
