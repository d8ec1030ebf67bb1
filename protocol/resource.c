#include "protocol/resource.h"

#include "protocol/fields.h"
#include "protocol/json.h"
#include "protocol/links.h"
#include "protocol/text.h"
#include "protocol/url.h"

/* A blob is its projection, then the generation, metageneration and creation time, each with a NUL, and then the
 * resource as compact JSON. That holds no control bytes, so each of those stands for a phrase. An ordinary resource
 * shrinks from 750 bytes to 130. Blobs are kept on disk: the phrases cannot change without the index's version. */
#define PROJECTION_NO_ACL 'n'
#define PROJECTION_FULL 'f'

enum {
    PHRASE_BUCKET,
    PHRASE_NAME_IN_JSON,
    PHRASE_NAME_IN_URL,
    PHRASE_GENERATION,
    PHRASE_ETAG,
    PHRASE_CREATED,
    PHRASE_FIRST_FIXED,
    PHRASE_COUNT = ' ',
};

static const char *const fixed_phrases[] = {
    "{\"kind\":\"storage#object\",\"id\":\"",
    "\",\"selfLink\":\"/storage/v1/b/",
    "\",\"mediaLink\":\"/download/storage/v1/b/",
    "/o/",
    "?generation=",
    "&alt=media\",\"name\":\"",
    "\",\"bucket\":\"",
    "\",\"generation\":\"",
    "\",\"metageneration\":\"",
    "\",\"contentType\":\"",
    "application/octet-stream",
    "\",\"storageClass\":\"",
    "STANDARD",
    "\",\"size\":\"",
    "\",\"md5Hash\":\"",
    "==\",\"crc32c\":\"",
    "==\",\"etag\":\"",
    "\",\"timeCreated\":\"",
    "\",\"updated\":\"",
    "\",\"timeStorageClassUpdated\":\"",
    "\",\"timeFinalized\":\"",
    "\",\"metadata\":{\"",
    "\"kind\":\"storage#objectAccessControl\",\"",
    "\"entity\":\"project-",
    "\",\"role\":\"",
    "\",\"projectTeam\":{\"projectNumber\":\"",
};
_Static_assert(PHRASE_FIRST_FIXED + ELEMENTSOF(fixed_phrases) == PHRASE_COUNT, "one phrase for each control byte");

/* What the other phrases are made from. */
typedef struct Identity {
    const char *bucket, *name, *created;
    uint64_t generation, metageneration;
} Identity;

typedef struct Phrases {
    Slice items[PHRASE_COUNT];
    Buffer name_in_json, name_in_url;
    char generation[DECIMAL_SIZE], etag[JSON_ETAG_SIZE];
} Phrases;

static Slice slice_of(const char *text)
{
    return (Slice){text, strlen(text)};
}

static void phrases_fill(Phrases *phrases, const Identity *identity)
{
    json_auto_t *name = json_string(identity->name);

    assert(name);
    json_append(&phrases->name_in_json, name, false);
    url_append_encoded(&phrases->name_in_url, identity->name);
    format_number(phrases->generation, identity->generation);
    object_json_etag(identity->generation, identity->metageneration, phrases->etag);

    phrases->items[PHRASE_BUCKET] = slice_of(identity->bucket);
    phrases->items[PHRASE_NAME_IN_JSON] = (Slice){phrases->name_in_json.data + 1, phrases->name_in_json.size - 2};
    phrases->items[PHRASE_NAME_IN_URL] = slice_of(phrases->name_in_url.data);
    phrases->items[PHRASE_GENERATION] = slice_of(phrases->generation);
    phrases->items[PHRASE_ETAG] = slice_of(phrases->etag);
    phrases->items[PHRASE_CREATED] = slice_of(identity->created);
    for (size_t i = 0; i < ELEMENTSOF(fixed_phrases); i++)
        phrases->items[PHRASE_FIRST_FIXED + i] = slice_of(fixed_phrases[i]);
}

static void phrases_clear(Phrases *phrases)
{
    buffer_clear(&phrases->name_in_json);
    buffer_clear(&phrases->name_in_url);
}

static void abbreviate(const Phrases *phrases, const char *json, Buffer *blob)
{
    for (size_t longest; *json; json += longest) {
        char byte = *json;

        longest = 1;
        for (size_t i = 0; i < PHRASE_COUNT; i++) {
            const char *phrase = phrases->items[i].data;
            size_t length = phrases->items[i].size;

            if (length > longest && *phrase == *json && strncmp(json, phrase, length) == 0) {
                byte = (char)i;
                longest = length;
            }
        }
        buffer_append_char(blob, byte);
    }
}

static void append_number(Buffer *blob, uint64_t value)
{
    char digits[DECIMAL_SIZE];

    buffer_append(blob, digits, (size_t)(format_number(digits, value) - digits) + 1);
}

static void pack(const json_t *resource, const ObjectFacts *facts, bool full_projection, Buffer *blob)
{
    _cleanup_(buffer_clear) Buffer json = {0}, without_hosts = {0};
    _cleanup_(phrases_clear) Phrases phrases = {0};
    Identity identity = {
        .bucket = json_member_text(resource, "bucket") ?: "",
        .name = json_member_text(resource, "name"),
        .created = json_member_text(resource, "timeCreated") ?: "",
        .generation = facts->generation,
        .metageneration = facts->metageneration,
    };

    buffer_append_char(blob, full_projection ? PROJECTION_FULL : PROJECTION_NO_ACL);
    append_number(blob, identity.generation);
    append_number(blob, identity.metageneration);
    buffer_append(blob, identity.created, strlen(identity.created) + 1);

    json_append(&json, resource, false);
    links_rewrite_json(json.data, json.size, "", &without_hosts);
    phrases_fill(&phrases, &identity);
    abbreviate(&phrases, without_hosts.data, blob);
}

/* Returns the text at the cursor and moves past its NUL, or NULL if it has none. */
static const char *take_text(const char **cursor, const char *end)
{
    const char *text = *cursor, *nul = memchr(text, '\0', (size_t)(end - text));

    if (!nul)
        return NULL;
    *cursor = nul + 1;
    return text;
}

/* Completes the identity, and returns a new reference to the resource, or NULL if the blob is damaged. */
static json_t *unpack(const char *blob, size_t size, const char *base_url, Identity *identity)
{
    _cleanup_(buffer_clear) Buffer without_hosts = {0}, json = {0};
    _cleanup_(phrases_clear) Phrases phrases = {0};
    const char *cursor = blob + 1, *end = blob + size;

    if (!parse_number(take_text(&cursor, end), &identity->generation) ||
        !parse_number(take_text(&cursor, end), &identity->metageneration) ||
        !(identity->created = take_text(&cursor, end)))
        return NULL;

    phrases_fill(&phrases, identity);
    for (; cursor < end; cursor++) {
        unsigned char byte = (unsigned char)*cursor;
        Slice piece = byte < PHRASE_COUNT ? phrases.items[byte] : (Slice){cursor, 1};

        buffer_append(&without_hosts, piece.data, piece.size);
    }
    links_rewrite_json(without_hosts.data, without_hosts.size, base_url, &json);
    return json_parse_object(json.data, json.size);
}

/* GCS sends 64-bit numbers as strings; some emulators do not. */
static bool read_number(const json_t *resource, const char *key, uint64_t *ret)
{
    const json_t *member = json_object_get(resource, key);

    if (!json_is_integer(member))
        return parse_number(json_member_text(resource, key), ret);
    *ret = (uint64_t)json_integer_value(member);
    return json_integer_value(member) >= 0;
}

int resource_from_json(json_t *resource, bool full_projection, ResourceFacts *ret, Buffer *blob)
{
    const char *crc32c = json_member_text(resource, "crc32c");
    const char *class = json_member_text(resource, "storageClass") ?: "";
    ResourceFacts facts = {
        .object.is_rapid = streq(class, "RAPID"),
        .has_retrieval_fee = is_one_of(class, "NEARLINE COLDLINE ARCHIVE"),
        .is_finalized = !isempty(json_member_text(resource, "timeFinalized")),
        .has_customer_encryption = json_is_object(json_object_get(resource, "customerEncryption")),
    };

    if (isempty(json_member_text(resource, "name")) || !read_number(resource, "generation", &facts.object.generation) ||
        !read_number(resource, "metageneration", &facts.object.metageneration) || facts.object.generation == 0)
        return -EBADMSG;
    facts.object.has_crc32c = crc32c && object_crc32c_parse(crc32c, strlen(crc32c), &facts.object.crc32c);

    /* Google's testbench leaves out a size of 0. The CRC32C of no bytes is 0 too. */
    if (json_object_get(resource, "size") ? !read_number(resource, "size", &facts.object.size)
                                          : facts.object.crc32c != 0)
        return -EBADMSG;

    if (blob)
        pack(resource, &facts.object, full_projection, blob);
    *ret = facts;
    return 0;
}

int resource_parse(const char *json, size_t size, bool full_projection, ResourceFacts *ret, Buffer *blob)
{
    json_auto_t *resource = json_parse_object(json, size);

    return resource_from_json(resource, full_projection, ret, blob);
}

static bool has_projection(const char *blob, size_t size, bool full_projection)
{
    return size > 0 && (*blob == PROJECTION_FULL || (*blob == PROJECTION_NO_ACL && !full_projection));
}

bool resource_can_answer(const Request *request, const void *blob, size_t size)
{
    return has_projection(blob, size, request->full_projection);
}

static void project(json_t *resource, bool full_projection)
{
    if (!full_projection) {
        json_object_del(resource, "acl");
        json_object_del(resource, "owner");
    }
}

json_t *resource_unpack(const char *bucket, const char *name, bool full_projection, const void *blob, size_t size)
{
    Identity identity = {.bucket = bucket, .name = name};
    json_t *resource = has_projection(blob, size, full_projection) ? unpack(blob, size, "", &identity) : NULL;

    project(resource, full_projection);
    return resource;
}

static void append_selection(const Request *request, json_t *resource, Buffer *body)
{
    project(resource, request->full_projection);

    json_auto_t *selected = request->fields ? fields_select(request->fields, resource) : json_incref(resource);
    json_append(body, selected, request->pretty_print);
}

int resource_answer(const Request *request, const void *blob, size_t size, const char *base_url, Reply *reply)
{
    Identity identity = {.bucket = request->bucket, .name = request->name};

    if (!resource_can_answer(request, blob, size))
        return -ENODATA;

    json_auto_t *resource = unpack(blob, size, base_url, &identity);
    if (!resource)
        return -EBADMSG;

    char usual_etag[JSON_ETAG_SIZE];
    const char *etag = json_member_text(resource, "etag");
    if (isempty(etag) || has_control_bytes(etag)) {
        object_json_etag(identity.generation, identity.metageneration, usual_etag);
        etag = usual_etag;
    }

    Validators validators = {
        .generation = identity.generation, .metageneration = identity.metageneration, .etag = etag};
    int status = conditions_evaluate(&request->conditions, API_JSON, &validators);
    if (status == 412) {
        reply_precondition_failed(request, reply);
        return 0;
    }

    reply->status = status ?: 200;
    headers_add(&reply->headers, "ETag", etag);
    if (reply->status == 200) {
        headers_add(&reply->headers, "Content-Type", JSON_CONTENT_TYPE);
        headers_add(&reply->headers, "Cache-Control", "private, max-age=0, must-revalidate, no-transform");
        append_selection(request, resource, &reply->body);
    }
    return 0;
}
