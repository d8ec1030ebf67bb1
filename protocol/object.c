#include "protocol/object.h"

#include "protocol/range.h"
#include "protocol/text.h"

/* A blob is a run of records, each beginning with a tag. An ordinary object takes 33 bytes.
 * Blobs are kept on disk: add tags and common values at the end only. */
typedef enum Tag {
    /* Text and a NUL follow. */
    TAG_CONTENT_TYPE,
    TAG_CACHE_CONTROL,
    TAG_CONTENT_DISPOSITION,
    TAG_CONTENT_LANGUAGE,
    TAG_STORED_ENCODING,
    TAG_STORAGE_CLASS,
    TAG_LAST_MODIFIED,
    TAG_ETAG,

    TAG_CRC32C,           /* 4 bytes follow. */
    TAG_MD5,              /* 16 bytes follow. */
    TAG_MODIFIED_SECONDS, /* 4 bytes follow. */
    TAG_ETAG_IS_MD5,
    TAG_TRANSCODED,
    TAG_EXTRAS, /* The rest is names and values, each with its NUL. */

    TAG_FIRST_COMMON = 32, /* From here on, a tag stands for one of common_values. */
} Tag;

#define MD5_SIZE 16

static const struct {
    Tag tag;
    const char *value;
} common_values[] = {
    {TAG_CACHE_CONTROL, "private, max-age=0"},
    {TAG_CACHE_CONTROL, "public, max-age=3600"},
    {TAG_STORED_ENCODING, "identity"},
    {TAG_STORED_ENCODING, "gzip"},
    {TAG_STORAGE_CLASS, "STANDARD"},
    {TAG_STORAGE_CLASS, "REGIONAL"},
    {TAG_STORAGE_CLASS, "MULTI_REGIONAL"},
    {TAG_STORAGE_CLASS, "NEARLINE"},
    {TAG_CONTENT_TYPE, "application/octet-stream"},
    {TAG_CONTENT_TYPE, "application/json"},
    {TAG_CONTENT_TYPE, "application/x-tar"},
    {TAG_CONTENT_TYPE, "image/jpeg"},
    {TAG_CONTENT_TYPE, "image/png"},
    {TAG_CONTENT_TYPE, "text/plain"},
};

/* Leaves *value alone if the header is absent. Fails if it is malformed, or repeated with another value. */
static bool read_number(const Headers *headers, const char *name, uint64_t *value)
{
    const char *first = headers_get(headers, name);

    for (size_t i = 0; first && i < headers->count; i++)
        if (strcaseeq(headers->items[i].name, name) && !streq(headers->items[i].value, first))
            return false;
    return !first || parse_number(first, value);
}

/* The kind is "crc32c=" or "md5=". Hashes may share a line or have one each. */
static bool read_hash(const Headers *headers, const char *kind, uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < headers->count; i++) {
        const char *list = headers->items[i].value, *element, *hash;
        size_t length;

        if (!strcaseeq(headers->items[i].name, "x-goog-hash"))
            continue;
        while ((element = header_list_next(&list, &length)))
            if ((hash = startswith(element, kind)))
                return base64_decode(hash, length - strlen(kind), bytes, size);
    }
    return false;
}

static uint32_t load_big_endian(const uint8_t bytes[4])
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

bool object_headers_crc32c(const Headers *headers, uint32_t *ret)
{
    uint8_t bytes[4];

    if (!read_hash(headers, "crc32c=", bytes, sizeof(bytes)))
        return false;
    *ret = load_big_endian(bytes);
    return true;
}

static const char *sent_encoding(const Headers *headers)
{
    return headers_get(headers, "Content-Encoding") ?: "identity";
}

static const char *stored_encoding(const Headers *headers)
{
    return headers_get(headers, "x-goog-stored-content-encoding") ?: sent_encoding(headers);
}

static bool is_transcoded(const Headers *headers)
{
    return !strcaseeq(stored_encoding(headers), sent_encoding(headers)) ||
           headers_get(headers, "x-guploader-response-body-transformations");
}

static bool has_customer_key(const Headers *headers)
{
    return headers_get(headers, "x-goog-encryption-key-sha256");
}

#define SIZE_UNKNOWN UINT64_MAX

/* Finds which bytes the body holds, and holds the stated size against the one that the body implies. */
static bool locate_body(int status, const Headers *headers, ObjectReply *reply)
{
    const char *content_range = headers_get(headers, "Content-Range");
    uint64_t content_length = SIZE_UNKNOWN, size;

    if (!read_number(headers, "Content-Length", &content_length))
        return false;
    if (status == 200)
        size = reply->length = content_length != SIZE_UNKNOWN ? content_length : reply->facts.size;
    else if (!content_range || !content_range_parse(content_range, &reply->offset, &reply->length, &size))
        return false;

    /* The stated size of an object that is being appended to can lag. */
    if (reply->facts.size == SIZE_UNKNOWN || (reply->facts.is_rapid && size > reply->facts.size))
        reply->facts.size = size;
    return size == reply->facts.size && (content_length == SIZE_UNKNOWN || content_length == reply->length);
}

/* The size may be left unknown. */
static bool read_facts(const Headers *headers, ObjectFacts *facts)
{
    /* Emulators leave the metageneration out. */
    *facts = (ObjectFacts){.metageneration = 1, .size = SIZE_UNKNOWN};
    facts->is_rapid = streq(headers_get(headers, "x-goog-storage-class") ?: "", "RAPID");
    facts->has_crc32c = object_headers_crc32c(headers, &facts->crc32c);
    return read_number(headers, "x-goog-generation", &facts->generation) && facts->generation != 0 &&
           read_number(headers, "x-goog-metageneration", &facts->metageneration) &&
           read_number(headers, "x-goog-stored-content-length", &facts->size);
}

int object_facts_parse(const Headers *headers, ObjectFacts *ret)
{
    ObjectFacts facts;

    if (!read_facts(headers, &facts) || facts.size == SIZE_UNKNOWN)
        return -EBADMSG;
    *ret = facts;
    return 0;
}

int object_reply_parse(int status, const Headers *headers, ObjectReply *ret)
{
    ObjectReply reply = {0};

    if ((status != 200 && status != 206 && status != 416) || !read_facts(headers, &reply.facts))
        return -EBADMSG;

    /* GCS ignores the range when it transcodes, so a 416 is always about the stored bytes. */
    reply.is_stored_bytes = !has_customer_key(headers) && (status == 416 || !is_transcoded(headers));
    if (status != 416 && reply.is_stored_bytes && !locate_body(status, headers, &reply))
        return -EBADMSG;
    if (reply.facts.size == SIZE_UNKNOWN)
        return -EBADMSG;
    *ret = reply;
    return 0;
}

static void format_md5_etag(const uint8_t md5[MD5_SIZE], char *out)
{
    *out++ = '"';
    for (size_t i = 0; i < MD5_SIZE; i++) {
        *out++ = "0123456789abcdef"[md5[i] >> 4];
        *out++ = "0123456789abcdef"[md5[i] & 15];
    }
    *out++ = '"';
    *out = '\0';
}

static void pack_record(Buffer *blob, size_t tag, const void *data, size_t size)
{
    buffer_append_char(blob, (char)tag);
    buffer_append(blob, data, size);
}

static void pack_text(Buffer *blob, Tag tag, const char *value)
{
    if (!value || !header_value_is_valid(value))
        return;
    for (size_t i = 0; i < ELEMENTSOF(common_values); i++)
        if (common_values[i].tag == tag && streq(common_values[i].value, value)) {
            pack_record(blob, TAG_FIRST_COMMON + i, NULL, 0);
            return;
        }
    pack_record(blob, tag, value, strlen(value) + 1);
}

static void pack_last_modified(Buffer *blob, const char *date)
{
    char formatted[HTTP_DATE_SIZE] = "";
    uint64_t seconds = 0;

    if (!date)
        return;
    if (http_date_parse(date, &seconds))
        http_date_format((uint32_t)seconds, formatted);
    if (*date && streq(formatted, date))
        pack_record(blob, TAG_MODIFIED_SECONDS, &(uint32_t){htobe32((uint32_t)seconds)}, 4);
    else
        pack_text(blob, TAG_LAST_MODIFIED, date);
}

static void pack_hashes_and_etag(Buffer *blob, const Headers *headers)
{
    const char *etag = headers_get(headers, "ETag");
    uint8_t hash[MD5_SIZE];
    char md5_etag[2 * MD5_SIZE + 3];

    if (read_hash(headers, "crc32c=", hash, 4))
        pack_record(blob, TAG_CRC32C, hash, 4);
    if (read_hash(headers, "md5=", hash, MD5_SIZE)) {
        pack_record(blob, TAG_MD5, hash, MD5_SIZE);
        format_md5_etag(hash, md5_etag);
        if (etag && streq(etag, md5_etag)) {
            pack_record(blob, TAG_ETAG_IS_MD5, NULL, 0);
            return;
        }
    }
    pack_text(blob, TAG_ETAG, etag);
}

static bool is_extra(const Header *header)
{
    static const char *const kept_elsewhere[] = {
        "generation", "metageneration", "hash", "storage-class", "stored-content-encoding", "stored-content-length",
    };
    const char *name = startswith_no_case(header->name, "x-goog-");

    for (size_t i = 0; name && i < ELEMENTSOF(kept_elsewhere); i++)
        if (strcaseeq(name, kept_elsewhere[i]))
            return false;
    return name && header_name_is_valid(header->name) && header_value_is_valid(header->value);
}

void object_headers_pack(const Headers *headers, Buffer *blob)
{
    pack_text(blob, TAG_CONTENT_TYPE, headers_get(headers, "Content-Type"));
    pack_text(blob, TAG_CACHE_CONTROL, headers_get(headers, "Cache-Control"));
    pack_text(blob, TAG_CONTENT_DISPOSITION, headers_get(headers, "Content-Disposition"));
    pack_text(blob, TAG_CONTENT_LANGUAGE, headers_get(headers, "Content-Language"));
    pack_text(blob, TAG_STORED_ENCODING, stored_encoding(headers));
    pack_text(blob, TAG_STORAGE_CLASS, headers_get(headers, "x-goog-storage-class"));
    pack_last_modified(blob, headers_get(headers, "Last-Modified"));
    pack_hashes_and_etag(blob, headers);
    if (is_transcoded(headers) || has_customer_key(headers))
        pack_record(blob, TAG_TRANSCODED, NULL, 0);

    pack_record(blob, TAG_EXTRAS, NULL, 0);
    for (size_t i = 0; i < headers->count; i++) {
        const Header *header = &headers->items[i];

        if (!is_extra(header))
            continue;
        buffer_append(blob, header->name, strlen(header->name) + 1);
        buffer_append(blob, header->value, strlen(header->value) + 1);
    }
}

/* The take_*() functions move headers->extras through the blob, and return NULL if it is damaged. */
static const uint8_t *take_bytes(ObjectHeaders *headers, size_t size)
{
    const char *bytes = headers->extras;

    if ((size_t)(headers->end - bytes) < size)
        return NULL;
    headers->extras += size;
    return (const uint8_t *)bytes;
}

static const char *take_text(ObjectHeaders *headers)
{
    const char *text = headers->extras;

    return take_bytes(headers, strnlen(text, (size_t)(headers->end - text)) + 1) && header_value_is_valid(text) ? text
                                                                                                                : NULL;
}

static const char **text_member(ObjectHeaders *headers, Tag tag)
{
    const char **members[] = {
        &headers->content_type,    &headers->cache_control, &headers->content_disposition, &headers->content_language,
        &headers->stored_encoding, &headers->storage_class, &headers->last_modified,       &headers->etag,
    };

    return members[tag];
}

static bool unpack_record(ObjectHeaders *headers, size_t tag)
{
    const uint8_t *bytes;

    if (tag <= TAG_ETAG)
        return (*text_member(headers, (Tag)tag) = take_text(headers));

    switch (tag) {
    case TAG_CRC32C:
        if (!(bytes = take_bytes(headers, 4)))
            return false;
        base64_encode(bytes, 4, headers->crc32c_text);
        headers->crc32c = headers->crc32c_text;
        return true;
    case TAG_MD5:
        if (!(bytes = take_bytes(headers, MD5_SIZE)))
            return false;
        base64_encode(bytes, MD5_SIZE, headers->md5_text);
        format_md5_etag(bytes, headers->md5_etag);
        headers->md5 = headers->md5_text;
        return true;
    case TAG_MODIFIED_SECONDS:
        if (!(bytes = take_bytes(headers, 4)))
            return false;
        http_date_format(load_big_endian(bytes), headers->date_text);
        headers->last_modified = headers->date_text;
        return true;
    case TAG_ETAG_IS_MD5:
        headers->etag = headers->md5_etag;
        return headers->md5;
    case TAG_TRANSCODED:
        headers->was_transcoded = true;
        return true;
    default:
        if (tag < TAG_FIRST_COMMON || tag - TAG_FIRST_COMMON >= ELEMENTSOF(common_values))
            return false;
        *text_member(headers, common_values[tag - TAG_FIRST_COMMON].tag) = common_values[tag - TAG_FIRST_COMMON].value;
        return true;
    }
}

int object_headers_unpack(const void *blob, size_t size, ObjectHeaders *ret)
{
    const uint8_t *tag;

    if (size == 0)
        return -EBADMSG;
    *ret = (ObjectHeaders){.extras = blob, .end = (const char *)blob + size};
    while ((tag = take_bytes(ret, 1)) && *tag != TAG_EXTRAS)
        if (!unpack_record(ret, *tag))
            return -EBADMSG;
    if (!tag)
        return -EBADMSG;

    const char *extras = ret->extras;
    while (ret->extras < ret->end) {
        const char *name = take_text(ret);

        if (!name || !header_name_is_valid(name) || !take_text(ret))
            return -EBADMSG;
    }
    ret->extras = extras;
    return 0;
}

void object_headers_emit_extras(const ObjectHeaders *headers, HeaderSink sink, void *context)
{
    for (const char *name = headers->extras, *value; name < headers->end; name = value + strlen(value) + 1) {
        value = name + strlen(name) + 1;
        sink(context, name, value);
    }
}

static uint8_t *put_protobuf_number(uint8_t *out, uint8_t field, uint64_t value)
{
    *out++ = (uint8_t)(field << 3);
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

void object_json_etag(uint64_t generation, uint64_t metageneration, char etag[JSON_ETAG_SIZE])
{
    uint8_t message[22];
    const uint8_t *end = put_protobuf_number(put_protobuf_number(message, 1, generation), 2, metageneration);

    base64_encode(message, (size_t)(end - message), etag);
}

bool object_crc32c_parse(const char *text, size_t length, uint32_t *ret)
{
    uint8_t bytes[4];

    if (!base64_decode(text, length, bytes, sizeof(bytes)))
        return false;
    *ret = load_big_endian(bytes);
    return true;
}
