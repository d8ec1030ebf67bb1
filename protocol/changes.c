#include "protocol/changes.h"

#include "protocol/framing.h"
#include "protocol/gzip.h"
#include "protocol/json.h"
#include "protocol/multipart.h"
#include "protocol/text.h"
#include "protocol/xml.h"

/* One request, or one call of a batch, under examination. */
typedef struct Call {
    const Request *request;
    const char *body;
    size_t size;
    bool is_complete;
    Changes *changes;
    size_t listed_names; /* How many its body has named so far. */
    bool removes;        /* The names that are being added. */
} Call;

static ChangesResult refuse(Changes *changes, int status, const char *message)
{
    changes->refusal = (Refusal){status, message};
    return CHANGES_REFUSED;
}

static void add_bucket(Changes *changes, const char *bucket)
{
    for (size_t i = 0; i < changes->bucket_count; i++)
        if (streq(changes->buckets[i], bucket))
            return;
    changes->buckets = xrealloc(changes->buckets, (changes->bucket_count + 1) * sizeof(char *));
    changes->buckets[changes->bucket_count++] = xstrdup(bucket);
}

/* Takes the key over. The array doubles whenever its count is a power of two. */
static void add_change(Changes *changes, Change change)
{
    if ((changes->count & (changes->count - 1)) == 0)
        changes->items = xrealloc(changes->items, MAX(2 * changes->count, 1) * sizeof(Change));
    changes->items[changes->count++] = change;
}

/* A NULL folder is the whole bucket, and so is one whose name GCS may read in its own way. */
static ChangesResult change_folder(const Call *call, const char *bucket, const char *folder, bool outlasts_reply)
{
    if (!folder || !object_name_is_valid(folder) || call->request->has_broken_escape)
        folder = "";

    const char *slash = *folder && folder[strlen(folder) - 1] != '/' ? "/" : "";
    add_change(call->changes, (Change){xasprintf("%s/%s%s", bucket, folder, slash), true, outlasts_reply, false});
    return CHANGES_KNOWN;
}

static ChangesResult change_bucket(const Call *call)
{
    return change_folder(call, call->request->bucket, NULL, false);
}

/* Likewise, a name that is NULL or doubtful stands for the whole bucket. */
static ChangesResult change_name_in(const Call *call, const char *bucket, const char *name)
{
    if (!name || !object_name_is_valid(name) || call->request->has_broken_escape || call->request->has_dot_segments)
        return change_folder(call, bucket, NULL, false);
    add_change(call->changes, (Change){.key = xasprintf("%s/%s", bucket, name), .removes = call->removes});
    return CHANGES_KNOWN;
}

static ChangesResult change_name(const Call *call, const char *name)
{
    return change_name_in(call, call->request->bucket, name);
}

static void change_listed_name(void *context, const char *name)
{
    Call *call = context;

    if (call->listed_names <= LIMIT_LISTED_NAMES)
        change_name(call, call->listed_names < LIMIT_LISTED_NAMES ? name : NULL);
    call->listed_names++;
}

static bool awaits_body(const Call *call, size_t limit)
{
    return !call->is_complete && call->size <= limit;
}

/* Returns a new reference, or NULL. */
static json_t *parse_metadata(const char *text, size_t size)
{
    return size <= LIMIT_METADATA_BYTES ? json_parse_object(text, size) : NULL;
}

/* The first value of a parameter, or NULL if it is absent, empty, or contradicted by another. */
static const char *sole_value(const Request *request, const char *name)
{
    const char *value = request_query_value(request, name);

    for (size_t i = 0; value && i < request->parameter_count; i++)
        if (streq(request->parameters[i].name, name) && !streq(request->parameters[i].value, value))
            return NULL;
    return value;
}

/* Finds the resource at the start of an upload. Returns false if more of the body is needed. */
static bool read_upload_metadata(const Call *call, json_t **ret)
{
    Multipart multipart;
    Part part;

    if (!multipart_open(&multipart, request_header(call->request, "Content-Type"), call->body,
                        MIN(call->size, LIMIT_METADATA_BYTES))) {
        *ret = call->is_complete ? parse_metadata(call->body, call->size) : NULL;
    } else if (multipart_next(&multipart, &part) == PART_WHOLE) {
        *ret = parse_metadata(part.content, (size_t)(part.end - part.content));
        return true;
    }
    return !awaits_body(call, LIMIT_METADATA_BYTES);
}

static ChangesResult find_in_upload(const Call *call)
{
    const Request *request = call->request;
    const char *type = request_query(request, "uploadType") ?: "", *name = sole_value(request, "name");
    json_auto_t *metadata = NULL;

    if (request_query_value(request, "upload_id"))
        return change_name(call, request->session_name ?: name);

    /* The parameter overrides the body. */
    if (!request_query_value(request, "name") && !streq(type, "media")) {
        if (!read_upload_metadata(call, &metadata))
            return CHANGES_NEED_BODY;
        name = json_member_text(metadata, "name");
    }
    if (request->route == ROUTE_UPLOAD && !is_one_of(type, "media multipart")) {
        call->changes->opens_session = true;
        if (name && object_name_is_valid(name) && !request->has_broken_escape)
            call->changes->session_name = xstrdup(name);
    }
    return change_name(call, name);
}

static ChangesResult find_in_compose(Call *call)
{
    if (awaits_body(call, LIMIT_METADATA_BYTES))
        return CHANGES_NEED_BODY;

    json_auto_t *body = parse_metadata(call->body, call->size);
    if (!body)
        return change_bucket(call);

    json_t *deletes = json_object_get(body, "deleteSourceObjects"), *source;
    size_t index;
    call->removes = deletes && !json_is_false(deletes);
    if (call->removes)
        json_array_foreach (json_object_get(body, "sourceObjects"), index, source)
            change_listed_name(call, json_member_text(source, "name"));
    call->removes = false;
    return change_name(call, call->request->name);
}

/* Whether the segments after the bucket are those of a pattern such as "o * compose". */
static bool path_is(const Request *request, const char *pattern)
{
    size_t matched = 0;

    for (const char *end; *pattern; pattern = *end ? end + 1 : end, matched++) {
        end = strchrnul(pattern, ' ');
        if (matched == request->segment_count)
            return false;

        const char *segment = request->segments[matched];
        if (*pattern != '*' &&
            !slice_equal((Slice){segment, strlen(segment)}, (Slice){pattern, (size_t)(end - pattern)}))
            return false;
    }
    return matched == request->segment_count;
}

static ChangesResult change_destination(const Call *call, const char *bucket, const char *name)
{
    if (!bucket_name_is_valid(bucket)) {
        call->changes->has_unclear_bucket = true;
        return CHANGES_KNOWN;
    }
    add_bucket(call->changes, bucket);
    return change_name_in(call, bucket, name);
}

/* Emulators take raw slashes in names, so even a path of no known shape may be a copy to another bucket. */
static ChangesResult find_in_unknown_call(const Call *call)
{
    const char *const *segments = call->request->segments;

    for (size_t i = 2; i + 2 < call->request->segment_count; i++)
        if (streq(segments[i + 1], "b") && is_one_of(segments[i], "copyTo rewriteTo"))
            change_destination(call, segments[i + 2], NULL);
    return change_bucket(call);
}

static ChangesResult find_in_folder_call(const Call *call)
{
    const Request *request = call->request;

    if (path_is(request, "*")) {
        if (awaits_body(call, LIMIT_METADATA_BYTES))
            return CHANGES_NEED_BODY;

        json_auto_t *body = parse_metadata(call->body, call->size);
        return change_folder(call, request->bucket, json_member_text(body, "name"), false);
    }
    if (path_is(request, "* * renameTo folders *")) {
        change_folder(call, request->bucket, request->segments[1], true);
        return change_folder(call, request->bucket, request->segments[4], true);
    }
    if (path_is(request, "* *") || path_is(request, "* * iam"))
        return change_folder(call, request->bucket, request->segments[1], false);
    return change_folder(call, request->bucket, path_is(request, "* * deleteRecursive") ? request->segments[1] : NULL,
                         true);
}

static ChangesResult find_in_json_call(Call *call)
{
    const Request *request = call->request;

    if (path_is(request, "o"))
        return find_in_upload(call);
    if (path_is(request, "restore") || path_is(request, "relocate") ||
        (path_is(request, "o bulkRestore") && streq(request->method, "POST")))
        return change_folder(call, request->bucket, NULL, true);
    call->removes = path_is(request, "o *") && streq(request->method, "DELETE");
    if (path_is(request, "o *") || path_is(request, "o * acl") || path_is(request, "o * acl *") ||
        path_is(request, "o * iam") || path_is(request, "o * restore"))
        return change_name(call, request->name);
    if (path_is(request, "o * compose"))
        return find_in_compose(call);
    if (path_is(request, "o * copyTo b * o *") || path_is(request, "o * rewriteTo b * o *"))
        return change_destination(call, request->segments[4], request->segments[6]);
    if (path_is(request, "o * moveTo o *")) {
        call->removes = true;
        change_name(call, request->name);
        call->removes = false;
        return change_name(call, request->segments[4]);
    }
    if (request->segment_count > 0 && is_one_of(request->segments[0], "folders managedFolders"))
        return find_in_folder_call(call);
    return find_in_unknown_call(call);
}

/* Returns the name of a form's field, to be freed, or NULL. */
static char *form_field_name(const Part *part)
{
    _cleanup_(headers_clear) Headers headers = {0};

    part_read_headers(part, &headers);
    return header_parameter(headers_get(&headers, "Content-Disposition") ?: "", "name");
}

/* The file is a form's last field. */
static ChangesResult find_in_form(Call *call)
{
    Multipart multipart;
    PartResult result;
    Part part;

    if (!multipart_open(&multipart, request_header(call->request, "Content-Type"), call->body,
                        MIN(call->size, LIMIT_METADATA_BYTES)))
        return change_bucket(call);

    while ((result = multipart_next(&multipart, &part)) != PART_NONE) {
        _cleanup_free_ char *field = result == PART_WHOLE || part.content < part.end ? form_field_name(&part) : NULL;

        if (field && strcaseeq(field, "file"))
            return call->listed_names > 0 ? CHANGES_KNOWN : change_bucket(call);
        if (result == PART_CUT)
            return awaits_body(call, LIMIT_METADATA_BYTES) ? CHANGES_NEED_BODY : change_bucket(call);
        if (field && strcaseeq(field, "key")) {
            _cleanup_free_ char *name = xstrndup(part.content, (size_t)(part.end - part.content));

            change_listed_name(call, strstr(name, "${") ? NULL : name);
        }
    }
    return change_bucket(call);
}

static ChangesResult find_in_multi_delete(Call *call)
{
    if (awaits_body(call, LIMIT_DELETE_BYTES))
        return CHANGES_NEED_BODY;
    call->removes = true;
    if (call->size > LIMIT_DELETE_BYTES || !xml_visit_texts(call->body, call->size, "Key", change_listed_name, call))
        return change_bucket(call);
    return CHANGES_KNOWN;
}

/* The value is "bucket/name", escaped, perhaps after a slash. */
static void add_copy_source(Changes *changes, const char *value)
{
    _cleanup_(request_freep) Request *source = request_parse("GET", value, NULL, 0);

    if (source->api == API_XML && source->bucket)
        add_bucket(changes, source->bucket);
    else
        changes->has_unclear_bucket = true;
}

static ChangesResult find_in_xml_call(Call *call)
{
    const Request *request = call->request;

    for (size_t i = 0; i < request->headers.count; i++) {
        const Header *header = &request->headers.items[i];

        if (strcaseeq(header->name, "x-goog-copy-source") || strcaseeq(header->name, "x-amz-copy-source"))
            add_copy_source(call->changes, header->value);
    }
    if (request->segment_count > 0) {
        /* This session's URL has the name in its path. */
        call->changes->opens_session = request_header(request, "x-goog-resumable");
        call->removes = streq(request->method, "DELETE") && !request_query(request, "uploadId") &&
                        !request_query(request, "upload_id");
        return change_name(call, request->name);
    }
    if (!streq(request->method, "POST"))
        return change_bucket(call);
    return request_query(request, "delete") ? find_in_multi_delete(call) : find_in_form(call);
}

static ChangesResult find_in_call(Call *call, bool only_reads)
{
    const Request *request = call->request;
    Changes *changes = call->changes;

    changes->only_reads &= only_reads;
    if (request->bucket_scope == BUCKET_NONE) {
        changes->has_call_on_no_bucket |= request->route != ROUTE_OWN;
        /* A form may name its bucket in a field. */
        changes->has_unclear_bucket |= request->api == API_XML && !only_reads;
        return CHANGES_KNOWN;
    }
    if (request->bucket_scope == BUCKET_UNCLEAR) {
        changes->has_unclear_bucket = true;
        if (request->has_dot_segments && !only_reads)
            return refuse(changes, 400,
                          "A \".\" or \"..\" in the path may lead out of the bucket. Send the name's slashes as %2F.");
        return CHANGES_KNOWN;
    }

    add_bucket(changes, request->bucket);
    if (only_reads)
        return CHANGES_KNOWN;
    return request->api == API_XML ? find_in_xml_call(call) : find_in_json_call(call);
}

static ChangesResult refuse_malformed_batch(Changes *changes)
{
    return refuse(changes, 400, "The batch is not an uncompressed multipart body with one JSON API call in each part.");
}

static bool part_is_verbatim(const Part *part)
{
    _cleanup_(headers_clear) Headers headers = {0};

    if (!part_read_headers(part, &headers))
        return false;

    const char *encoding = headers_get(&headers, "Content-Transfer-Encoding");
    return !encoding || strcaseeq(encoding, "binary") || strcaseeq(encoding, "8bit") || strcaseeq(encoding, "7bit");
}

static ChangesResult find_in_batch_part(const Call *batch, const Part *part)
{
    _cleanup_(headers_clear) Headers headers = {0};
    BatchCall parsed;

    if (part->content - part->start > (ptrdiff_t)LIMIT_HEADER_BYTES || !part_is_verbatim(part) ||
        !batch_call_parse(part, &parsed) ||
        parsed.message.content - part->content > (ptrdiff_t)(LIMIT_TARGET_BYTES + LIMIT_HEADER_BYTES) ||
        !part_read_headers(&parsed.message, &headers))
        return refuse_malformed_batch(batch->changes);

    _cleanup_free_ char *method = xstrndup(parsed.method, (size_t)(parsed.method_end - parsed.method));
    _cleanup_free_ char *target = xstrndup(parsed.target, (size_t)(parsed.target_end - parsed.target));
    _cleanup_(request_freep) Request *request = request_parse(method, target, headers.items, headers.count);
    if ((request->route != ROUTE_JSON && request->route != ROUTE_DOWNLOAD) || framing_check(request))
        return refuse_malformed_batch(batch->changes);

    Call call = {
        .request = request,
        .body = parsed.message.content,
        .size = (size_t)(parsed.message.end - parsed.message.content),
        .is_complete = true,
        .changes = batch->changes,
    };
    /* The batch's own headers apply to each of its calls. */
    return find_in_call(&call, request->only_reads && !batch->request->method_override);
}

/* A batch may reach any bucket, so no answer is wide enough for one that cannot be read. */
static ChangesResult find_in_batch(const Call *batch)
{
    Multipart multipart;
    PartResult result;
    Part part;
    size_t count = 0;
    uint64_t announced = 0;

    parse_u64(request_header(batch->request, "Content-Length"), &announced);
    if (MAX(batch->size, announced) > LIMIT_BATCH_BYTES)
        return refuse(batch->changes, 413, "The batch is larger than 12 MiB.");
    if (!batch->is_complete)
        return CHANGES_NEED_BODY;
    if (!multipart_open(&multipart, request_header(batch->request, "Content-Type"), batch->body, batch->size))
        return refuse_malformed_batch(batch->changes);

    while ((result = multipart_next(&multipart, &part)) == PART_WHOLE) {
        if (++count > LIMIT_BATCH_CALLS)
            return refuse(batch->changes, 400, "The batch has more than 1024 calls.");
        if (find_in_batch_part(batch, &part) == CHANGES_REFUSED)
            return CHANGES_REFUSED;
        if (batch->changes->count > LIMIT_BATCH_NAMES)
            return refuse(batch->changes, 400, "The batch changes more than 8192 names.");
    }
    if (result == PART_CUT || !multipart_is_unambiguous(&multipart, count))
        return refuse_malformed_batch(batch->changes);
    return CHANGES_KNOWN;
}

ChangesResult changes_find(const Request *request, const char *body, size_t size, bool is_complete, Changes *changes)
{
    Call call = {.request = request, .body = body ?: "", .size = size, .is_complete = is_complete, .changes = changes};

    changes_clear(changes);
    changes->only_reads = true;
    if (request->route == ROUTE_BATCH && !request->only_reads)
        return find_in_batch(&call);

    /* The Java SDK gzips its bodies. On the XML API, Content-Encoding describes the object instead. */
    _cleanup_(buffer_clear) Buffer plain = {0};
    if (request->api == API_JSON && size > 0 && strcaseeq(request_header(request, "Content-Encoding") ?: "", "gzip")) {
        call.is_complete |= !gzip_inflate_beginning(body, size, LIMIT_METADATA_BYTES + 1, &plain);
        call.body = plain.data ?: "";
        call.size = plain.size;
    }
    return find_in_call(&call, request->only_reads);
}

void changes_clear(Changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->items[i].key);
    for (size_t i = 0; i < changes->bucket_count; i++)
        free(changes->buckets[i]);
    free(changes->items);
    free(changes->buckets);
    free(changes->session_name);
    *changes = (Changes){0};
}
