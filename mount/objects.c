#include "mount/objects.h"

#include <inttypes.h>

#include "base/log.h"
#include "mount/call.h"
#include "protocol/json.h"
#include "protocol/object.h"
#include "protocol/text.h"
#include "protocol/url.h"

#define LISTED_FIELDS "items(name,generation,size),prefixes,nextPageToken"

static int error_of_response(const Response *response, const char *key)
{
    if (response->status == 404)
        return -ENOENT;
    if (response->status == 401 || response->status == 403) {
        log_warning_limited("gs://%s: GCS or the daemon's allow-bucket refuses it (HTTP %d)", key, response->status);
        return -EACCES;
    }
    if (response_reports_damage(response)) {
        log_warning_limited("gs://%s came from GCS with bytes that do not match its CRC32C", key);
        return -EBADMSG;
    }
    log_warning_limited("gs://%s: cannot use the reply (HTTP %d) %.200s", key, response->status,
                        response->status >= 400 ? (const char *)response->body.data : "");
    return -EIO;
}

/* With its slashes escaped, no name can be taken for a route of the JSON API. */
static int call_object(const Operation *operation, const char *key, uint64_t generation, DaemonCall call,
                       Response *response, ObjectReply *ret)
{
    _cleanup_(buffer_clear) Buffer target = {0};
    const char *name = strchr(key, '/') + 1;

    buffer_append_char(&target, '/');
    buffer_append(&target, key, (size_t)(name - key));
    url_append_encoded(&target, name);
    if (generation != 0)
        buffer_printf(&target, "?generation=%" PRIu64, generation);
    call.target = target.data;

    int r = call_daemon(operation, &call, response);
    if (r < 0)
        return r;
    if (response->status == 416)
        return -ESTALE;
    if (object_reply_parse(response->status, &response->headers, ret) < 0 || ret->facts.generation == 0)
        return error_of_response(response, key);
    return 0;
}

int object_stat(const Operation *operation, const char *key, bool will_be_read, Identity *ret, Lease *ret_lease)
{
    _cleanup_(response_clear) Response response = {0};
    DaemonCall call = {"HEAD", .wants_lease = true, .reads_all = will_be_read};
    ObjectReply reply;

    int r = call_object(operation, key, 0, call, &response, &reply);
    if (r < 0)
        return r;
    *ret = (Identity){reply.facts.generation, reply.facts.size};
    *ret_lease = lease_of_response(&response);
    return 0;
}

static int check_bytes(const char *key, const Response *response, const ObjectReply *reply, const DaemonCall *call)
{
    if (!reply->is_stored_bytes) {
        log_warning_limited("gs://%s cannot be read as a file: GCS sends it only decompressed", key);
        return -EIO;
    }
    if (reply->offset != call->offset || reply->length != call->length || response->body.size != call->length)
        return error_of_response(response, key);
    return 0;
}

int object_read(const Operation *operation, const char *key, const ObjectRange *range, Response *ret)
{
    DaemonCall call = {"GET", .reads_all = range->reads_all, .may_pipe = range->may_pipe, .offset = range->offset,
                       .length = range->length};
    ObjectReply reply;

    int r = call_object(operation, key, range->generation, call, ret, &reply);
    if (r == -ENOENT || (r == 0 && reply.facts.generation != range->generation))
        return -ESTALE;
    return r < 0 ? r : check_bytes(key, ret, &reply, &call);
}

int object_read_if_live(const Operation *operation, const char *key, Identity expected, Response *ret)
{
    DaemonCall call = {"GET", .wants_lease = true, .length = expected.size};
    ObjectReply reply;

    int r = call_object(operation, key, 0, call, ret, &reply);
    if (r == -ENOENT || (r == 0 && !identity_equal((Identity){reply.facts.generation, reply.facts.size}, expected)))
        return -ESTALE;
    return r < 0 ? r : check_bytes(key, ret, &reply, &call);
}

void folder_page_clear(FolderPage *page)
{
    for (size_t i = 0; i < page->count; i++)
        free(page->names[i].name);
    free(page->names);
    free(page->next_token);
    *page = (FolderPage){0};
}

static bool add_object(FolderPage *page, const char *prefix, const json_t *item, Lease lease)
{
    const char *name = startswith(json_member_text(item, "name") ?: "", prefix);
    Identity identity;

    if (!name || !parse_u64(json_member_text(item, "generation"), &identity.generation) ||
        !parse_u64(json_member_text(item, "size") ?: "0", &identity.size) || identity_is_folder(identity))
        return false;
    page->names[page->count++] = (ListedName){xstrdup(name), identity, lease};
    return true;
}

static bool add_folder(FolderPage *page, const char *prefix, const json_t *item, Lease lease)
{
    const char *name = startswith(json_string_value(item) ?: "", prefix);

    if (isempty(name))
        return false;
    page->names[page->count++] = (ListedName){xstrndup(name, strcspn(name, "/")), .lease = lease};
    return true;
}

static bool parse_page(const Response *response, const char *prefix, FolderPage *page)
{
    json_auto_t *reply = json_parse_object(response->body.data, response->body.size);
    json_t *items = json_object_get(reply, "items"), *prefixes = json_object_get(reply, "prefixes"), *item;
    const char *token = json_member_text(reply, "nextPageToken");
    size_t index, most = page->count + json_array_size(items) + json_array_size(prefixes);
    Lease lease = lease_of_response(response);
    bool is_sound = reply && !json_object_get(reply, "error");

    page->names = xrealloc(page->names, (most + 1) * sizeof(ListedName));
    json_array_foreach (items, index, item)
        is_sound &= add_object(page, prefix, item, lease);
    json_array_foreach (prefixes, index, item)
        is_sound &= add_folder(page, prefix, item, lease);
    page->next_token = isempty(token) ? NULL : xstrdup(token);
    return is_sound;
}

static int list(const Operation *operation, const char *key, const char *token, const char *parameter, FolderPage *page,
                Lease *ret_lease)
{
    _cleanup_(response_clear) Response response = {0};
    _cleanup_(buffer_clear) Buffer target = {0};
    int bucket_length = (int)strcspn(key, "/");
    _cleanup_free_ char *prefix = key[bucket_length] ? xasprintf("%s/", key + bucket_length + 1) : xstrdup("");

    buffer_printf(&target, "/storage/v1/b/%.*s/o?prettyPrint=false&delimiter=%%2F&%s&prefix=", bucket_length, key,
                  parameter);
    url_append_encoded(&target, prefix);
    if (token) {
        buffer_append_text(&target, "&pageToken=");
        url_append_encoded(&target, token);
    }

    int r = call_daemon(operation, &(DaemonCall){"GET", target.data, .wants_lease = true}, &response);
    if (r < 0)
        return r;
    *ret_lease = lease_of_response(&response);
    return response.status == 200 && parse_page(&response, prefix, page) ? 0 : error_of_response(&response, key);
}

int folder_list(const Operation *operation, const char *key, const char *token, FolderPage *page)
{
    return list(operation, key, token, "fields=" LISTED_FIELDS, page, &(Lease){0});
}

/* In the words of gcsfs's question, which the daemon can answer for a cached object. GCS may send empty pages. */
int folder_find(const Operation *operation, const char *key, Lease *ret_lease)
{
    _cleanup_free_ char *token = NULL;

    do {
        _cleanup_(folder_page_clear) FolderPage page = {0};

        int r = list(operation, key, token, "maxResults=1", &page, ret_lease);
        if (r < 0 || page.count > 0 || !strchr(key, '/'))
            return r;
        free(token);
        token = TAKE_PTR(page.next_token);
    } while (token);
    return -ENOENT;
}
