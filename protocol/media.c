#include "protocol/media.h"

#include "protocol/errors.h"
#include "protocol/object.h"
#include "protocol/text.h"

/* One reply's worth of headers on their way out. */
typedef struct Emitter {
    const Request *request;
    const MediaObject *object;
    const MediaAnswer *answer;
    ObjectHeaders stored;
    HeaderSink sink;
    void *context;
} Emitter;

static bool varies_by_encoding(const ObjectHeaders *stored)
{
    return stored->stored_encoding && strcaseeq(stored->stored_encoding, "gzip") &&
           !header_list_has(stored->cache_control ?: "", "no-transform");
}

static const char *etag_for(Api api, const MediaObject *object, const ObjectHeaders *stored, char room[JSON_ETAG_SIZE])
{
    if (api == API_XML)
        return stored->etag;
    object_json_etag(object->generation, object->metageneration, room);
    return room;
}

MediaAnswer media_decide(const Request *request, const MediaObject *object)
{
    MediaAnswer answer = {.status = MEDIA_FORWARD};
    ObjectHeaders stored;

    if (object_headers_unpack(object->blob, object->blob_size, &stored) < 0 || stored.was_transcoded ||
        (!request->accepts_gzip && varies_by_encoding(&stored)))
        return answer;

    if (conditions_are_set(&request->conditions)) {
        char etag[JSON_ETAG_SIZE];
        Validators validators = {
            .generation = object->generation,
            .metageneration = object->metageneration,
            .etag = etag_for(request->api, object, &stored, etag),
            .last_modified = stored.last_modified,
        };
        int status = conditions_evaluate(&request->conditions, request->api, &validators);

        if (status != 0)
            return (MediaAnswer){.status = status < 0 ? MEDIA_FORWARD : status};
    }
    answer.status = range_resolve(&request->range, request->api, object->size, &answer.offset, &answer.length);
    return answer;
}

static void emit(const Emitter *emitter, const char *name, const char *value)
{
    if (value)
        emitter->sink(emitter->context, name, value);
}

static void emit_number(const Emitter *emitter, const char *name, uint64_t value)
{
    char digits[DECIMAL_SIZE];

    format_number(digits, value);
    emit(emitter, name, digits);
}

static void emit_etag(const Emitter *emitter)
{
    char etag[JSON_ETAG_SIZE];

    emit(emitter, "ETag", etag_for(emitter->request->api, emitter->object, &emitter->stored, etag));
}

/* On one line, with crc32c first and no spaces, as Node needs. Either hash may be NULL. */
static void emit_hashes(const Emitter *emitter, const char *crc32c, const char *md5)
{
    char line[sizeof("crc32c=,md5=") + sizeof(emitter->stored.crc32c_text) + sizeof(emitter->stored.md5_text)];
    char *end = line;

    if (crc32c)
        end = stpcpy(stpcpy(end, "crc32c="), crc32c);
    if (md5)
        end = stpcpy(stpcpy(end, crc32c ? ",md5=" : "md5="), md5);
    if (end > line)
        emit(emitter, "x-goog-hash", line);
}

static void emit_content_range(const Emitter *emitter)
{
    const MediaAnswer *answer = emitter->answer;
    char text[sizeof("bytes ") + 3 * DECIMAL_SIZE];
    char *end = stpcpy(text, "bytes ");

    if (answer->status == 416) {
        *end++ = '*';
    } else {
        end = format_number(end, answer->offset);
        *end++ = '-';
        end = format_number(end, answer->offset + MAX(answer->length, 1) - 1);
    }
    *end++ = '/';
    format_number(end, emitter->object->size);
    emit(emitter, "Content-Range", text);
}

/* What is true of the object whichever bytes are sent. */
static void emit_version(const Emitter *emitter)
{
    const ObjectHeaders *stored = &emitter->stored;

    emit_etag(emitter);
    emit(emitter, "Last-Modified", stored->last_modified);
    emit(emitter, "Content-Language", stored->content_language);
    emit_number(emitter, "x-goog-generation", emitter->object->generation);
    emit_number(emitter, "x-goog-metageneration", emitter->object->metageneration);
    emit_number(emitter, "x-goog-stored-content-length", emitter->object->size);
    emit(emitter, "x-goog-stored-content-encoding", stored->stored_encoding);
    emit(emitter, "x-goog-storage-class", stored->storage_class);
    if (emitter->request->api == API_XML) {
        emit_hashes(emitter, stored->crc32c, NULL);
        emit_hashes(emitter, NULL, stored->md5);
        emit(emitter, "Accept-Ranges", "bytes");
    }
}

static const char *content_type_of(const ObjectHeaders *stored)
{
    return stored->content_type ?: "application/octet-stream";
}

static void emit_json_content(const Emitter *emitter)
{
    const ObjectHeaders *stored = &emitter->stored;

    emit(emitter, "Content-Type", content_type_of(stored));
    emit(emitter, "Content-Disposition", stored->content_disposition ?: "attachment");
    emit(emitter, "Cache-Control", "no-cache, no-store, max-age=0, must-revalidate");
    emit(emitter, "Pragma", "no-cache");
    emit(emitter, "Vary", "Origin");
    emit(emitter, "Vary", "X-Origin");
    /* Some clients hold any hash against the bytes that they got. */
    if (emitter->answer->length == emitter->object->size)
        emit_hashes(emitter, stored->crc32c, emitter->answer->status == 200 ? stored->md5 : NULL);
}

static void emit_xml_content(const Emitter *emitter)
{
    const ObjectHeaders *stored = &emitter->stored;
    const Request *request = emitter->request;

    emit(emitter, "Content-Type", request_query_value(request, "response-content-type") ?: content_type_of(stored));
    emit(emitter, "Content-Disposition",
         request_query_value(request, "response-content-disposition") ?: stored->content_disposition);
    emit(emitter, "Cache-Control", stored->cache_control);
    object_headers_emit_extras(stored, emitter->sink, emitter->context);
}

static void emit_content(const Emitter *emitter)
{
    const char *encoding = emitter->stored.stored_encoding;

    if (emitter->request->api == API_XML)
        emit_xml_content(emitter);
    else
        emit_json_content(emitter);
    if (encoding && !streq(encoding, "identity"))
        emit(emitter, "Content-Encoding", encoding);
    if (varies_by_encoding(&emitter->stored))
        emit(emitter, "Vary", "Accept-Encoding");
    if (emitter->answer->status == 206)
        emit_content_range(emitter);
    emit_version(emitter);
}

void media_emit_headers(const Request *request, const MediaObject *object, const MediaAnswer *answer, HeaderSink sink,
                        void *context)
{
    Emitter emitter = {.request = request, .object = object, .answer = answer, .sink = sink, .context = context};
    int unpacked = object_headers_unpack(object->blob, object->blob_size, &emitter.stored);

    assert(unpacked == 0 && answer->status != MEDIA_FORWARD);
    if (answer->status < 300) {
        emit_content(&emitter);
    } else if (answer->status == 304) {
        emit_etag(&emitter);
    } else {
        emit(&emitter, "Content-Type", error_content_type(request));
        if (answer->status == 416 && request->api == API_XML)
            emit_version(&emitter);
        else if (answer->status == 416)
            emit_content_range(&emitter);
    }
}

void media_append_error_body(const Request *request, const MediaObject *object, const MediaAnswer *answer, Buffer *body)
{
    _cleanup_(reply_clear) Reply reply = {0};

    if (answer->status == 412)
        reply_precondition_failed(request, &reply);
    else if (answer->status == 416)
        reply_range_not_satisfiable(request, object->size, &reply);
    else
        return;
    buffer_append(body, reply.body.data, reply.body.size);
}
