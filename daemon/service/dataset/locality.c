#include "daemon/service/dataset/locality.h"

#include "base/thread.h"
#include "protocol/json.h"
#include "protocol/text.h"
#include "protocol/url.h"
#include "upstream/auth/identity.h"
#include "upstream/probe.h"

static void *ask_metadata_server(void *context)
{
    _cleanup_free_ char *zone = probe_zone();
    const char *end = zone ? strrchr(zone, '-') : NULL;
    Region *region = context;

    region->name = end ? xstrndup(zone, (size_t)(end - zone)) : NULL;
    region->is_pending = false;
    return NULL;
}

static void region_find(Region *region)
{
    if (region->was_asked)
        return;
    region->was_asked = true;
    region->is_pending = region->has_thread = metadata_server_is_named() || machine_is_googles();
    if (region->has_thread)
        region->thread = thread_start("region", ask_metadata_server, region);
}

void region_clear(Region *region)
{
    if (region->has_thread)
        pthread_join(region->thread, NULL);
    free(region->name);
}

static void on_layout(BufferedRequest *request)
{
    Locality *locality = CONTAINER_OF(request, Locality, request);
    json_auto_t *layout = request->status == 200 ? json_parse_object(request->reply.data, request->reply.size) : NULL;

    locality->is_local = streq(json_member_text(layout, "locationType") ?: "", "region") &&
                         strcaseeq(json_member_text(layout, "location") ?: "", locality->region->name);
    locality->is_pending = false;
    buffered_request_clear(request);
}

void locality_find(Locality *locality, Region *region, Upstream *upstream, const char *folder)
{
    if (locality->was_asked)
        return;
    region_find(region);
    locality->is_pending = region->is_pending;
    if (locality->is_pending)
        return;
    locality->was_asked = true;
    if (!region->name)
        return;

    /* Unlike the bucket's resource, its layout takes only the right to list. */
    const char *slash = strchr(folder, '/');
    locality->is_pending = true;
    locality->region = region;
    locality->request = (BufferedRequest){.method = "GET", .is_repeatable = true, .done = on_layout};
    buffer_printf(&locality->request.target, "/storage/v1/b/%.*s/storageLayout?prefix=", (int)(slash - folder), folder);
    url_append_encoded(&locality->request.target, slash + 1);
    buffered_request_start(&locality->request, upstream);
}

void locality_clear(Locality *locality)
{
    buffered_request_clear(&locality->request);
    *locality = (Locality){0};
}
