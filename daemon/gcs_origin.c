#include "daemon/gcs_origin.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/metrics.h"
#include "protocol/listing.h"
#include "protocol/url.h"
#include "upstream/document.h"
#include "upstream/download.h"

#define SURVEY_QUERY                     \
    "?maxResults=1000&prettyPrint=false" \
    "&fields=nextPageToken,items(name,generation,metageneration,size,crc32c,storageClass,timeFinalized)"

typedef struct GcsOrigin {
    Origin origin;
    Upstream *upstream;
    Service *service;
} GcsOrigin;

typedef struct ObjectCall {
    Download download;
    Call *call;
} ObjectCall;

typedef struct JsonCall {
    Document document;
    Call *call;
    char *bucket;
    Buffer target;
    bool describes_objects, hides_no_names;
    ListingBlobs blobs;
} JsonCall;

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

static uint64_t on_object_answered(Download *download, const ObjectFacts *facts, const Headers *headers)
{
    Call *call = CONTAINER_OF(download, ObjectCall, download)->call;
    _cleanup_(buffer_clear) Buffer blob = {0};

    object_headers_pack(headers, &blob);
    Answer answer = {
        .info = info_from_facts(facts, false),
        .blob = {blob.data, blob.size},
        .offset = download->offset,
        .length = download->length,
    };
    return call->answered(call, &answer);
}

static void on_object_received(Download *download, const void *data, size_t size)
{
    Call *call = CONTAINER_OF(download, ObjectCall, download)->call;

    metric_add(fetched_bytes_total, size);
    call->received(call, data, size);
}

static void on_object_done(Download *download, int error)
{
    _cleanup_free_ ObjectCall *object = CONTAINER_OF(download, ObjectCall, download);

    object->call->done(object->call, error);
}

static void start_object_call(GcsOrigin *gcs, Call *call, const FetchOptions *options)
{
    ObjectCall *object = xnew(ObjectCall);
    Download *download = &object->download;

    object->call = call;
    download->key = call->key;
    download->generation = call->generation;
    if (call->kind == CALL_BYTES) {
        download->offset = call->offset;
        download->length = call->length;
        download->is_suffix = call->is_suffix;
    }
    download->answered = on_object_answered;
    download->received = on_object_received;
    download->done = on_object_done;
    download_start(download, gcs->upstream, options);
}

/* Tells a reply that was damaged on its way from one that merely lacks what we look for. */
static bool is_json(const char *body, size_t size)
{
    json_auto_t *value = json_loadb(body, size, JSON_ALLOW_NUL, NULL);

    return value;
}

static int on_resource(Document *document, int status, const char *body, size_t size)
{
    static const char no_bucket[] = "bucket does not exist";
    Call *call = CONTAINER_OF(document, JsonCall, document)->call;
    _cleanup_(buffer_clear) Buffer blob = {0};
    ResourceFacts facts;

    if (status == 404 && !memmem(body, size, no_bucket, strlen(no_bucket)))
        return -ENOENT;
    if (status != 200)
        return -EACCES;
    if (resource_parse(body, size, call->full_projection, &facts, &blob) < 0)
        return is_json(body, size) ? -EACCES : -EAGAIN;
    if (call->generation != 0 && facts.object.generation != call->generation)
        return -EAGAIN;
    if (facts.has_customer_encryption)
        return -EACCES;

    Answer answer = {.info = info_from_facts(&facts.object, facts.is_finalized), .blob = {blob.data, blob.size}};
    call->answered(call, &answer);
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

static int on_listing(Document *document, int status, const char *body, size_t size)
{
    const JsonCall *json = CONTAINER_OF(document, JsonCall, document);
    _cleanup_(gathering_clear) Gathering gathering = {.bucket = json->bucket};
    Answer answer = {0};
    ListingPage page;

    if (status != 200)
        return -EACCES;
    if (json->describes_objects && listing_walk(body, size, json->blobs, gather_object, &gathering, &page) >= 0) {
        answer.page = (ListedPage){
            .objects = gathering.objects,
            .count = gathering.count,
            .hides_no_names = json->hides_no_names,
            .is_last = !page.next_page_token,
            .is_empty = !page.next_page_token && page.item_count == 0 && page.prefix_count == 0,
        };
        free(page.next_page_token);
    } else if (!is_json(body, size)) {
        return -EAGAIN;
    }

    if (json->call->kind == CALL_LISTING)
        answer.blob = (Slice){body, size};
    json->call->answered(json->call, &answer);
    return 0;
}

static void on_json_done(Document *document, int error)
{
    JsonCall *json = CONTAINER_OF(document, JsonCall, document);
    Call *call = json->call;

    buffer_clear(&json->target);
    free(json->bucket);
    free(json);
    call->done(call, error);
}

static const char *name_in(const char *key)
{
    const char *slash = strchrnul(key, '/');

    return *slash ? slash + 1 : slash;
}

static void begin_target(JsonCall *json)
{
    json->bucket = xstrndup(json->call->key, strcspn(json->call->key, "/"));
    buffer_printf(&json->target, "/storage/v1/b/%s/o", json->bucket);
}

static void describe_stat(JsonCall *json)
{
    const Call *call = json->call;

    begin_target(json);
    buffer_append_char(&json->target, '/');
    url_append_encoded(&json->target, name_in(call->key));
    buffer_printf(&json->target, "?prettyPrint=false&projection=%s", call->full_projection ? "full" : "noAcl");
    if (call->generation != 0)
        buffer_printf(&json->target, "&generation=%" PRIu64, call->generation);
}

static void describe_survey(JsonCall *json)
{
    const Call *call = json->call;

    begin_target(json);
    buffer_append_text(&json->target, SURVEY_QUERY "&startOffset=");
    url_append_encoded(&json->target, name_in(call->key));
    if (call->end_key) {
        buffer_append_text(&json->target, "&endOffset=");
        url_append_encoded(&json->target, name_in(call->end_key));
    }
    json->describes_objects = json->hides_no_names = true;
}

static void describe_listing(JsonCall *json)
{
    _cleanup_(request_freep) Request *request = request_parse("GET", json->call->target, NULL, 0);

    buffer_append_text(&json->target, request->upstream_target);
    json->bucket = xstrdup(request->bucket ?: "");
    if (request->kind != REQUEST_LISTING)
        return;

    ListingQuery query = listing_query(request);
    json->describes_objects = query.has_complete_items;
    json->hides_no_names = query.hides_no_names;
    if (json->call->wants_resources)
        json->blobs = request->full_projection ? LISTING_FULL_BLOBS : LISTING_NO_ACL_BLOBS;
}

static void start_json_call(GcsOrigin *gcs, Call *call, FetchOptions *options)
{
    JsonCall *json = xnew(JsonCall);

    json->call = call;
    if (call->kind == CALL_RESOURCE)
        describe_stat(json);
    else if (call->kind == CALL_SURVEY)
        describe_survey(json);
    else
        describe_listing(json);

    if (call->kind != CALL_RESOURCE) {
        options->subject = json->bucket;
        options->is_slow = true;
    }
    json->document.target = json->target.data;
    json->document.arrived = call->kind == CALL_RESOURCE ? on_resource : on_listing;
    json->document.done = on_json_done;
    document_start(&json->document, gcs->upstream, options, &gcs->service->buffers);
}

static void start(Origin *origin, Call *call)
{
    GcsOrigin *gcs = CONTAINER_OF(origin, GcsOrigin, origin);
    FetchOptions options = {.subject = call->key, .project = call->project, .is_awaited = !call->is_speculative};

    if (call->kind == CALL_LISTING || call->kind == CALL_SURVEY)
        metric_count(fetched_listings_total);
    else
        metric_count(fetched_gets_total);

    if (call->kind == CALL_HEAD || call->kind == CALL_BYTES)
        start_object_call(gcs, call, &options);
    else
        start_json_call(gcs, call, &options);
}

static bool may_cache(Origin *origin, const char *key)
{
    return settings_policy(CONTAINER_OF(origin, GcsOrigin, origin)->service->settings, key)->cache;
}

Origin *gcs_origin_new(Upstream *upstream, Service *service)
{
    GcsOrigin *gcs = xnew(GcsOrigin);

    *gcs = (GcsOrigin){.origin = {start, may_cache}, .upstream = upstream, .service = service};
    return &gcs->origin;
}

void gcs_origin_free(Origin *origin)
{
    if (origin)
        free(CONTAINER_OF(origin, GcsOrigin, origin));
}
