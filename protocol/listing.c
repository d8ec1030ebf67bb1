#include "protocol/listing.h"

#include "protocol/json.h"
#include "protocol/text.h"
#include "protocol/url.h"

#define FLAGS "includeFoldersAsPrefixes includeTrailingDelimiter softDeleted versions"

/* These do not decide which names a page has. */
#define PRESENTATION "alt prettyPrint projection quotaUser tensorstore userProject"

/* Whether GCS answers the same without it. Go sends most parameters empty or false. */
static bool is_default(const Parameter *parameter)
{
    return !*parameter->value || (is_one_of(parameter->name, FLAGS) && strcaseeq(parameter->value, "false")) ||
           (streq(parameter->name, "maxResults") && streq(parameter->value, "1000"));
}

static bool is_selective(const Parameter *parameter)
{
    return !is_default(parameter) && !is_one_of(parameter->name, PRESENTATION);
}

/* A parameter that we have never heard of might do anything, so callers list those that they can allow. */
static bool selects_only_by(const Request *request, const char *names)
{
    for (size_t i = 0; i < request->parameter_count; i++)
        if (is_selective(&request->parameters[i]) && !is_one_of(request->parameters[i].name, names))
            return false;
    return true;
}

static const char *value_of(const Request *request, const char *name)
{
    return request_query(request, name) ?: "";
}

#define BOUNDS "prefix startOffset endOffset pageToken maxResults"

ListingQuery listing_query(const Request *request)
{
    const char *prefix = value_of(request, "prefix");
    size_t length = strlen(prefix);

    return (ListingQuery){
        .prefix = prefix,
        .start_offset = value_of(request, "startOffset"),
        .end_offset = value_of(request, "endOffset"),
        .is_first_page = !request_query_value(request, "pageToken"),
        .has_complete_items = selects_only_by(
            request, BOUNDS " delimiter matchGlob filter includeFoldersAsPrefixes includeTrailingDelimiter"),
        .hides_no_names = selects_only_by(request, BOUNDS),
        .is_directory_probe = length > 1 && prefix[length - 1] == '/' && streq(value_of(request, "delimiter"), "/") &&
                              streq(value_of(request, "maxResults"), "1") &&
                              selects_only_by(request, "prefix delimiter maxResults"),
    };
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const Parameter *)a)->name, ((const Parameter *)b)->name);
}

char *listing_cache_key(const Request *request)
{
    _cleanup_free_ Parameter *sorted = xcalloc(request->parameter_count + 1, sizeof(Parameter));
    size_t count = 0;
    Buffer key = {0};

    for (size_t i = 0; i < request->parameter_count; i++)
        if (is_selective(&request->parameters[i]) && !streq(request->parameters[i].name, "prefix"))
            sorted[count++] = request->parameters[i];
    qsort(sorted, count, sizeof(Parameter), compare_names);

    /* All that follows the prefix is escaped, so that no prefix can imitate it. */
    buffer_printf(&key, "%s/%s\n%c%c", request->bucket, value_of(request, "prefix"),
                  request->full_projection ? 'F' : 'f', request->pretty_print ? 'P' : 'p');
    url_append_encoded(&key, request->billing_project ?: "");
    for (size_t i = 0; i < count; i++) {
        bool is_true = is_one_of(sorted[i].name, FLAGS) && strcaseeq(sorted[i].value, "true");

        buffer_append_char(&key, '&');
        url_append_encoded(&key, sorted[i].name);
        buffer_append_char(&key, '=');
        url_append_encoded(&key, is_true ? "true" : sorted[i].value);
    }
    return buffer_take(&key);
}

static bool is_array_or_absent(const json_t *value)
{
    return !value || json_is_null(value) || json_is_array(value);
}

static void visit_item(json_t *resource, ListingBlobs blobs, ListingVisitor visit, void *context)
{
    _cleanup_(buffer_clear) Buffer blob = {0};
    ListingItem item = {.name = json_member_text(resource, "name")};

    resource_from_json(resource, blobs == LISTING_FULL_BLOBS, &item.facts, blobs == LISTING_NO_BLOBS ? NULL : &blob);
    item.blob = blob.data;
    item.blob_size = blob.size;
    visit(context, &item);
}

int listing_walk(const char *json, size_t size, ListingBlobs blobs, ListingVisitor visit, void *context,
                 ListingPage *ret)
{
    json_auto_t *page = json_parse_object(json, size);
    json_t *items = json_object_get(page, "items"), *prefixes = json_object_get(page, "prefixes"), *resource;
    const char *token = json_member_text(page, "nextPageToken");
    ResourceFacts facts;
    size_t index;

    /* Any of these would otherwise pass for the end of the listing, and so for proof that names are gone. */
    if (!page || json_object_get(page, "error") || !is_array_or_absent(items) || !is_array_or_absent(prefixes) ||
        (!token && json_object_get(page, "nextPageToken")))
        return -EBADMSG;
    json_array_foreach (items, index, resource)
        if (resource_from_json(resource, false, &facts, NULL) < 0)
            return -EBADMSG;

    if (visit)
        json_array_foreach (items, index, resource)
            visit_item(resource, blobs, visit, context);
    *ret = (ListingPage){
        .item_count = json_array_size(items),
        .prefix_count = json_array_size(prefixes),
        .next_page_token = isempty(token) ? NULL : xstrdup(token),
    };
    return 0;
}
