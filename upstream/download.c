#include "upstream/download.h"

#include <inttypes.h>

#include "protocol/errors.h"
#include "protocol/url.h"

#define ERROR_BODY_LIMIT (16 * KIB)
/* Reading through more than this takes longer than asking again. */
#define CHEAP_SKIP (4 * MIB)

static Download *download_of(Fetch *fetch)
{
    return CONTAINER_OF(fetch, Download, fetch);
}

static void describe(Fetch *fetch, FetchRequest *request)
{
    const Download *download = download_of(fetch);
    const char *name = strchr(download->key, '/') + 1;

    /* With its slashes escaped, no server on the way can take a name for a path to tidy. */
    buffer_printf(&request->target, "/%.*s", (int)(name - download->key), download->key);
    url_append_encoded(&request->target, name);
    if (download->generation != 0)
        buffer_printf(&request->target, "?generation=%" PRIu64, download->generation);

    headers_add(&request->headers, "Accept-Encoding", "gzip"); /* Or GCS would decompress what is stored as gzip. */
    request->is_head = download->length == 0;

    /* Nothing is known of the size of a guess or of a name to warm. They go by the dozen, and most may be tiny. */
    bool is_blind = download->generation == 0 && !priority_is_awaited(fetch->options.priority);
    request->expected_bytes = is_blind ? 0 : download->length;
    if (request->is_head)
        return;
    if (download->is_suffix)
        headers_addf(&request->headers, "Range", "bytes=-%" PRIu64, download->length);
    else
        headers_addf(&request->headers, "Range", "bytes=%" PRIu64 "-%" PRIu64, download->offset,
                     download->offset + download->length - 1);
}

static int judge_refusal(Download *download, int status)
{
    if (status == 404) {
        download->is_not_found = true;
        return FETCH_MORE;
    }
    if (status == 412 && download->generation != 0)
        return ERROR_NOT_FOUND;
    if (status == 416)
        return download->is_answered ? ERROR_UNAVAILABLE : ERROR_BAD_RANGE;
    return ERROR_DENIED;
}

/* Finds the offset within the reply's body, and returns false if it is better to ask again. */
static bool locate(Download *download, int status, const ObjectReply *object, uint64_t offset)
{
    if (offset < object->offset || offset - object->offset >= object->length)
        return false;
    download->skip = offset - object->offset;
    download->available = object->length - download->skip;
    if (status == 206)
        return download->skip == 0;
    if (download->skip <= CHEAP_SKIP || download->has_met_ignored_range)
        return true;
    download->has_met_ignored_range = true;
    return false;
}

static int answer(Download *download, const ObjectFacts *facts, const Headers *headers)
{
    download->is_answered = true;
    download->generation = facts->generation;

    uint64_t wanted = download->answered(download, facts, headers);
    download->length = MIN(download->length, wanted);
    return download->length > 0 ? FETCH_MORE : FETCH_COMPLETE;
}

/* Google's edge caches keep public objects for up to an hour, and say so in Age as any HTTP cache must. */
static bool is_from_edge_cache(const TransferState *reply)
{
    return !streq(headers_get(&reply->headers, "Age") ?: "0", "0");
}

static int on_replied(Fetch *fetch, const TransferState *reply)
{
    Download *download = download_of(fetch);
    ObjectReply object;

    download->is_not_found = false;
    buffer_clear(&download->error_body);
    if (reply->status != 200 && reply->status != 206)
        return judge_refusal(download, reply->status);

    /* An empty object may answer a suffix with the impossible "bytes 0-0/0". */
    if (download->length > 0 && streq(headers_get(&reply->headers, "x-goog-stored-content-length") ?: "", "0"))
        return judge_refusal(download, 416);

    /* A service that names no generation will not do so next time either. */
    if (object_reply_parse(reply->status, &reply->headers, &object) < 0)
        return headers_get(&reply->headers, "x-goog-generation") ? ERROR_UNAVAILABLE : ERROR_NOT_CACHEABLE;
    if (download->generation != 0 && object.facts.generation != download->generation)
        return ERROR_UNAVAILABLE;
    download->met_edge_cache = download->generation == 0 && is_from_edge_cache(reply);
    if (!object.is_stored_bytes || download->met_edge_cache)
        return ERROR_NOT_CACHEABLE;
    if (download->length == 0)
        return answer(download, &object.facts, &reply->headers);

    uint64_t size = object.facts.size;
    uint64_t offset = download->is_suffix ? size - MIN(size, download->length) : download->offset;
    if (offset >= size)
        return judge_refusal(download, 416);
    if (!locate(download, reply->status, &object, offset))
        return ERROR_UNAVAILABLE;
    if (download->is_answered)
        return FETCH_MORE;

    download->is_suffix = false;
    download->offset = offset;
    download->length = MIN(download->length, size - offset);
    return answer(download, &object.facts, &reply->headers);
}

/* From the answer on, offset and length are what is still to come. */
static int on_received(Fetch *fetch, const char *data, size_t size)
{
    Download *download = download_of(fetch);

    if (download->is_not_found) {
        buffer_append(&download->error_body, data, MIN(size, ERROR_BODY_LIMIT - download->error_body.size));
        return FETCH_MORE;
    }

    size_t skipped = MIN(size, download->skip);
    download->skip -= skipped;
    if (skipped == size)
        return FETCH_MORE;
    if (download->available == 0)
        return ERROR_UNAVAILABLE;

    size_t count = MIN(size - skipped, MIN(download->length, download->available));
    download->offset += count;
    download->length -= count;
    download->available -= count;
    fetch_note_progress(fetch);
    download->received(download, data + skipped, count);
    return download->length > 0 ? FETCH_MORE : FETCH_COMPLETE;
}

static int on_ended(Fetch *fetch)
{
    const Download *download = download_of(fetch);
    const Buffer *body = &download->error_body;

    if (!download->is_not_found)
        return ERROR_UNAVAILABLE;

    _cleanup_free_ char *code = body->size > 0 ? xml_error_code(body->data, body->size) : NULL;
    return code && streq(code, "NoSuchBucket") ? ERROR_DENIED : ERROR_NOT_FOUND;
}

static void on_done(Fetch *fetch, ReadError error)
{
    Download *download = download_of(fetch);

    buffer_clear(&download->error_body);
    download->done(download, error);
}

void download_start(Download *download, Upstream *upstream, const FetchOptions *options)
{
    static const FetchHandler handler = {describe, on_replied, on_received, on_ended, on_done};

    fetch_start(&download->fetch, upstream, options, &handler);
}
