#include "protocol/grpc/objects.h"

#include <time.h>

#include "protocol/json.h"
#include "protocol/text.h"
#include "storage.pb-c.h"

#define MD5_BYTES 16

typedef enum ObjectField {
    FIELD_NAME = 1,
    FIELD_BUCKET = 2,
    FIELD_GENERATION = 3,
    FIELD_METAGENERATION = 4,
    FIELD_STORAGE_CLASS = 5,
    FIELD_SIZE = 6,
    FIELD_CONTENT_ENCODING = 7,
    FIELD_CONTENT_DISPOSITION = 8,
    FIELD_CACHE_CONTROL = 9,
    FIELD_CONTENT_LANGUAGE = 11,
    FIELD_CONTENT_TYPE = 13,
    FIELD_CHECKSUMS = 16,
    FIELD_UPDATE_TIME = 17,
    FIELD_METADATA = 22,
    FIELD_ETAG = 27,
    FIELD_FINALIZE_TIME = 36,
} ObjectField;

/* Protobuf's parsers refuse a whole message for one string that is not UTF-8, which a header need not be. */
static void put_header(Buffer *out, uint32_t field, const char *value)
{
    if (value && utf8_is_valid(value))
        wire_put_text(out, field, value);
}

static void put_bucket(Buffer *out, const char *bucket, size_t length)
{
    Buffer resource = {0};

    buffer_append_text(&resource, "projects/_/buckets/");
    buffer_append(&resource, bucket, length);
    wire_put_message(out, FIELD_BUCKET, &resource);
}

static void put_time(Buffer *out, uint32_t field, uint64_t seconds, uint64_t nanoseconds)
{
    Buffer time = {0};

    wire_put_number(&time, 1, seconds);
    wire_put_number(&time, 2, nanoseconds);
    wire_put_message(out, field, &time);
}

/* Both are in base64, or NULL. */
static void put_checksums(Buffer *out, const char *crc32c_text, const char *md5_text)
{
    Buffer checksums = {0};
    uint8_t md5[MD5_BYTES];
    uint32_t crc32c;

    if (crc32c_text && object_crc32c_parse(crc32c_text, strlen(crc32c_text), &crc32c))
        wire_put_fixed32(&checksums, 1, crc32c);
    if (md5_text && base64_decode(md5_text, strlen(md5_text), md5, sizeof(md5)))
        wire_put_bytes(&checksums, 2, (Slice){md5, sizeof(md5)});
    if (checksums.size > 0)
        wire_put_message(out, FIELD_CHECKSUMS, &checksums);
}

static void put_metadata(Buffer *out, const char *name, const char *value)
{
    Buffer entry = {0};

    put_header(&entry, 1, name);
    put_header(&entry, 2, value);
    wire_put_message(out, FIELD_METADATA, &entry);
}

static void put_extra_header(void *out, const char *name, const char *value)
{
    if ((name = startswith_no_case(name, "x-goog-meta-")))
        put_metadata(out, name, value);
}

void rpc_object_from_headers(const char *key, const ObjectFacts *facts, const ObjectHeaders *headers, Buffer *out)
{
    size_t bucket_length = strcspn(key, "/");
    char etag[JSON_ETAG_SIZE];
    uint64_t modified = 0;

    wire_put_text(out, FIELD_NAME, key + bucket_length + 1);
    put_bucket(out, key, bucket_length);
    wire_put_number(out, FIELD_GENERATION, facts->generation);
    wire_put_number(out, FIELD_METAGENERATION, facts->metageneration);
    put_header(out, FIELD_STORAGE_CLASS, headers->storage_class);
    wire_put_number(out, FIELD_SIZE, facts->size);
    if (!streq(headers->stored_encoding ?: "", "identity"))
        put_header(out, FIELD_CONTENT_ENCODING, headers->stored_encoding);
    put_header(out, FIELD_CONTENT_DISPOSITION, headers->content_disposition);
    put_header(out, FIELD_CACHE_CONTROL, headers->cache_control);
    put_header(out, FIELD_CONTENT_LANGUAGE, headers->content_language);
    put_header(out, FIELD_CONTENT_TYPE, headers->content_type);
    put_checksums(out, headers->crc32c, headers->md5);
    if (headers->last_modified && http_date_parse(headers->last_modified, &modified))
        put_time(out, FIELD_UPDATE_TIME, modified, 0);
    object_headers_emit_extras(headers, put_extra_header, out);
    object_json_etag(facts->generation, facts->metageneration, etag);
    wire_put_text(out, FIELD_ETAG, etag);

    /* No header has this time, and without it clients take the object for one that still grows. */
    put_time(out, FIELD_FINALIZE_TIME, MAX(modified, 1), 0);
}

typedef enum MemberKind {
    MEMBER_TEXT,
    MEMBER_NUMBER,
    MEMBER_FLAG,
    MEMBER_TIME,
    MEMBER_METADATA,
    MEMBER_MESSAGE,
    MEMBER_MESSAGES,
    MEMBER_LEFT_OUT,
} MemberKind;

/* How members of a JSON object become fields. A table ends with a zeroed one. */
typedef struct Member {
    const char *names; /* Separated by spaces. */
    uint32_t field;
    MemberKind kind;
    const struct Member *members;
} Member;

// clang-format off
static const Member team_members[] = {{"projectNumber", .field = 1}, {"team", .field = 2}, {0}};
static const Member owner_members[] = {{"entity", .field = 1}, {"entityId", .field = 2}, {0}};
static const Member acl_members[] = {
    {"role", .field = 1}, {"id", .field = 2}, {"entity", .field = 3}, {"entityId", .field = 4}, {"email", .field = 5},
    {"domain", .field = 6}, {"projectTeam", 7, MEMBER_MESSAGE, team_members}, {"etag", .field = 8},
    {"kind selfLink bucket object generation", .kind = MEMBER_LEFT_OUT},
    {0},
};
static const Member object_members[] = {
    {"name", .field = FIELD_NAME},
    {"generation", FIELD_GENERATION, .kind = MEMBER_NUMBER},
    {"metageneration", FIELD_METAGENERATION, .kind = MEMBER_NUMBER},
    {"storageClass", .field = FIELD_STORAGE_CLASS},
    {"size", FIELD_SIZE, .kind = MEMBER_NUMBER},
    {"contentEncoding", .field = FIELD_CONTENT_ENCODING},
    {"contentDisposition", .field = FIELD_CONTENT_DISPOSITION},
    {"cacheControl", .field = FIELD_CACHE_CONTROL},
    {"acl", 10, MEMBER_MESSAGES, acl_members},
    {"contentLanguage", .field = FIELD_CONTENT_LANGUAGE},
    {"timeDeleted", 12, .kind = MEMBER_TIME},
    {"contentType", .field = FIELD_CONTENT_TYPE},
    {"timeCreated", 14, .kind = MEMBER_TIME},
    {"componentCount", 15, .kind = MEMBER_NUMBER},
    {"updated", FIELD_UPDATE_TIME, .kind = MEMBER_TIME},
    {"kmsKeyName", .field = 18},
    {"timeStorageClassUpdated", 19, .kind = MEMBER_TIME},
    {"temporaryHold", 20, .kind = MEMBER_FLAG},
    {"retentionExpirationTime", 21, .kind = MEMBER_TIME},
    {"metadata", FIELD_METADATA, .kind = MEMBER_METADATA},
    {"eventBasedHold", 23, .kind = MEMBER_FLAG},
    {"owner", 24, MEMBER_MESSAGE, owner_members},
    {"customTime", 26, .kind = MEMBER_TIME},
    {"etag", .field = FIELD_ETAG},
    {"timeFinalized", FIELD_FINALIZE_TIME, .kind = MEMBER_TIME},
    {"kind id selfLink mediaLink bucket crc32c md5Hash", .kind = MEMBER_LEFT_OUT},
    {0},
};
// clang-format on

/* "2026-01-02T03:04:05.678Z" */
static bool put_json_time(Buffer *out, uint32_t field, const char *text)
{
    struct tm time = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &time) : NULL;
    uint64_t nanoseconds = 0, unit = 1000000000;

    if (rest && *rest == '.')
        for (rest++; *rest >= '0' && *rest <= '9'; rest++)
            nanoseconds += (uint64_t)(*rest - '0') * (unit /= 10);
    put_time(out, field, (uint64_t)timegm(&time), nanoseconds);
    return rest && streq(rest, "Z");
}

static bool put_members(Buffer *out, const Member *members, json_t *object);

static bool put_json_message(Buffer *out, const Member *member, json_t *object)
{
    Buffer message = {0};
    bool is_understood = put_members(&message, member->members, object);

    wire_put_message(out, member->field, &message);
    return is_understood;
}

static bool put_member(Buffer *out, const Member *member, json_t *value)
{
    const char *text = json_string_value(value), *name;
    uint64_t number = (uint64_t)json_integer_value(value);
    json_t *item;
    size_t index;

    switch (member->kind) {
    case MEMBER_TEXT:
        wire_put_text(out, member->field, text);
        return text;
    case MEMBER_NUMBER:
        if (!json_is_integer(value) && !parse_number(text, &number))
            return false;
        wire_put_number(out, member->field, number);
        return true;
    case MEMBER_FLAG:
        wire_put_number(out, member->field, json_is_true(value));
        return json_is_boolean(value);
    case MEMBER_TIME:
        return put_json_time(out, member->field, text);
    case MEMBER_METADATA:
        json_object_foreach (value, name, item)
            put_metadata(out, name, json_string_value(item));
        return json_is_object(value);
    case MEMBER_MESSAGE:
        return put_json_message(out, member, value);
    case MEMBER_MESSAGES:
        json_array_foreach (value, index, item)
            if (!put_json_message(out, member, item))
                return false;
        return json_is_array(value);
    default:
        return true;
    }
}

static bool put_members(Buffer *out, const Member *members, json_t *object)
{
    const char *name;
    json_t *value;

    json_object_foreach (object, name, value) {
        const Member *member = members;

        while (member->names && !is_one_of(name, member->names))
            member++;
        if (!member->names || !put_member(out, member, value))
            return false;
    }
    return json_is_object(object);
}

bool rpc_object_from_json(json_t *resource, Buffer *out)
{
    const char *bucket = json_member_text(resource, "bucket");

    if (!bucket)
        return false;
    put_bucket(out, bucket, strlen(bucket));
    put_checksums(out, json_member_text(resource, "crc32c"), json_member_text(resource, "md5Hash"));
    return put_members(out, object_members, resource);
}

static void visit_object(const Pb__Object *object, void (*visit)(void *context, const RpcObject *object), void *context)
{
    if (!object)
        return;

    _cleanup_free_ char *bucket = wire_copy_text(object->bucket.data, object->bucket.len);
    _cleanup_free_ char *name = wire_copy_text(object->name.data, object->name.len);
    bool has_crc32c = object->checksums && object->checksums->has_crc32c;
    ObjectFacts facts = {(uint64_t)object->generation, (uint64_t)object->metageneration, (uint64_t)object->size,
                         has_crc32c ? object->checksums->crc32c : 0, .has_crc32c = has_crc32c};

    visit(context, &(RpcObject){bucket, name, facts, object->has_finalize_time});
}

bool rpc_objects_visit(RpcKind kind, Slice response, void (*visit)(void *context, const RpcObject *object),
                       void *context)
{
    static const ProtobufCMessageDescriptor *const types[RPC_OPERATION + 1] = {
        [RPC_READ] = &pb__read_response__descriptor,
        [RPC_BIDI_READ] = &pb__read_response__descriptor,
        [RPC_STAT] = &pb__object__descriptor,
        [RPC_LIST] = &pb__list_objects_response__descriptor,
        [RPC_UPLOAD] = &pb__write_response__descriptor,
        [RPC_QUERY_UPLOAD] = &pb__write_response__descriptor,
        [RPC_REWRITE] = &pb__rewrite_response__descriptor,
    };

    if (!types[kind])
        return true;

    void *message = protobuf_c_message_unpack(types[kind], NULL, response.size, response.data);
    if (!message)
        return false;

    if (kind == RPC_STAT)
        visit_object(message, visit, context);
    else if (kind == RPC_READ || kind == RPC_BIDI_READ)
        visit_object(((Pb__ReadResponse *)message)->metadata, visit, context);
    else if (kind == RPC_LIST)
        for (size_t i = 0; i < ((Pb__ListObjectsResponse *)message)->n_objects; i++)
            visit_object(((Pb__ListObjectsResponse *)message)->objects[i], visit, context);
    else if (kind == RPC_REWRITE)
        visit_object(((Pb__RewriteResponse *)message)->resource, visit, context);
    else
        visit_object(((Pb__WriteResponse *)message)->resource, visit, context);
    protobuf_c_message_free_unpacked(message, NULL);
    return true;
}
